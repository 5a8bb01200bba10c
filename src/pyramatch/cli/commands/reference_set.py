"""`pyramatch reference-set`."""

import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pyramatch.cli.dataset_options import add_dataset_options, print_dataset_summary
from pyramatch.cli.options import JobsOption, SeedOption
from pyramatch.cli.output.console import print_text
from pyramatch.cli.signals import handle_sigint
from pyramatch.datasets.options import DatasetOptions
from pyramatch.storage.atomic_write import check_writable
lazy from pyramatch.config.settings import CONSTRAINTS
lazy from pyramatch.datasets.dataset import read_dataset
lazy from pyramatch.references.reference_set import embed_images
lazy from pyramatch.references.sampling import (
    check_reference_classes,
    draw_references,
    group_datasets_by_class,
)

# It equals `Settings.max_side`. Importing that would slow the start of every command.
_DEFAULT_MAX_SIDE = 300


@add_dataset_options
def create_reference_set(
    data_paths: Annotated[
        list[Path], Argument(metavar="DATA...", help="Labeled data sets.", readable=False)
    ],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The file to write.")],
    per_class: Annotated[int, Option(min=1, metavar="N", help="Draw N images of each class.")] = 30,
    max_side: Annotated[
        int, Option(metavar="N", help="Larger images are downscaled to this longest side.")
    ] = _DEFAULT_MAX_SIDE,
    n_jobs: JobsOption = -1,
    seed: SeedOption = 0,
    *,
    dataset_options: DatasetOptions,
) -> None:
    """Sample reference images into a file, for --references."""
    CONSTRAINTS["max_side"].validate("max_side", max_side)
    datasets = {
        name: read_dataset(path, dataset_options)
        for name, path in _name_datasets(data_paths).items()
    }
    input_paths = [path for dataset in datasets.values() for path in dataset.list_input_files()]
    check_writable(output, input_paths)
    images_by_class = group_datasets_by_class(datasets)
    check_reference_classes(images_by_class)

    for dataset in datasets.values():
        print_dataset_summary(dataset)
    references = draw_references(images_by_class, per_class, seed, n_jobs)
    references = embed_images(references, max_side, n_jobs)
    with handle_sigint():
        references.save(output)
    print_text(
        f"Saved {len(references)} references of {len(references.classes)} classes as {output}",
        sys.stdout,
    )


def _name_datasets(data_paths: list[Path]) -> dict[str, Path]:
    """Return `data_paths` by the prefix of their class names, which is empty for a single path.

    The prefix is the last component, or if two paths share that, the path below the common parent.
    """
    if len(data_paths) == 1:
        return {"": data_paths[0]}
    # `Path.resolve` would follow symbolic links, and `Path.absolute` would keep "..".
    paths = {Path(os.path.abspath(path)): path for path in data_paths}  # noqa: PTH100
    if len({absolute.name for absolute in paths}) == len(paths):
        return {absolute.name: path for absolute, path in paths.items()}
    parent = os.path.commonpath(list(paths))
    return {absolute.relative_to(parent).as_posix(): path for absolute, path in paths.items()}
