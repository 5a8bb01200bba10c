"""The report of an evaluation: one self-contained HTML page."""

import base64
import io
import os
from pathlib import Path, PurePath
from typing import NamedTuple

import jinja2
import numpy as np

from pyramatch._runtime.parallel import map_in_threads
from pyramatch._version import __version__
from pyramatch.datasets.targets import PRESENT
from pyramatch.evaluation.error_analysis import (
    find_misclassifications,
    find_nearest_training_images,
)
from pyramatch.evaluation.evaluate import Evaluation
from pyramatch.evaluation.metrics import (
    MethodResult,
    compute_confusion_matrix,
    concatenate_scores,
)
from pyramatch.evaluation.screening import UnusableImage
from pyramatch.evaluation.significance import compute_standard_error
from pyramatch.images.color import to_pillow
from pyramatch.images.load import read_thumbnail
from pyramatch.reports.confusion_matrix import compute_confusion_layout, list_largest_errors

# The limits of what the page shows.
_MAX_ERROR_COUNT = 12
_MAX_NEIGHBOR_COUNT = 5
_MAX_SUSPECT_COUNT = 48
_MAX_CONFLICT_COUNT = 12
_MAX_DUPLICATES_PER_CONFLICT = 6
_MAX_CONFUSED_PAIR_COUNT = 10
_THUMBNAIL_SIDE = 200


class _Thumbnail(NamedTuple):
    path: str
    label: str
    data_uri: str


class _ClassRow(NamedTuple):
    name: str
    image_count: int
    #: The recall or the average precision, for each method.
    values: list[float]
    #: It is that of the first method, and None if no image was predicted as this class.
    precision: float | None


def render_report(evaluation: Evaluation, data_path: Path, n_jobs: int | None) -> bytes:
    """Return the HTML file for `evaluation` of the directory or the label file `data_path`.

    The confusion matrix and the errors are those of the first method.
    """
    screening = evaluation.screening
    dataset = screening.dataset
    labels = screening.labels
    indicators = labels.indicator_matrix

    def format_path(path: Path) -> str:
        root = dataset.root or data_path
        return format_shareable_path(_normalize_path(path), _normalize_path(root))

    def create_thumbnail(index: int) -> _Thumbnail:
        path = dataset.paths[index]
        label = " | ".join(map(str, labels.classes[indicators[index] == PRESENT].tolist()))
        return _Thumbnail(format_path(path), label or "(none)", _encode_thumbnail(path))

    baseline = evaluation.results[0]
    class_names = [str(name) for name in baseline.classes.tolist()]
    confusion_layout = None
    confused_pairs = []
    if not baseline.is_multilabel:
        confusion = compute_confusion_matrix(baseline.repeats)
        confusion_layout = compute_confusion_layout(confusion, class_names)
        confused_pairs = list_largest_errors(confusion, _MAX_CONFUSED_PAIR_COUNT)

    errors = find_misclassifications(baseline)
    shown_errors = errors[:_MAX_ERROR_COUNT]
    neighbors = find_nearest_training_images(
        evaluation, [error.image_index for error in shown_errors], _MAX_NEIGHBOR_COUNT, n_jobs
    )
    suspects = [error for error in errors if error.is_label_suspect]
    shown_suspects = suspects[:_MAX_SUSPECT_COUNT]
    shown_conflicts = [
        indices[:_MAX_DUPLICATES_PER_CONFLICT]
        for indices in screening.conflicts[:_MAX_CONFLICT_COUNT]
    ]
    error_indices = {error.image_index for error in (*shown_errors, *shown_suspects)}
    shown_indices = sorted(error_indices.union(*neighbors, *shown_conflicts))
    thumbnails = map_in_threads(create_thumbnail, shown_indices, n_jobs)

    page = _load_template().render(
        version=__version__,
        title=data_path.resolve().name,
        evaluation=evaluation,
        standard_errors=[
            compute_standard_error(result, labels.groups) for result in evaluation.results
        ],
        class_names=class_names,
        class_rows=_list_class_rows(evaluation.results, class_names),
        layout=confusion_layout,
        confused_pairs=confused_pairs,
        error_count=len(errors),
        shown_errors=shown_errors,
        neighbors=neighbors,
        suspect_count=len(suspects),
        shown_suspects=shown_suspects,
        shown_conflicts=shown_conflicts,
        unusable_images=[
            (format_path(image.path), _format_cause(image)) for image in screening.errors
        ],
        thumbnails=dict(zip(shown_indices, thumbnails, strict=True)),
    )
    return page.encode(errors="backslashreplace")


def format_shareable_path(path: PurePath, root: PurePath) -> str:
    """Return the absolute `path` relative to `root`, or only its name if it is outside `root`.

    The page may be shared, so it must not reveal the directories around the data.
    """
    return path.relative_to(root).as_posix() if path.is_relative_to(root) else path.name


def _normalize_path(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100, as a link must keep its own path


def _format_cause(image: UnusableImage) -> str:
    """Return the error message of `image` without its directories."""
    cause = image.message.split(f"{image.path}: ", 1)[-1]
    return cause.replace(str(image.path), image.path.name)


def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pyramatch.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = lambda fraction, digits=1: f"{fraction:.{digits}%}"
    environment.filters["points"] = lambda fraction: f"{100 * fraction:.1f}"
    return environment.get_template("page.html")


def _list_class_rows(results: list[MethodResult], class_names: list[str]) -> list[_ClassRow]:
    """Return a row for each tested class, by increasing value in the first of `results`."""
    scored = concatenate_scores(results[0].repeats)
    is_present = scored.indicators == PRESENT
    if results[0].is_multilabel:
        is_predicted = scored.scores > 0
    else:
        is_predicted = scored.scores.argmax(axis=1)[:, None] == np.arange(len(class_names))
    _, first_rows = np.unique(scored.indices, return_index=True)
    image_counts = is_present[first_rows].sum(axis=0)
    rows = []
    for index in np.flatnonzero(image_counts):
        name = class_names[index]
        values = [result.metrics.class_values[name] for result in results]
        is_correct = is_present[is_predicted[:, index], index]
        precision = float(is_correct.mean()) if len(is_correct) else None
        rows.append(_ClassRow(name, int(image_counts[index]), values, precision))
    return sorted(rows, key=lambda row: row.values[0])


def _encode_thumbnail(path: Path) -> str:
    """Return a data URI with a small JPEG version of the image at `path`."""
    buffer = io.BytesIO()
    to_pillow(read_thumbnail(path, _THUMBNAIL_SIDE)).save(buffer, "JPEG", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
