"""python -m benchmarks.scaling DIRECTORY DATA...: time and memory of `train` by image count.

DIRECTORY receives crops of the DATA directories, the models and the rows, so a run can be resumed.
"""

import argparse
import json
import subprocess
from pathlib import Path

from benchmarks.crops import write_crops
from benchmarks.processes import build_command, measure_training

_OPTIONS_BY_METHOD = {"hsmk": ["--set", "step=4"], "auto": []}


def main() -> None:
    """Print a row for each method and size."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling")
    parser.add_argument("directory", type=Path)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--sizes", type=int, nargs="+", default=[1000, 8000, 10_000, 100_000])
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()

    directory = arguments.directory
    write_crops(arguments.data, directory, arguments.sizes, arguments.seed)
    print("| Method | Images | Time | Per image | Peak memory | Model | Accuracy |")
    print("|---|---|---|---|---|---|---|")
    for method in _OPTIONS_BY_METHOD:
        for size in arguments.sizes:
            if not (row_path := directory / f"{method}-{size}.md").exists():
                row_path.write_text(_measure_row(directory, method, size, arguments.seed))
            print(row_path.read_text(), flush=True)


def _measure_row(directory: Path, method: str, size: int, seed: int) -> str:
    """Train `method` on `size` crops in `directory`, evaluate it, and return the Markdown row."""
    model_path = directory / f"{method}-{size}.pyramatch"
    options = ["--method", method, *_OPTIONS_BY_METHOD[method], "--seed", seed]
    usage = measure_training(directory / f"{size}.csv", model_path, *options)
    command = build_command("evaluate", directory / "test.csv", "--model", model_path, "--json")
    accuracy = json.loads(subprocess.check_output(command))["results"][0]["mean_class_accuracy"]
    return (
        f"| `{method}` | {size:,} | {usage.seconds:,.0f} s | {1000 * usage.seconds / size:.1f} ms "
        f"| {usage.peak_bytes / 1e9:.1f} GB | {model_path.stat().st_size / 1e6:.0f} MB "
        f"| {accuracy:.1%} |"
    )


if __name__ == "__main__":
    main()
