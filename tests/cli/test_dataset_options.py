"""The options and the summary of DATA, in every command that takes it."""

import dataclasses
import inspect
import shlex
import shutil
from pathlib import Path

import pytest
import typer

from pyramatch import load_dataset
from pyramatch.cli.app import app
from pyramatch.datasets import targets
from pyramatch.datasets.options import DatasetOptions
from pyramatch.references import sampling
from tests.cli.parsing import parse_result
from tests.synthetic_images import FAST_OPTIONS, write_stripes

pytestmark = pytest.mark.filterwarnings("always::UserWarning")
OPTIONS = ["--method", "bof", *FAST_OPTIONS]
COMMANDS = {
    "train": ["train", "-o", "model", *OPTIONS],
    "evaluate": ["evaluate", *OPTIONS],
    "reference-set": ["reference-set", "-o", "references", "--per-class", 2],
}


@pytest.fixture
def images(tmp_path, monkeypatch):
    """The 15 image files of data/, in the working directory."""
    monkeypatch.chdir(tmp_path)
    return sorted(write_stripes(Path("data"), 5).glob("*/*.png"))


def write_label_file(images, headings, format_cells, name="labels.csv"):
    rows = [f"{path},{format_cells(path)}" for path in images]
    Path(name).write_text("\n".join([f"path,{headings}", *rows]))
    return name


@pytest.mark.parametrize("command", COMMANDS)
def test_every_keyword_is_an_option(command):
    keywords = list(inspect.signature(load_dataset).parameters)[1:]
    parameters = typer.main.get_command(app).commands[command].params
    flags = {flag for parameter in parameters for flag in parameter.opts}
    assert keywords == [field.name for field in dataclasses.fields(DatasetOptions)]
    assert flags >= {f"--{keyword.replace('_', '-')}" for keyword in keywords}


@pytest.mark.parametrize("command", COMMANDS)
def test_command_starts_with_summary(run_cli, images, command):
    label_file = write_label_file(images, "dx,age", lambda path: f"{path.parent.name},40")
    options = ["--label-column", "dx", "--exclude", "00.png"]
    status, stdout, _ = run_cli(*COMMANDS[command], label_file, *options)
    assert status == 0
    assert stdout.startswith(load_dataset(label_file, label_column="dx", exclude="00.png").summary)
    assert "3: across (4), diagonal (5), upright (5)" in stdout
    assert "1 excluded image(s), such as data/across/00.png" in stdout


@pytest.mark.parametrize("command", ["train -o", "evaluate --report", "reference-set -o"])
@pytest.mark.parametrize("data_path", ["data", "data/metadata.csv"], ids=["discovered", "explicit"])
def test_label_file_is_never_overwritten(run_cli, images, command, data_path):
    label_file = write_label_file(
        images, "label", lambda path: path.parent.name, "data/metadata.csv"
    )
    status, _, stderr = run_cli(*command.split(), label_file, data_path)
    assert status == 1
    assert "one of the inputs" in stderr


def test_summary_does_not_corrupt_json(run_cli, images):
    _, stdout, stderr = run_cli("evaluate", "data", "--json", *OPTIONS)
    assert parse_result(stdout)["test_images"] == 15
    assert stderr.startswith("Read 15 images from data\n")


@pytest.mark.parametrize("test_image_count", [0, 3])
def test_next_steps_repeat_dataset_options(run_cli, images, test_image_count):
    test_images = images[::5][:test_image_count]
    label_file = write_label_file(
        images,
        "dx,lesion,split",
        lambda path: f"{path.parent.name},{path.stem},{'test' if path in test_images else ''}",
    )
    options = ["--label-column", "dx", "--group-column", "lesion", "--exclude", "01.*"]
    _, stdout, _ = run_cli(*COMMANDS["train"], label_file, *options)
    arguments = shlex.split(stdout.splitlines()[-1])[1:]
    assert arguments[2:8] == options
    status, stdout, _ = run_cli(*arguments)
    assert status == 0
    assert f"\n{test_image_count or 14} test images" in stdout


@pytest.mark.parametrize("command", ["train", "evaluate"])
@pytest.mark.parametrize("heading", ["Group", "Batch"])
def test_missing_estimate_names_group_column_and_option(run_cli, images, command, heading):
    label_file = write_label_file(
        images, f"label,{heading}", lambda path: f"{path.parent.name},{path.parent.name}"
    )
    _, _, stderr = run_cli(*COMMANDS[command], label_file)
    assert f"3 group(s), from the column '{heading}'" in stderr
    assert "--group-column" in stderr
    _, stdout, _ = run_cli(*COMMANDS[command], label_file, "--group-column", "none")
    assert "100.0" in stdout


@pytest.mark.parametrize("command", COMMANDS)
def test_class_limit_is_checked_before_decoding(run_cli, images, monkeypatch, command):
    monkeypatch.setattr(targets, "MAX_CLASS_COUNT", 2)
    images[0].write_bytes(b"invalid")
    status, stdout, stderr = run_cli(*COMMANDS[command], "data")
    assert status == 1
    assert stdout == ""
    assert stderr == "error: there are 3 classes; the limit is 2\n"


def test_class_limit_applies_to_sum_of_reference_datasets(run_cli, images, monkeypatch):
    monkeypatch.setattr(targets, "MAX_CLASS_COUNT", 5)
    monkeypatch.setattr(
        sampling, "compute_perceptual_hashes", lambda *_: pytest.fail("an image was decoded")
    )
    _, _, stderr = run_cli(*COMMANDS["reference-set"], "data", shutil.copytree("data", "other"))
    assert stderr == "error: there are 6 classes; the limit is 5\n"
