from pyramatch.reproduction.markdown_report import iterate_markdown_lines
from pyramatch.reproduction.tables import TABLES
from tests.reproduction.builders import IGNORE_SIZE_WARNINGS, run_table
from tests.synthetic_images import write_voc


@IGNORE_SIZE_WARNINGS
def test_voc_without_test_split_is_marked_as_not_comparable(data_directory, tmp_path):
    def render_table(directory):
        reproduction, rows = run_table(TABLES["reference-4"], directory)
        return "\n".join(iterate_markdown_lines(reproduction, rows))

    assert "NOT COMPARABLE" not in render_table(data_directory)
    write_voc(tmp_path / "VOCdevkit/VOC2007", train=30, val=20)
    assert "NOT COMPARABLE" in render_table(tmp_path)
