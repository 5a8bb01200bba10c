"""A reproduced table as Markdown. It needs no column widths, so each row can be printed at once."""

from collections.abc import Iterable, Iterator, Sequence

from pyramatch.evaluation.metrics import MultilabelMetrics
from pyramatch.reports.formatting import format_mean_and_std
from pyramatch.reproduction.runner import Cell, MeasuredRow, Reproduction
from pyramatch.reproduction.tables.schema import REFERENCE_CLASS_COUNT, REFERENCE_SOURCES, Table

_DEFAULT_QUANTITY = "Mean class accuracy in percent"
_QUANTITY_BY_KIND = {"dimensions": "Dimensions", "classes": "11-point average precision in percent"}


def iterate_markdown_lines(
    reproduction: Reproduction, rows: Iterable[MeasuredRow]
) -> Iterator[str]:
    """Yield the title of `reproduction`, the table as its `rows` arrive, and then the notes."""
    table = reproduction.table
    yield from (table.title, "")
    finished_rows = []
    if table.kind == "classes":
        finished_rows = list(rows)
        yield from _iterate_class_table(table, finished_rows)
    else:
        yield from _format_header(["Method", *(column.name for column in table.columns)])
        for measured in rows:
            finished_rows.append(measured)
            yield _format_method_line(table, measured)
    if table.kind == "confusion":
        for measured in finished_rows:
            caption = "the percentage of each row's class that is predicted as each column's"
            yield from ("", f"{measured.row.name}: {caption}", "")
            yield from _iterate_confusion_table(measured.cells[0])
    yield from ("", *_iterate_notes(reproduction, finished_rows))


def _format_line(values: Iterable[object]) -> str:
    return f"| {' | '.join(map(str, values))} |"


def _format_header(names: Sequence[object]) -> list[str]:
    return [_format_line(names), "|---" * len(names) + "|"]


def _format_row_name(measured: MeasuredRow) -> str:
    return measured.row.name if measured.cells else f"{measured.row.name}, quoted"


def _format_value(measured: str | None, published: float | None) -> str:
    """Return "`measured` (`published`)", without the part that is None."""
    return " ".join(filter(None, [measured, "" if published is None else f"({published})"]))


def _format_method_line(table: Table, measured: MeasuredRow) -> str:
    texts = {}
    for column, cell in zip(table.columns, measured.cells, strict=False):
        if table.kind == "dimensions":
            texts[column.name] = str(cell.feature_count)
        else:
            texts[column.name] = format_mean_and_std(cell.metrics.repeats)
    published = table.get_published_values(measured.row)
    names = [column.name for column in table.columns]
    values = [_format_value(texts.get(name), published.get(name)) for name in names]
    return _format_line([_format_row_name(measured), *values])


def _iterate_class_table(table: Table, rows: Sequence[MeasuredRow]) -> Iterator[str]:
    """Yield a transposed table, with a line for each class and a column for each of `rows`."""
    class_names = dict.fromkeys(table.classes)
    columns = []
    for measured in rows:
        texts = {}
        if measured.cells and isinstance(metrics := measured.cells[0].metrics, MultilabelMetrics):
            precisions = metrics.class_average_precision_11_point
            texts = {name: format_mean_and_std([value]) for name, value in precisions.items()}
            texts["mean"] = format_mean_and_std(metrics.repeats_11_point)
            class_names |= dict.fromkeys(precisions)
        columns.append((texts, table.get_published_values(measured.row)))
    yield from _format_header(["Class", *map(_format_row_name, rows)])
    for label, key in [*((name, name) for name in class_names), ("Mean", "mean")]:
        values = [_format_value(texts.get(key), published.get(key)) for texts, published in columns]
        yield _format_line([label, *values])


def _iterate_confusion_table(cell: Cell) -> Iterator[str]:
    assert cell.confusion is not None
    yield from _format_header(["", *range(1, len(cell.classes) + 1)])
    for index, name in enumerate(cell.classes):
        percentages = [f"{100 * fraction:.0f}" for fraction in cell.confusion[index]]
        yield _format_line([f"{index + 1} {name}", *percentages])


def _iterate_notes(reproduction: Reproduction, rows: Sequence[MeasuredRow]) -> Iterator[str]:
    table = reproduction.table
    trials = reproduction.trials
    repeat_counts = sorted({len(cell.trials) for measured in rows for cell in measured.cells})
    yield (
        f"{_QUANTITY_BY_KIND.get(table.kind, _DEFAULT_QUANTITY)}, over "
        f"{' or '.join(map(str, repeat_counts))} repeat(s) from seed {trials.seed}; "
        "± is their standard deviation."
    )
    if any(measured.row.published for measured in rows):
        yield "Values in parentheses are the paper's. Rows marked as quoted were not run."
    if reproduction.overrides:
        assignments = " ".join(f"{name}={value}" for name, value in reproduction.overrides.items())
        yield f"Every row was run with {assignments}."
    for name in dict.fromkeys(column.task.dataset for column in table.columns):
        if (split_name := trials.datasets[name].test_split_name) != "test":
            yield (
                f"NOT COMPARABLE with the paper: {name} lacks its test images, "
                f"so this trains on train and tests on {split_name}."
            )
    cells_by_source: dict[str, list[Cell]] = {}
    for measured in rows:
        if source := measured.row.reference_source:
            cells_by_source.setdefault(source, []).extend(measured.cells)
    for source, cells in cells_by_source.items():
        yield _describe_references(source, cells)


def _describe_references(source: str, cells: Sequence[Cell]) -> str:
    """Return a note on the references of `cells`: their `source`, classes and leakage."""
    text = f"{source.capitalize()} references come from {REFERENCE_SOURCES[source]}."
    reference_sets = filter(None, (cell.trials[0].references for cell in cells))
    if counts := dict.fromkeys(str(len(references.classes)) for references in reference_sets):
        text += f" They have {' or '.join(counts)} of the paper's {REFERENCE_CLASS_COUNT} classes."
    if overlaps := dict.fromkeys(f"{cell.overlap:.0%}" for cell in cells if cell.overlap):
        text += f" {' or '.join(overlaps)} of the test images are among them."
    return text
