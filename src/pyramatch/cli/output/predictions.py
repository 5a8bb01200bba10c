"""The output formats of `predict`. Each prints an image's row as soon as it is known."""

import csv
import enum
import io
import json
import re
import sys
from pathlib import Path
from typing import Any, NamedTuple

from pyramatch.cli.output.console import (
    COLUMN_GAP,
    escape_control_characters,
    print_line,
    print_text,
)

# A spreadsheet runs a cell that starts like this as a formula, unless the cell is a signed number.
_FORMULA_PATTERN = r"(?![+-]\d+(\.\d+)?\Z)[=+\-@\t\r]"
# Not a semicolon, at which some spreadsheets would start a new cell, perhaps with a formula.
_LABEL_SEPARATOR = " | "


class OutputFormat(enum.StrEnum):
    """The values of `--format`."""

    TABLE = "table"
    CSV = "csv"
    JSONL = "jsonl"


class RankedLabel(NamedTuple):
    """A class and its probability. The field names are keys of the JSON output."""

    label: Any
    probability: float


class Prediction(NamedTuple):
    """A model's output for one image."""

    #: The most probable classes, in decreasing order.
    top_k: list[RankedLabel]
    #: For multi-label data, the classes that are more likely present than absent. Otherwise None.
    labels: list[Any] | None


class PredictionLayout(NamedTuple):
    """What all predictions of a run have in common."""

    classes: list[Any]
    #: The length of `Prediction.top_k`.
    rank_count: int
    is_multilabel: bool


class _TablePrinter:
    """Pads the cells itself, because Rich needs all rows in advance and takes 45 ms to import."""

    def __init__(self, layout: PredictionLayout) -> None:
        labels = map(escape_control_characters, ["label", *layout.classes])
        self._label_width = max(map(len, labels))
        headings = [self._format_rank("label", "probability")] * layout.rank_count
        self._print_row([*headings, "path"], "labels" if layout.is_multilabel else None)

    def print_prediction(self, path: Path, prediction: Prediction) -> None:
        cells = [
            self._format_rank(rank.label, f"{rank.probability:.1%}") for rank in prediction.top_k
        ]
        labels = None if prediction.labels is None else _join_labels(prediction.labels) or "(none)"
        self._print_row([*cells, str(path)], labels)

    def print_error(self, path: Path, message: str) -> None:
        """Print nothing, because standard error has the `message` about `path`."""

    def _format_rank(self, label: object, probability: str) -> str:
        label_cell = escape_control_characters(label).ljust(self._label_width + COLUMN_GAP)
        return label_cell + probability.rjust(len("probability"))

    def _print_row(self, cells: list[str], labels: str | None) -> None:
        row = cells if labels is None else [*cells, labels]
        print_text((" " * COLUMN_GAP).join(row), sys.stdout)


class _CsvPrinter:
    def __init__(self, layout: PredictionLayout) -> None:
        self._headings = ["labels"] if layout.is_multilabel else []
        self._headings += ["label", "probability"]
        for rank in range(2, layout.rank_count + 1):
            self._headings += [f"label_{rank}", f"probability_{rank}"]
        self._print_row(["path", *self._headings, "error"])

    def print_prediction(self, path: Path, prediction: Prediction) -> None:
        cells: list[object] = [] if prediction.labels is None else [_join_labels(prediction.labels)]
        for rank in prediction.top_k:
            cells += [rank.label, rank.probability]
        self._print_row([path, *cells, ""])

    def print_error(self, path: Path, message: str) -> None:
        self._print_row([path, *("" for _ in self._headings), message])

    def _print_row(self, cells: list[object]) -> None:
        line = io.StringIO()
        csv.writer(line).writerow(
            f"'{cell}" if re.match(_FORMULA_PATTERN, str(cell)) else cell for cell in cells
        )
        print_line(line.getvalue().removesuffix("\r\n"), sys.stdout)


class _JsonLinesPrinter:
    def __init__(self, layout: PredictionLayout) -> None:
        self._has_ranking = layout.rank_count > 1

    def print_prediction(self, path: Path, prediction: Prediction) -> None:
        record: dict[str, Any] = {"path": str(path)}
        if prediction.labels is not None:
            record["labels"] = prediction.labels
        record |= prediction.top_k[0]._asdict()
        if self._has_ranking:
            record["top"] = [rank._asdict() for rank in prediction.top_k]
        print_line(json.dumps(record), sys.stdout)

    def print_error(self, path: Path, message: str) -> None:
        print_line(json.dumps({"path": str(path), "error": message}), sys.stdout)


def _join_labels(labels: list[Any]) -> str:
    return _LABEL_SEPARATOR.join(map(str, labels))


#: Creating a printer prints the header of its format, if that has one.
PRINTERS: dict[OutputFormat, type[_TablePrinter | _CsvPrinter | _JsonLinesPrinter]] = {
    OutputFormat.TABLE: _TablePrinter,
    OutputFormat.CSV: _CsvPrinter,
    OutputFormat.JSONL: _JsonLinesPrinter,
}
