"""The plots of reproduced tables, as PNG files."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from pyramatch.reports.formatting import render_png
from pyramatch.reproduction.runner import MeasuredRow
from pyramatch.reproduction.tables.schema import Table


def plot_learning_curves(table: Table, rows: Sequence[MeasuredRow]) -> bytes:
    """Return a plot of the measured and the published accuracy of `rows` by training size."""
    figure = Figure((7.5, 5), layout="constrained")
    axes = figure.subplots()
    size_by_column = {
        column.name: column.task.train_per_class
        for column in table.columns
        if not column.task.without
    }
    sizes = np.array(list(size_by_column.values()))
    for index, measured in enumerate(measured for measured in rows if measured.cells):
        color = f"C{index}"
        cells = [
            cell
            for column, cell in zip(table.columns, measured.cells, strict=True)
            if column.name in size_by_column
        ]
        means = [100 * np.mean(cell.metrics.repeats) for cell in cells]
        stds = [100 * cell.metrics.std for cell in cells]
        label = measured.row.name
        axes.errorbar(sizes, means, stds, color=color, marker="o", capsize=3, label=label)
        published = {
            size_by_column[name]: value
            for name, value in table.get_published_values(measured.row).items()
            if name in size_by_column
        }
        axes.plot(np.array(list(published)), list(published.values()), ":x", color=color)
    handles, _ = axes.get_legend_handles_labels()
    published_handle = Line2D([], [], color="gray", linestyle=":", marker="x", label="As published")
    axes.legend(handles=[*handles, published_handle], loc="lower right")
    axes.set(xlabel="Training images per class", ylabel="Mean class accuracy, %", xticks=sizes)
    axes.grid(alpha=0.3)
    return render_png(figure, table.title)


def plot_confusion_matrix(table: Table, rows: Sequence[MeasuredRow]) -> bytes:
    """Return a plot of the confusion matrix of the first of `rows`, in percent."""
    cell = rows[0].cells[0]
    assert cell.confusion is not None
    percentages = 100 * cell.confusion
    figure = Figure((7.5, 7.5), layout="constrained")
    axes = figure.subplots()
    axes.imshow(percentages, cmap="Blues", vmin=0, vmax=100)
    for row, column in np.argwhere(percentages >= 0.5):
        percentage = percentages[row, column]
        color = "white" if percentage > 50 else "black"
        axes.text(column, row, f"{percentage:.0f}", color=color, ha="center", va="center", size=8)
    class_names = cell.classes.tolist()
    positions = range(len(class_names))
    axes.set_xticks(positions, class_names, rotation=60, ha="right", parse_math=False)
    axes.set_yticks(positions, class_names, parse_math=False)
    axes.set(xlabel="Predicted class", ylabel="True class")
    return render_png(figure, table.title)


#: By `Table.kind`. The other kinds have no plot.
PLOTS = {"curves": plot_learning_curves, "confusion": plot_confusion_matrix}
