import shutil

import pytest

from pyramatch.reproduction.json_report import build_table_record
from pyramatch.reproduction.markdown_report import iterate_markdown_lines
from pyramatch.reproduction.tables import TABLES
from tests.reproduction.builders import IGNORE_SIZE_WARNINGS, run_table

pytestmark = IGNORE_SIZE_WARNINGS


def test_only_overlapping_source_leaks_test_images(data_directory):
    table = TABLES["reference-protocols"]
    rows = tuple(row for row in table.rows if row.name.endswith(": reference"))
    table = table._replace(columns=table.columns[:1], rows=rows)
    reproduction, measured_rows = run_table(table, data_directory, references_per_class=8)

    text = "\n".join(iterate_markdown_lines(reproduction, measured_rows))
    assert "test images included, as published. THIS LEAKS. They have 10 of the paper's 392" in text
    record = build_table_record(reproduction, measured_rows)
    cells = {row["references"]: row["cells"][0] for row in record["rows"]}
    dimensions = {source: cell["dimensions"] for source, cell in cells.items()}
    assert dimensions == {"training": 3, "overlapping": 10, "disjoint": 10, "other": 7}
    assert "overlap" not in cells.pop("training")
    for source, cell in cells.items():
        assert cell["reference_classes"] == dimensions[source]
        assert (cell["overlap"] > 0) == (source == "overlapping")


@pytest.mark.parametrize(
    "options", [{"methods": ["reference"]}, {"overrides": {"reference_descriptor": "mean"}}]
)
def test_row_with_added_reference_descriptor_is_guarded(writable_data_directory, options):
    paths = sorted(writable_data_directory.rglob("*.jpg"))
    for source, destination in zip(paths[:20], paths[20:40], strict=True):
        shutil.copy(source, destination)
    _, rows = run_table(TABLES["hsmk-1"], writable_data_directory, **options)
    assert rows[-1].row.reference_source == "training"
    assert rows[-1].cells[0].metrics.left_out > 0
