import functools
import json
import shutil
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from pyramatch.evaluation import evaluate
from pyramatch.features.channel import Channel
from pyramatch.reports.html import format_shareable_path
from tests.cli.parsing import parse_result
from tests.synthetic_images import FAST_OPTIONS, write_slides, write_stripes

pytestmark = pytest.mark.filterwarnings("always::UserWarning")


def test_json_has_result_for_each_method(run_cli, stripes_directory):
    options = ["--train-per-class", 4, "--test-per-class", 3, "--repeats", 2]
    options += ["--method", "bof", "--method", "spm", "--json", *FAST_OPTIONS]
    status, stdout, stderr = run_cli("evaluate", stripes_directory, *options)
    results = json.loads(stdout)["results"]
    assert status == 0
    assert stderr.startswith("Read 24 images")
    assert [result["method"] for result in results] == ["bof", "spm"]
    expected = {"mean_class_accuracy": 1, "accuracy": 1, "std": 0, "test_images": 9}
    for result in results:
        assert {key: result[key] for key in expected} == expected
        assert len(result["repeats"]) == 2
        assert result["seconds"] > 0


def test_further_methods_are_compared_with_first(run_cli, stripes_directory):
    # The count of a single codeword has no information, but a sparse code of one atom has.
    options = ["--method", "bof", "--method", "hsmk", "--method", "scspm", "--repeats", 2]
    options += ["--train-per-class", 3, *FAST_OPTIONS, "--set", "dictionary_size=1"]
    _, stdout, _ = run_cli("evaluate", stripes_directory, *options, "--json")
    record = json.loads(stdout)
    baseline, *others = record["results"]
    for other, comparison in zip(others, record["comparisons"], strict=True):
        expected = other["mean_class_accuracy"] - baseline["mean_class_accuracy"]
        assert comparison["method"] == other["method"]
        assert comparison["baseline"] == "bof"
        assert comparison["difference"] == pytest.approx(expected)

    difference = record["comparisons"][-1]["difference"]
    assert difference > 0.1
    _, stdout, _ = run_cli("evaluate", stripes_directory, *options)
    assert f"{100 * difference:+.2f}" in stdout.partition("compared with bof")[2]


def test_cache_changes_neither_scores_nor_time_per_image(
    run_cli, stripes_directory, cache_directory, monkeypatch
):
    resolution_count = 3
    timed_count = 5
    pool_calls = []
    pool = Channel.pool

    def record_and_pool(*args):
        pool_calls.append(None)
        return pool(*args)

    def evaluate_hsmk(*options, expected_image_count):
        pool_calls.clear()
        options = ["--method", "hsmk", "--train-per-class", 3, "--json", *FAST_OPTIONS, *options]
        _, stdout, _ = run_cli("evaluate", stripes_directory, *options)
        result = parse_result(stdout)
        assert result["seconds_per_image"] == resolution_count
        # One more image warms up the timing.
        assert len(pool_calls) == resolution_count * (expected_image_count + 1)
        return result["class_accuracy"]

    # The clock advances by one second for each resolution of an image.
    monkeypatch.setattr(Channel, "pool", record_and_pool)
    monkeypatch.setattr(evaluate, "time", SimpleNamespace(perf_counter=lambda: len(pool_calls)))
    run_trials = functools.partial(evaluate.run_trials, max_timed_images=timed_count)
    monkeypatch.setattr(evaluate, "run_trials", run_trials)

    expected_recalls = evaluate_hsmk("--no-cache", expected_image_count=24)
    assert list(cache_directory.iterdir()) == []
    assert evaluate_hsmk(expected_image_count=24) == expected_recalls
    assert evaluate_hsmk(expected_image_count=timed_count) == expected_recalls


def test_default_is_cross_validation(run_cli, stripes_directory):
    status, stdout, _ = run_cli("evaluate", stripes_directory, *FAST_OPTIONS)
    assert status == 0
    assert "24 test images of 3 classes; stratified 5-fold" in stdout
    assert "100.00%" in stdout


def test_unreadable_test_split_does_not_become_cross_validation(run_cli, tmp_path):
    write_stripes(tmp_path / "train", 3)
    (tmp_path / "test/across").mkdir(parents=True)
    (tmp_path / "test/across/0.png").touch()
    status, _, stderr = run_cli("evaluate", tmp_path, *FAST_OPTIONS)
    assert status == 1
    assert "no test image could be read" in stderr


def test_saved_model_is_scored(run_cli, model_path, tmp_path):
    data = write_stripes(tmp_path, 4, seed=5)
    shutil.move(data / "across/00.png", data / "upright")
    _, stdout, _ = run_cli("evaluate", data, "--model", model_path, "--json")
    assert parse_result(stdout)["class_accuracy"] == {"across": 1, "diagonal": 1, "upright": 0.8}


def test_saved_model_refuses_unknown_class(run_cli, model_path, tmp_path):
    data = write_stripes(tmp_path, 4, seed=5)
    (data / "upright").rename(data / "tilted")
    status, _, stderr = run_cli("evaluate", data, "--model", model_path)
    assert status == 1
    assert stderr == "error: the model has no class 'tilted'\n"


def test_saved_model_skips_image_that_it_cannot_use(run_cli, model_path, tmp_path):
    data = write_stripes(tmp_path, 2, seed=7)
    twelve_bit_pixels = np.random.default_rng(0).integers(0, 4000, (60, 60), np.uint16)
    paths = [str(data / f"across/12_bit_{index}.png") for index in range(3)]
    for index, path in enumerate(paths):
        Image.fromarray(twelve_bit_pixels + index).save(path)
    status, stdout, _ = run_cli("evaluate", data, "--model", model_path, "--json")
    assert status == 0
    assert [entry["path"] for entry in json.loads(stdout)["unreadable"]] == paths


def test_saved_model_is_not_scored_on_its_training_images(
    run_cli, stripes_directory, model_path, tmp_path
):
    status, _, stderr = run_cli("evaluate", stripes_directory, "--model", model_path)
    assert status == 1
    assert "every test image was trained on" in stderr

    data = write_stripes(tmp_path, 2, seed=5)
    shutil.copytree(stripes_directory / "across", data / "across/old")
    _, stdout, _ = run_cli("evaluate", data, "--model", model_path)
    assert "\n6 test images" in stdout
    assert "Left out 8 more that were trained on" in stdout


def test_saved_model_is_not_scored_on_groups_of_its_training_images(run_cli, tmp_path):
    label_file = write_slides(tmp_path, 6, 3)
    (tmp_path / "subset.csv").write_text("000.png,a\n003.png,b\n")
    run_cli("train", tmp_path / "subset.csv", "-o", tmp_path / "model", *FAST_OPTIONS)
    _, stdout, _ = run_cli("evaluate", label_file, "--model", tmp_path / "model")
    assert "\n12 test images" in stdout
    assert "Left out 6 more that were trained on" in stdout
    assert "or share a group with one" in stdout


def test_renamed_or_resized_duplicate_of_reference_is_not_scored(
    run_cli, stripes_directory, references_path, tmp_path
):
    data = shutil.copytree(stripes_directory, tmp_path / "data/train").parent
    write_stripes(data / "test", 2, seed=5)
    # Their label is wrong, so scoring them would lower the accuracy.
    shutil.copy(tmp_path / "pool/across/00.png", data / "test/upright/renamed.png")
    with Image.open(tmp_path / "pool/across/01.png") as image:
        image.resize((90, 90)).convert("RGB").save(data / "test/upright/resized.jpg")
    options = ["--references", references_path, *FAST_OPTIONS]
    methods = ["--method", "llc", "--method", "reference"]
    _, stdout, _ = run_cli("evaluate", data, *methods, "--json", *options)
    results = json.loads(stdout)["results"]

    model = tmp_path / "model"
    run_cli("train", data, "-o", model, *options)
    _, stdout, _ = run_cli("evaluate", data, "--model", model, "--json")
    results.append(parse_result(stdout))

    expected = {"test_images": 6, "left_out": 2, "accuracy": 1}
    assert [{key: result[key] for key in expected} for result in results] == [expected] * 3
    _, stdout, _ = run_cli("evaluate", data, "--model", model)
    assert "Left out 2 more" in stdout


def test_duplicate_of_training_image_is_not_scored_without_reference_set(
    run_cli, stripes_directory, tmp_path
):
    data = shutil.copytree(stripes_directory, tmp_path / "train").parent
    write_stripes(data / "test", 2, seed=5)
    shutil.copy(stripes_directory / "across/00.png", data / "test/across/duplicate.png")
    status, stdout, _ = run_cli("evaluate", data, "--method", "reference", *FAST_OPTIONS)
    assert status == 0
    assert "\n6 test images" in stdout
    assert "Left out 1 more" in stdout


def test_drawn_references_combine_with_reference_set(run_cli, stripes_directory, references_path):
    options = ["--references", references_path, "--references-per-class", 5]
    options += ["--train-per-class", 2, "--json", *FAST_OPTIONS]
    _, stdout, _ = run_cli("evaluate", stripes_directory, *options)
    assert "up to 5 references per class" in json.loads(stdout)["protocol"]
    result = parse_result(stdout)
    assert result["test_images"] == 9
    assert result["accuracy"] == 1


def test_report_hides_directories_outside_data(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    home = write_stripes(tmp_path / "alice", 5)
    (home / "across/broken.png").touch()
    rows = [f"{path},{path.parent.name}" for path in sorted(home.glob("*/*.png"))]
    shutil.copy(home / "across/00.png", home / "duplicate.png")
    label_file = Path("project/labels.csv")
    label_file.parent.mkdir()
    label_file.write_text("\n".join(["path,label", *rows, "../alice/duplicate.png,upright"]))
    options = ["--report", "report.html", "--method", "bof", *FAST_OPTIONS]
    status, _, _ = run_cli("evaluate", label_file, *options)
    assert status == 0
    report = Path("report.html").read_text("utf-8")
    assert "broken.png" in report
    assert "duplicate.png" in report
    assert "alice/" not in report
    assert tmp_path.name not in report


def test_report_hides_directories_on_another_drive():
    root = PureWindowsPath("C:/data")
    assert format_shareable_path(PureWindowsPath("D:/alice/1.png"), root) == "1.png"
    assert format_shareable_path(root / "cat/1.png", root) == "cat/1.png"
