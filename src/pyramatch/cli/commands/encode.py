"""`pyramatch encode`."""

import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Exit, Option
lazy import numpy as np

from pyramatch.cli.options import (
    DeviceOption,
    ImagesArgument,
    JobsOption,
    ModelArgument,
    SchedulerOption,
)
from pyramatch.cli.output.console import print_diagnostic, print_text
from pyramatch.cli.signals import handle_sigint
from pyramatch.errors import DataError, ImageError
from pyramatch.storage.atomic_write import check_writable
lazy from pyramatch._runtime.arrays import Array
lazy from pyramatch._runtime.context import use_execution_context
lazy from pyramatch.datasets.listing import iterate_images
lazy from pyramatch.kernels.block_matrix import BlockMatrix
lazy from pyramatch.model import Model
lazy from pyramatch.persistence.model_file import load_model
lazy from pyramatch.storage.npz_writer import write_features
lazy from pyramatch.storage.spill_file import SpillFile
lazy from pyramatch.training.resources import check_disk_space, check_memory


def encode_images(
    model_path: ModelArgument,
    paths: ImagesArgument,
    output: Annotated[
        Path, Option("--output", "-o", metavar="FEATURES.npz", help="The file to write.")
    ],
    with_gram: Annotated[
        bool, Option("--gram", help="Add the exact kernel between all pairs of the images.")
    ] = False,
    n_jobs: JobsOption = -1,
    scheduler: SchedulerOption = None,
    device: DeviceOption = "cpu",
) -> None:
    """Save a model's features of images."""
    images = list(iterate_images(paths))
    check_writable(output, [model_path, *images])

    with use_execution_context(scheduler, device):
        model = load_model(model_path)
        feature_count = model.kernel.feature_count
        check_disk_space(len(images), np.float32().nbytes * feature_count, output)
        if with_gram:
            gram_bytes = np.float64().nbytes * len(images) ** 2
            check_memory(gram_bytes, f"comparing {len(images):,} images", "omit --gram")
        row_count = _write_archive(model, images, output, n_jobs, with_gram=with_gram)
    print_text(
        f"Saved {feature_count} features for each of {row_count} images as {output}", sys.stdout
    )
    if row_count < len(images):
        raise Exit(1)


def _write_archive(
    model: Model, images: list[Path], output: Path, n_jobs: int, *, with_gram: bool
) -> int:
    """Write `model`'s features of the usable `images` to `output`, and return their number."""
    usable_paths = []
    batches: list[list[BlockMatrix]] = []

    def compute_vectors(blocks: list[BlockMatrix]) -> Array:
        if with_gram:
            batches.append(blocks)
        return model.kernel.compute_vectors(blocks)

    # The rows may not fit in memory, and the file must start with their number.
    with closing(SpillFile()) as rows:
        results = model.map_images(compute_vectors, images, n_jobs)
        for image, result in zip(images, results, strict=True):
            if isinstance(result, ImageError):
                print_diagnostic("error", result)
            else:
                rows.append([result])
                usable_paths.append(str(image))
        if not usable_paths:
            raise DataError(f"no image could be read, so {output} was not written")
        arrays = {"paths": np.array(usable_paths), "columns": np.array(model.get_feature_names())}
        if with_gram:
            blocks = [BlockMatrix.stack(matrices) for matrices in zip(*batches, strict=True)]
            arrays["gram"] = model.kernel.compute_gram(blocks, None, n_jobs)
        with handle_sigint():
            write_features(output, rows, arrays)
    return len(usable_paths)
