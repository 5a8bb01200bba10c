"""python -m benchmarks.tradeoff RESULTS.json... -o PLOT.png: accuracy against time per image.

Each file is the output of `pyramatch evaluate --json`, and becomes a panel with the file's name.
"""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure


def main() -> None:
    """Draw a point for each method, with the standard deviation over the repeats."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tradeoff")
    parser.add_argument("results", type=Path, nargs="+")
    parser.add_argument("-o", "--output", type=Path, required=True)
    arguments = parser.parse_args()

    figure = Figure((6 * len(arguments.results), 4.2), layout="constrained")
    panels = figure.subplots(1, len(arguments.results), sharex=True, squeeze=False)[0]
    for axes, path in zip(panels, arguments.results, strict=True):
        for result in json.loads(path.read_bytes())["results"]:
            x = 1000 * result["seconds_per_image"]
            y = 100 * result["mean_class_accuracy"]
            color = "C3" if result["method"] == "auto" else "C0"
            axes.errorbar(x, y, 100 * result["std"], marker="o", color=color, capsize=3)
            axes.annotate(result["method"], (x, y), (7, -3), textcoords="offset points")
        axes.set(title=path.stem, xscale="log", xlabel="Milliseconds per image")
        axes.set_xticks(ticks := [1, 2, 5, 10, 20, 50, 100], map(str, ticks))
        axes.minorticks_off()
        axes.margins(x=0.2)
        axes.grid(alpha=0.3)
    panels[0].set_ylabel("Mean class accuracy, %")
    figure.savefig(arguments.output, dpi=110, metadata={"Software": None})


if __name__ == "__main__":
    main()
