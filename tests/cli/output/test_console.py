import contextlib
import errno
import io
import logging
import subprocess
import sys
import warnings

import pytest
from tqdm import tqdm

from pyramatch.cli.output.console import print_line, print_table, report_warnings


class MockTerminal(io.StringIO):
    def isatty(self):
        return True


class FullDiskFile(io.StringIO):
    write_count = 0

    def write(self, text):
        self.write_count += 1
        raise OSError(errno.ENOSPC, "No space left on device")


def format_table(rows, file_type=io.StringIO):
    with contextlib.redirect_stdout(file_type()) as file:
        print_table(rows)
    return file.getvalue()


def test_table_aligns_columns_by_display_width():
    rows = [("class", "count", "note"), ("猫猫猫", 1, ""), ("", 22, "  indented")]
    assert format_table(rows) == "class   count  note\n猫猫猫  1\n        22       indented\n"


@pytest.mark.parametrize("file_type", [io.StringIO, MockTerminal])
@pytest.mark.parametrize("terminal_type", ["xterm-256color", "dumb"])
@pytest.mark.parametrize(
    "cell",
    [
        "[bold]a[/bold]",
        "[/x]",
        ":smile:",
        "12 True /a/b",
        "a b " * 5000 + "c",
        "a\u2028b",
        "\udce9",
    ],
    ids=["markup", "invalid markup", "emoji", "highlighted", "long", "separator", "surrogate"],
)
def test_table_prints_cell_verbatim(monkeypatch, cell, terminal_type, file_type):
    monkeypatch.setenv("COLUMNS", "8")
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", terminal_type)
    assert format_table([("x", cell, "y")], file_type) == f"x  {cell}  y\n"


def test_table_escapes_control_characters():
    assert format_table([("a\nb\x1b[31m\t", 1)]) == "a\\nb\\x1b[31m\\t  1\n"


def test_table_keeps_every_row_of_many():
    rows = [[f"class_{index}", str(index)] for index in range(10_000)]
    assert [line.split() for line in format_table(rows).splitlines()] == rows


def test_bar_is_cleared_for_a_line_and_redrawn():
    terminal = MockTerminal()
    with contextlib.redirect_stderr(terminal), tqdm(total=2, bar_format="bar", disable=False):
        print_line("message", sys.stderr)
        visible_lines = [line.rpartition("\r")[2] for line in terminal.getvalue().split("\n")]
    assert visible_lines == ["message", "bar"]


@pytest.mark.filterwarnings("always::UserWarning")
def test_failed_write_of_warning_does_not_raise():
    with contextlib.redirect_stderr(FullDiskFile()) as file, report_warnings():
        logging.getLogger("pyramatch.progress").warning("a notice")
        logging.getLogger("pyramatch.training").warning("a record")
        warnings.warn("a warning", stacklevel=1)
    assert file.write_count == 3


def test_warning_is_dropped_if_standard_error_is_closed(capsys):
    with contextlib.redirect_stderr(None), report_warnings():
        logging.getLogger("pyramatch.progress").warning("a notice")
    assert capsys.readouterr().out == ""


def test_records_of_other_libraries_are_hidden():
    # In this process, pytest's handlers would hide them.
    script = """if True:
        import logging
        from pyramatch.cli.output.console import report_warnings
        with report_warnings():
            logging.getLogger("tifffile").error("hidden")
            logging.getLogger("pyramatch").warning("shown")"""
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert result.stderr == "warning: shown\n"
