"""`pyramatch predict`."""

import itertools
from typing import Annotated, Any

from typer import Exit, Option

from pyramatch.cli.options import (
    DeviceOption,
    ImagesArgument,
    JobsOption,
    ModelArgument,
    SchedulerOption,
)
from pyramatch.cli.output.console import print_diagnostic
from pyramatch.cli.output.predictions import (
    PRINTERS,
    OutputFormat,
    Prediction,
    PredictionLayout,
    RankedLabel,
)
from pyramatch.errors import ImageError
lazy from pyramatch._runtime.arrays import Array
lazy from pyramatch._runtime.context import use_execution_context
lazy from pyramatch.datasets.listing import iterate_images
lazy from pyramatch.heads.base import Head
lazy from pyramatch.persistence.model_file import load_model

# The seconds until the first predictions. Later ones come in larger batches, which are faster.
_FIRST_BATCH_TIMEOUT = 0.1
# This many images are classified before the others are listed, which can be slow.
_FIRST_IMAGE_COUNT = 32


def predict_labels(
    model_path: ModelArgument,
    paths: ImagesArgument,
    output_format: Annotated[
        OutputFormat, Option("--format", help="The output format.")
    ] = OutputFormat.TABLE,
    top: Annotated[int, Option(min=1, metavar="K", help="Show the K most probable classes.")] = 1,
    n_jobs: JobsOption = -1,
    scheduler: SchedulerOption = None,
    device: DeviceOption = "cpu",
) -> None:
    """Classify images with a saved model."""
    remaining_images = iterate_images(paths)
    has_errors = False
    with use_execution_context(scheduler, device):
        model = load_model(model_path)
        classes = model.classes.tolist()
        layout = PredictionLayout(classes, min(top, len(classes)), model.head.is_multilabel)
        printer = PRINTERS[output_format](layout)

        first_images = itertools.islice(remaining_images, _FIRST_IMAGE_COUNT)
        for images in map(list, (first_images, remaining_images)):
            results = model.iterate_scores(images, n_jobs, timeout=_FIRST_BATCH_TIMEOUT)
            for image, result in zip(images, results, strict=True):
                if isinstance(result, ImageError):
                    has_errors = True
                    print_diagnostic("error", result)
                    printer.print_error(image, str(result))
                else:
                    printer.print_prediction(image, _rank_classes(result, model.head, classes, top))
    if has_errors:
        raise Exit(1)


def _rank_classes(scores: Array, head: Head, classes: list[Any], rank_count: int) -> Prediction:
    """Return the top `rank_count` of `classes` for one image's (classes,) `scores` from `head`."""
    probabilities = head.compute_probabilities(scores).tolist()
    ranking = (-scores).argsort(kind="stable")
    top_k = [RankedLabel(classes[index], probabilities[index]) for index in ranking[:rank_count]]
    if not head.is_multilabel:
        return Prediction(top_k, None)
    detected = ranking[head.detect_labels(scores)[ranking]]
    return Prediction(top_k, [classes[index] for index in detected])
