"""The summary that `train` prints after saving the model."""

import shlex
import sys
import warnings
from pathlib import Path

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch.cli.dataset_options import format_dataset_arguments
from pyramatch.cli.output.console import print_screening_counts, print_table, print_text
from pyramatch.config.pipeline import PipelineConfig
from pyramatch.config.presets import DEFAULT_METHOD
from pyramatch.datasets.dataset import Dataset
from pyramatch.datasets.folds import OutOfFoldScores
from pyramatch.datasets.options import DatasetOptions
from pyramatch.datasets.targets import Labels
from pyramatch.evaluation.metrics import ScoredImages, compute_metrics
from pyramatch.evaluation.splits import describe_groups
from pyramatch.training.nested_cv import supports_nested_cv
from pyramatch.training.train import TrainingResult

_WEAKEST_CLASS_COUNT = 5


def print_training_result(result: TrainingResult, model_path: Path, seconds: float) -> None:
    """Print the size and the cross-validation of `result`, which was saved as `model_path`."""
    model = result.model
    screening = result.screening
    print_text(
        f"Trained {model.record.method} on {model.record.image_count} images of "
        f"{len(model.classes)} classes in {seconds:.1f} s, and saved it as {model_path}",
        sys.stdout,
    )
    print_screening_counts(len(screening.errors), len(screening.conflicts))
    _print_cross_validation(result.out_of_fold, screening.data.get_labels())


def _print_cross_validation(out_of_fold: OutOfFoldScores, labels: Labels) -> None:
    """Print the metric of `out_of_fold` against the training `labels`, and the weakest classes."""
    scored_labels = labels.subset(out_of_fold.indices)
    if not scored_labels.counts.any():
        print("\nThe accuracy could not be cross-validated while training.")
        return
    scored = ScoredImages(out_of_fold.indices, scored_labels.indicator_matrix, out_of_fold.scores)
    metrics = compute_metrics(labels.classes, [scored], is_multilabel=labels.is_multilabel)
    metric_name = "average precision" if labels.is_multilabel else "accuracy"
    print(
        f"\nCross-validated {metric_name}: {metrics.class_mean:.1%}, the mean over "
        f"{len(metrics.class_values)} classes, on {len(out_of_fold.indices)} images held out in "
        f"{out_of_fold.fold_count} fold(s)"
    )
    class_names = map(str, labels.classes.tolist())
    if untested := [name for name in class_names if name not in metrics.class_values]:
        print_text(
            f"{len(untested)} class(es) had too few images or groups to test, "
            f"such as {untested[0]!r}",
            sys.stdout,
        )
    _print_weakest_classes(metrics.class_values, scored_labels, out_of_fold.scores)


def _print_weakest_classes(class_values: dict[str, float], labels: Labels, scores: Array) -> None:
    """Print the lowest `class_values` below 1, which measure `scores` against `labels`."""
    names = [str(name) for name in labels.classes.tolist()]
    counts = dict(zip(names, labels.counts.tolist(), strict=True))
    ranking = sorted((value, name) for name, value in class_values.items() if value < 1)
    cells = {
        name: f"{value:.0%} of {counts[name]}" for value, name in ranking[:_WEAKEST_CLASS_COUNT]
    }
    if not cells:
        return
    if labels.is_multilabel:
        print_table([("weakest class", "average precision"), *cells.items()])
        return
    predictions = scores.argmax(axis=1)
    rows = [("weakest class", "recall", "most often confused with")]
    for name, cell in cells.items():
        class_index = names.index(name)
        incorrect = predictions[(labels.targets == class_index) & (predictions != class_index)]
        rows.append((name, cell, names[np.bincount(incorrect).argmax()]))
    print_table(rows)


def warn_of_too_few_groups(
    result: TrainingResult, dataset: Dataset, config: PipelineConfig
) -> None:
    """Warn if the groups of `dataset`, the input of `result`, left classes without an estimate."""
    if dataset.groups is None or not supports_nested_cv(config):
        return
    labels = result.screening.data.get_labels()
    is_untested = (labels.counts > 1) & (labels.subset(result.out_of_fold.indices).counts == 0)
    if is_untested.any():
        warnings.warn(
            f"{is_untested.sum()} class(es) have too few groups to be cross-validated"
            f"{describe_groups(dataset.subset(result.screening.indices))}",
            stacklevel=2,
        )


def format_method_arguments(
    method: str, assignments: list[str], references_path: Path | None
) -> list[str]:
    """Return the arguments that select `method`, the `assignments` and `references_path`."""
    arguments = [] if method == DEFAULT_METHOD else ["--method", method]
    for assignment in assignments:
        arguments += ["--set", assignment]
    if references_path:
        arguments += ["--references", str(references_path)]
    return arguments


def print_next_steps(
    data_path: Path, dataset_options: DatasetOptions, model_path: Path, model_arguments: list[str]
) -> None:
    """Print a `predict` command for `model_path`, and an `evaluate` command for `data_path`.

    The `model_arguments` select what `evaluate` scores: the saved model, or its method.
    """
    arguments = [str(data_path), *format_dataset_arguments(dataset_options), *model_arguments]
    print("\nNext, classify new images, or inspect the errors:")
    print_text(f"  pyramatch predict {shlex.quote(str(model_path))} NEW_IMAGES", sys.stdout)
    print_text(f"  pyramatch evaluate {shlex.join(arguments)} --report report.html", sys.stdout)
