import numpy as np

from pyramatch.reports.confusion_matrix import compute_confusion_layout


def test_confused_classes_are_adjacent_in_truncated_matrix():
    confusion = np.eye(200)
    confused_pairs = {(3, 150), (40, 199), (77, 5)}
    for row, column in confused_pairs:
        confusion[row, [row, column]] = 0.5
    layout = compute_confusion_layout(confusion, [str(index) for index in range(200)])
    assert len(layout.class_names) == 120
    assert not layout.has_all_classes
    assert layout.font_size == 10
    classes = [int(name) for name in layout.class_names]
    errors = [cell for cell in layout.cells if cell.row != cell.column]
    assert {(classes[cell.row], classes[cell.column]) for cell in errors} == confused_pairs
    assert [abs(cell.row - cell.column) for cell in errors] == [1, 1, 1]
