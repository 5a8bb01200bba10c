"""The layout of a confusion matrix that stays readable with a hundred classes."""

from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import leaves_list, linkage

from pyramatch._runtime.arrays import Array
from pyramatch.evaluation.metrics import compute_error_matrix

_MAX_CLASS_COUNT = 120
# With more classes, a cell is too small for a number, and alphabetical order hides the structure.
_MAX_ANNOTATED_CLASS_COUNT = 25
_MAX_CAPTION_LENGTH = 28
# These are in pixels.
_TARGET_WIDTH = 560
_MIN_CELL_SIZE = 10
_MAX_CELL_SIZE = 44
_MAX_FONT_SIZE = 13


class ConfusionCell(NamedTuple):
    """The fraction of the images of the row's class that were predicted as the column's class."""

    row: int
    column: int
    fraction: float


class ConfusionLayout(NamedTuple):
    """What `confusion_matrix.html` draws. The sizes are in pixels."""

    #: The classes of the rows and columns.
    class_names: list[str]
    #: `class_names`, truncated.
    captions: list[str]
    #: The nonzero cells.
    cells: list[ConfusionCell]
    cell_size: int
    font_size: int
    margin: int
    #: Whether each cell shows its percentage.
    is_annotated: bool
    has_all_classes: bool


def compute_confusion_layout(confusion: Array, class_names: list[str]) -> ConfusionLayout:
    """Return the layout of the row-normalized (classes, classes) `confusion` of `class_names`.

    Of many classes, it shows the most confused, clustered so that confused classes are adjacent.
    """
    errors = compute_error_matrix(confusion)
    mutual_errors = errors + errors.T
    indices = np.sort(np.argsort(-mutual_errors.sum(axis=1), kind="stable")[:_MAX_CLASS_COUNT])
    is_annotated = len(indices) <= _MAX_ANNOTATED_CLASS_COUNT
    if not is_annotated:
        distances = 2 - mutual_errors[np.ix_(indices, indices)][np.triu_indices(len(indices), 1)]
        indices = indices[leaves_list(linkage(distances, "average", optimal_ordering=True))]
    fractions = np.nan_to_num(confusion[np.ix_(indices, indices)])
    names = [class_names[index] for index in indices]
    captions = [_truncate_name(name) for name in names]
    cell_size = int(np.clip(_TARGET_WIDTH // len(indices), _MIN_CELL_SIZE, _MAX_CELL_SIZE))
    font_size = min(_MAX_FONT_SIZE, cell_size)
    return ConfusionLayout(
        class_names=names,
        captions=captions,
        cells=[ConfusionCell(i, j, float(fractions[i, j])) for i, j in np.argwhere(fractions)],
        cell_size=cell_size,
        font_size=font_size,
        margin=int(30 + 0.62 * font_size * max(map(_estimate_text_width, captions))),
        is_annotated=is_annotated,
        has_all_classes=len(names) == len(class_names),
    )


def list_largest_errors(confusion: Array, max_count: int) -> list[ConfusionCell]:
    """Return up to `max_count` nonzero off-diagonal cells of `confusion`, the largest first."""
    errors = compute_error_matrix(confusion)
    flat_indices = np.argsort(-errors, axis=None, kind="stable")[:max_count]
    positions = (divmod(index, len(errors)) for index in flat_indices.tolist())
    return [ConfusionCell(i, j, float(errors[i, j])) for i, j in positions if errors[i, j]]


def _truncate_name(name: str) -> str:
    return name if len(name) <= _MAX_CAPTION_LENGTH else f"{name[: _MAX_CAPTION_LENGTH - 1]}…"


def _estimate_text_width(text: str) -> int:
    """Return the width of `text` in Latin characters. Those from the CJK blocks on count twice."""
    return sum(2 if character > "\u2e7f" else 1 for character in text)
