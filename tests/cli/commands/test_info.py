import json

import pytest

from pyramatch import load
from tests.cli.parsing import split_rows
from tests.synthetic_images import ANGLES, FAST_OPTIONS, FAST_SETTINGS


def test_json_has_method_head_settings_and_classes(run_cli, classifier, model_path):
    _, stdout, _ = run_cli("info", model_path, "--json")
    record = json.loads(stdout)
    assert record["method"] == classifier.method
    assert record["head"] == {"auto": "quantized_linear", "hsmk": "kernel_svm"}[classifier.method]
    assert record["classes"] == dict.fromkeys(ANGLES, 8)
    assert record["settings"].items() >= FAST_SETTINGS.items()


def test_table_has_class_counts(run_cli, model_path):
    _, stdout, _ = run_cli("info", model_path)
    assert ["diagonal", "8"] in split_rows(stdout)


def test_linear_model_has_learned_weights_and_no_support_vectors(
    run_cli, stripes_directory, tmp_path
):
    model = tmp_path / "model"
    options = ["--method", "hsmk-sc-linear", "--set", "kernel_weights=learned", *FAST_OPTIONS]
    run_cli("train", stripes_directory, "-o", model, *options)
    _, stdout, _ = run_cli("info", model, "--json")
    record = json.loads(stdout)
    weights = record["kernel_weights"]
    assert weights == pytest.approx(load(model).kernel_weights_, abs=1e-6)
    assert len(set(weights.values())) > 1
    assert record["support_vectors"] == 0
    _, stdout, _ = run_cli("info", model)
    assert ["sift_r2", str(weights["sift_r2"])] in split_rows(stdout)


def test_reference_model_has_reference_count_and_dof(
    run_cli, stripes_directory, references_path, tmp_path
):
    model = tmp_path / "model"
    run_cli("train", stripes_directory, "-o", model, "--references", references_path, *FAST_OPTIONS)
    _, stdout, _ = run_cli("info", model, "--json")
    record = json.loads(stdout)
    assert record["method"] == "reference"
    assert record["references"] == 12
    assert record["features"] == 3
    assert record["dof"] == load(model).dof_
