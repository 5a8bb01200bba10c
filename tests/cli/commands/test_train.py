import re
import shlex
import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pyramatch import load, load_dataset
from pyramatch.datasets.folds import FoldPlan
from pyramatch.training import fit_kernel_weights
from pyramatch.training import train as training
from tests.cli.parsing import parse_accuracy
from tests.synthetic_images import FAST_OPTIONS, write_stripes


def test_model_file_equals_that_of_estimator(
    run_cli, stripes_directory, classifier, model_path, tmp_path
):
    method = [] if classifier.method == "auto" else ["--method", classifier.method]
    output = tmp_path / "model"
    status, stdout, stderr = run_cli(
        "train", stripes_directory, "-o", output, *method, *FAST_OPTIONS
    )
    assert status == 0
    assert stderr == ""
    assert "24 images of 3 classes" in stdout
    assert output.read_bytes() == model_path.read_bytes()


def test_method_and_seed_are_used_and_test_images_are_not_read(run_cli, tmp_path):
    write_stripes(tmp_path / "data/train", 3)
    (tmp_path / "data/test/across").mkdir(parents=True)
    (tmp_path / "data/test/across/broken.png").touch()
    options = ["--method", "bof", "--seed", 7, "--jobs", 1, "--strict", *FAST_OPTIONS]
    status, _, _ = run_cli("train", tmp_path / "data", "-o", tmp_path / "model", *options)
    assert status == 0
    model = load(tmp_path / "model")
    assert model.method == "bof"
    assert model.random_state == 7


@pytest.mark.parametrize("method", ["auto", "hsmk", "reference"])
def test_summary_has_weakest_class_and_valid_next_command(run_cli, tmp_path, monkeypatch, method):
    monkeypatch.chdir(tmp_path)
    data = write_stripes(tmp_path / "my data", 10)
    shutil.move(data / "across/00.png", data / "upright")
    _, stdout, _ = run_cli("train", "my data", "-o", "model", "--method", method, *FAST_OPTIONS)
    table = re.search(
        r"recall +most often confused with\n"
        r"(?:across +(\d+)% of 9 +upright\n)?"
        r"upright +91% of 11 +across\n\n",
        stdout,
    )
    # As a reference, the mislabeled image can attract one or two images of its true class.
    correct_count = round(int(table[1] or 100) * 9 / 100)
    assert correct_count >= (7 if method == "reference" else 9)
    expected_accuracy = 100 * (1 + correct_count / 9 + 10 / 11) / 3
    assert parse_accuracy(stdout) == pytest.approx(expected_accuracy, abs=0.05)

    status, stdout, _ = run_cli(*shlex.split(stdout.splitlines()[-1])[1:])
    assert status == 0
    assert f"\n{method} " in stdout
    assert (tmp_path / "report.html").exists()


@pytest.mark.parametrize("validation_size", [24, 20])
def test_scores_of_fold_do_not_depend_on_its_labels(
    run_cli, stripes_directory, tmp_path, monkeypatch, validation_size
):
    # Both would otherwise change with the labels.
    plan = FoldPlan.from_assignments(np.arange(24) % 5)
    subset = np.sort(np.random.default_rng(0).permutation(24)[:validation_size])
    monkeypatch.setattr(training, "plan_outer_folds", lambda *_: plan)
    monkeypatch.setattr(fit_kernel_weights, "select_validation_subset", lambda *_: subset)
    results = []
    monkeypatch.setattr(
        "pyramatch.cli.commands.train.print_training_result",
        lambda result, *_: results.append(result),
    )

    dataset = load_dataset(stripes_directory)
    labels = dataset.labels
    first_fold = plan.folds[0].testing
    for _ in range(2):
        rows = [f"{path},{label}" for path, label in zip(dataset.paths, labels, strict=True)]
        (tmp_path / "labels.csv").write_text("\n".join(rows))
        run_cli("train", tmp_path / "labels.csv", "-o", tmp_path / "model", *FAST_OPTIONS)
        labels[first_fold] = np.roll(labels[first_fold], 2)

    before, after = (result.out_of_fold.scores for result in results)
    assert_array_equal(before[: len(first_fold)], after[: len(first_fold)])
    assert not np.allclose(before[len(first_fold) :], after[len(first_fold) :])


def test_strong_downscaling_is_reported(run_cli, stripes_directory, tmp_path):
    options = ["-o", tmp_path / "model", "--set", "max_side=20", *FAST_OPTIONS]
    _, _, stderr = run_cli("train", stripes_directory, "--method", "hsmk", *options)
    assert stderr.startswith("warning: hsmk downscales these images")
    status, _, stderr = run_cli("train", stripes_directory, *options)
    assert status == 0
    assert stderr == ""
