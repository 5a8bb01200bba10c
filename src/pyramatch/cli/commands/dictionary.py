"""`pyramatch dictionary`."""

import sys
from typing import Annotated

from typer import Option

from pyramatch.cli.options import (
    ImagesArgument,
    JobsOption,
    ModelArgument,
    PlotOption,
    check_plot_path,
)
from pyramatch.cli.output.console import print_text
from pyramatch.cli.output.files import write_output
lazy from pyramatch.datasets.listing import iterate_images
lazy from pyramatch.inspection.codeword_patches import find_codeword_patches
lazy from pyramatch.persistence.model_file import load_model
lazy from pyramatch.reports.codebook_plot import plot_dictionary


def draw_dictionary(
    model_path: ModelArgument,
    paths: ImagesArgument,
    output: PlotOption,
    channel: Annotated[
        str | None, Option(metavar="NAME", help="The channel to show.  [default: the first]")
    ] = None,
    max_codeword_count: Annotated[
        int,
        Option("--words", min=1, max=2048, metavar="N", help="Show the N most frequent codewords."),
    ] = 1024,
    n_jobs: JobsOption = -1,
) -> None:
    """Plot the image patches nearest to each codeword."""
    images = list(iterate_images(paths))
    check_plot_path(output, [model_path, *images])

    extractor = load_model(model_path).extractor
    patches = find_codeword_patches(extractor, channel, images, max_codeword_count, n_jobs)
    content = plot_dictionary(patches)
    write_output(output, content)
    codeword_count = len(patches.codeword_indices)
    print_text(
        f"Saved {codeword_count} codewords of the channel {patches.channel} as {output}", sys.stdout
    )
