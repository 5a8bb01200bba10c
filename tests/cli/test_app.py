"""Exit statuses, error messages and the reporting of warnings."""

import logging
import shutil
import warnings

import pytest

from pyramatch import __version__
from pyramatch._runtime.progress import log_notice
from pyramatch.features.loader import ImageLoader
from tests.synthetic_images import write_stripes


def test_version(run_cli):
    assert run_cli("--version") == (0, f"pyramatch {__version__}\n", "")


@pytest.mark.parametrize(
    ("command", "expected_status", "expected_message"),
    [
        ("train absent -o m", 1, "absent does not exist"),
        ("train empty -o m", 1, "empty has no images"),
        ("train single -o m", 1, "two classes or more, and the data has only 'across'"),
        ("train data/across/00.png -o m", 1, "is not a directory or a label file"),
        ("train data -o m --method sift", 2, "unknown method 'sift'"),
        ("train data -o m --set stepp=2", 2, "unknown setting 'stepp'; did you mean step?"),
        ("train data -o m --set step=fast", 2, "step must be an integer"),
        ("train data -o m --set step", 2, "KEY=VALUE"),
        ("train data -o absent/m", 1, "absent/m: cannot write: its directory does not exist"),
        ("train data -o data", 1, "it is a directory"),
        ("train data -o data/across/00.png", 1, "one of the inputs"),
        ("train data -o m --method llc --references r", 2, "uses no references"),
        ("train data -o m --references data/across/00.png", 1, "not a pyramatch reference set"),
        ("predict absent data", 1, "cannot read the model absent"),
        ("predict m empty", 1, "empty has no images"),
        ("evaluate absent", 1, "absent does not exist"),
        ("evaluate single", 1, "two classes or more"),
        ("evaluate data --report data/across/00.png", 1, "one of the inputs"),
        ("evaluate data --report absent/r.html", 1, "its directory does not exist"),
        ("evaluate data --method hsmk --method sift", 2, "unknown method 'sift'"),
        ("evaluate data --train-per-class 2", 1, "'across' has 2 image(s)"),
        ("evaluate data --model m --repeats 2", 2, "--model"),
        ("evaluate data --model m --references r", 2, "--model"),
        ("evaluate data --method llc --references r", 2, "uses no references"),
        ("evaluate data --references absent", 1, "cannot read the reference set absent"),
        ("explain m data/across/00.png -o data/across/00.png", 1, "one of the inputs"),
        ("explain m data/across/00.png -o x.jpg", 2, "must end in .png"),
        ("dictionary m data -o data/across/00.png", 1, "one of the inputs"),
        ("encode m data -o data/across/00.png", 1, "one of the inputs"),
        ("reference-set single -o r", 1, "two classes or more"),
        ("reference-set data -o data/across/00.png", 1, "one of the inputs"),
        ("reference-set data -o r --max-side 0", 2, "max_side must be"),
        ("reproduce reference-protocol --data .", 2, "did you mean reference-protocols?"),
        ("reproduce reference-protocols --data .", 1, "needs Caltech-101"),
        ("info data/across/00.png", 1, "not a pyramatch model"),
    ],
)
def test_error_is_one_line_and_precedes_slow_work(
    run_cli, tmp_path, monkeypatch, command, expected_status, expected_message
):
    write_stripes(tmp_path / "data", 2)
    shutil.copytree(tmp_path / "data/across", tmp_path / "single/across")
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ImageLoader, "load", lambda *_: pytest.fail("an image was loaded"))
    status, stdout, stderr = run_cli(*command.split())
    assert status == expected_status
    assert stdout == ""
    assert stderr.count("\n") == 1
    assert expected_message in stderr


@pytest.mark.filterwarnings("always::UserWarning")
def test_each_warning_is_printed_once_in_every_run(run_cli, monkeypatch):
    def emit_messages(rows):
        log_notice("a notice")
        logging.getLogger("pyramatch.training.screening").warning("a %s", "record\n")
        warnings.warn("100% of a warning", stacklevel=1)
        logging.getLogger("tifffile").error("a record of another library")

    monkeypatch.setattr("pyramatch.cli.commands.methods.print_table", emit_messages)
    # The command prints two tables.
    expected = 2 * "a notice\nwarning: a record\\n\nwarning: 100% of a warning\n"
    for _ in range(2):
        _, _, stderr = run_cli("methods")
        assert stderr == expected
    assert logging.getLogger("pyramatch").handlers == []
