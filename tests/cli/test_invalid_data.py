"""Unreadable files, duplicates, groups and imbalanced classes, in both `train` and `evaluate`."""

import json
import re
import shutil
from pathlib import Path

import pytest
from PIL import Image

from pyramatch import ImageClassifier, ImageError, load_dataset
from pyramatch.training import screening
from tests.cli.parsing import parse_accuracy, parse_result
from tests.synthetic_images import FAST_OPTIONS, FAST_SETTINGS, write_slides, write_stripes

pytestmark = pytest.mark.filterwarnings("always::UserWarning")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def damaged_directory(tmp_path):
    """A data set of 15 readable images and 2 unreadable ones."""
    data = write_stripes(tmp_path / "data", 5)
    (data / "across/cut.png").write_bytes((data / "across/00.png").read_bytes()[:900])
    (data / "upright/raw.CR2").write_bytes(b"II*\0")
    return data


@pytest.mark.parametrize("command", ["train -o model", "evaluate"])
def test_unreadable_files_are_named_counted_and_skipped(run_cli, damaged_directory, command):
    status, stdout, stderr = run_cli(*command.split(), damaged_directory, *FAST_OPTIONS)
    assert status == 0
    assert "Skipped 2 unreadable" in stdout
    assert re.search(r"\b15 (test )?images", stdout)
    assert re.fullmatch(
        r"warning: .*cut.png: .*truncated.*\nwarning: .*raw.CR2: .*export.*\n", stderr
    )


def test_unreadable_files_are_listed_in_json(run_cli, damaged_directory):
    _, stdout, _ = run_cli("evaluate", damaged_directory, "--json", *FAST_OPTIONS)
    entries = json.loads(stdout)["unreadable"]
    assert [Path(entry["path"]).name for entry in entries] == ["cut.png", "raw.CR2"]


def test_strict_commands_fail_on_unreadable_file(run_cli, damaged_directory, model_path):
    for command in (["train", "-o", "model"], ["evaluate"], ["evaluate", "--model", model_path]):
        status, stdout, stderr = run_cli(*command, damaged_directory, "--strict")
        assert status == 1
        assert "cut.png" in stderr
        assert stdout.endswith("omitted  nothing\n\n")
    assert not Path("model").exists()


def test_estimator_is_strict_by_default(damaged_directory):
    dataset = load_dataset(damaged_directory)
    with pytest.raises(ImageError, match=r"cut\.png"):
        ImageClassifier(**FAST_SETTINGS).fit(dataset.paths, dataset.labels)


@pytest.mark.parametrize("command", ["train -o model", "evaluate --report report.html"])
def test_file_removed_after_screening_is_skipped(run_cli, monkeypatch, command):
    data = write_stripes(Path("data"), 5)
    removed_image = data / "across/00.png"
    screen_images = screening.screen_images

    def screen_and_remove(*args, **kwargs):
        result = screen_images(*args, **kwargs)
        removed_image.unlink(missing_ok=True)
        return result

    monkeypatch.setattr(screening, "screen_images", screen_and_remove)
    arguments = [*command.split(), data, "--method", "bof", *FAST_OPTIONS]
    status, stdout, stderr = run_cli(*arguments)
    assert status == 0
    assert "Skipped 1 unreadable image" in stdout
    assert f"warning: cannot read {removed_image}" in stderr

    shutil.copy(data / "across/01.png", removed_image)
    status, _, _ = run_cli(*arguments, "--strict")
    assert status == 1


def test_duplicates_with_different_labels_are_reported(run_cli, tmp_path):
    data = write_stripes(tmp_path / "data", 5)
    original = data / "across/00.png"
    duplicate = data / "upright/duplicate.tif"
    with Image.open(original) as image:
        image.save(duplicate)
    shutil.copy(data / "across/01.png", data / "across/same_label.png")
    status, stdout, stderr = run_cli("train", data, "-o", "model", *FAST_OPTIONS)
    assert status == 0
    assert "1 image(s) have duplicates" in stdout
    assert re.fullmatch(r"warning: .*00.png as 'across', .*duplicate.tif as 'upright'\n", stderr)
    _, stdout, _ = run_cli("evaluate", data, "--json", *FAST_OPTIONS)
    assert json.loads(stdout)["conflicts"] == [[str(original), str(duplicate)]]


@pytest.mark.parametrize("split_options", [[], ["--train-per-class", 30]])
def test_related_images_leak_labels_unless_grouped_or_exact_duplicates(
    run_cli, tmp_path, split_options
):
    label_file = write_slides(tmp_path, 40, 3)

    def measure_accuracies():
        options = ["--json", "--method", "spm", *split_options, *FAST_OPTIONS]
        _, evaluation_output, _ = run_cli("evaluate", label_file, *options)
        _, training_output, _ = run_cli("train", label_file, "-o", "model", *FAST_OPTIONS)
        return 100 * parse_result(evaluation_output)["accuracy"], parse_accuracy(training_output)

    assert max(measure_accuracies()) < 65

    # Under this heading, the column is not recognized as groups.
    label_file.write_text(label_file.read_text().replace("slide", "note"))
    assert min(measure_accuracies()) > 75

    for index in range(120):
        first_view = tmp_path / f"{index // 3 * 3:03}.png"
        (tmp_path / f"{index:03}.png").write_bytes(first_view.read_bytes())
    assert max(measure_accuracies()) < 65


def test_class_with_one_image_is_learned_but_not_tested(run_cli, tmp_path):
    data = write_stripes(tmp_path / "data", 60)
    for name, image_count in (("diagonal", 3), ("upright", 1)):
        for path in sorted((data / name).iterdir())[image_count:]:
            path.unlink()
    _, stdout, _ = run_cli("train", data, "-o", "model", *FAST_OPTIONS)
    assert parse_accuracy(stdout) == 100
    assert "groups to test, such as 'upright'" in stdout

    new_data = write_stripes(tmp_path / "new", 4, seed=1)
    _, stdout, _ = run_cli("evaluate", new_data, "--model", "model")
    assert "100.00%" in stdout
    _, _, stderr = run_cli("evaluate", data, *FAST_OPTIONS)
    assert "go unscored, such as 'upright'" in stderr
