"""`pyramatch explain`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pyramatch.cli.options import JobsOption, ModelArgument, PlotOption, check_plot_path
from pyramatch.cli.output.console import print_table, print_text
from pyramatch.cli.output.files import write_output
lazy from pyramatch.datasets.text import escape_surrogates
lazy from pyramatch.inspection.attribution import Explanation, explain_image
lazy from pyramatch.persistence.model_file import load_model
lazy from pyramatch.reports.attribution_plot import MAX_REFERENCE_CLASS_COUNT, plot_explanation


def explain_prediction(
    model_path: ModelArgument,
    image: Annotated[Path, Argument(metavar="IMAGE", help="The image to explain.", readable=False)],
    output: PlotOption,
    label: Annotated[
        str | None,
        Option(metavar="CLASS", help="Explain this class.  [default: the predicted class]"),
    ] = None,
    n_jobs: JobsOption = -1,
) -> None:
    """Plot each region's contribution to a class's score."""
    check_plot_path(output, [model_path, image])

    explanation = explain_image(load_model(model_path), image, label, n_jobs)
    content = plot_explanation(explanation)
    write_output(output, content)
    _print_explanation(explanation)
    print_text(f"Saved the plot as {output}", sys.stdout)


def _print_explanation(explanation: Explanation) -> None:
    """Print the score of `explanation`, and its terms by channel or by reference class."""
    print_text(
        f"{escape_surrogates(str(explanation.label))}: {explanation.probability:.1%}, "
        f"from a score of {explanation.score:+.3f}",
        sys.stdout,
    )
    if explanation.similarities:
        most_similar = list(explanation.similarities.items())[:MAX_REFERENCE_CLASS_COUNT]
        rows = [
            (name, f"{similarity:.3f}", f"{explanation.terms[name]:+.3f}")
            for name, similarity in most_similar
        ]
        print_table([("reference class", "similarity", "contribution"), *rows])
    else:
        terms = [*explanation.terms.items(), ("bias", explanation.bias)]
        print_table([("channel", "contribution"), *((name, f"{x:+.3f}") for name, x in terms)])
