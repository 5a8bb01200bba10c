"""The commands on multi-label data."""

import csv
import io
import json
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.cli.parsing import parse_json_lines, parse_result, split_rows
from tests.synthetic_images import ANGLES, FAST_OPTIONS, write_voc

OPTIONS = ["--method", "bof", *FAST_OPTIONS]


class VocDataset(NamedTuple):
    directory: Path
    labels_by_id: dict[str, set[str]]


@pytest.fixture(scope="module")
def voc(tmp_path_factory):
    directory = tmp_path_factory.mktemp("voc")
    return VocDataset(directory, write_voc(directory, train=60, val=20))


def test_trained_model_predicts_label_sets_in_every_format(run_cli, voc, tmp_path):
    model = tmp_path / "model"
    _, stdout, _ = run_cli("train", voc.directory, "-o", model, *OPTIONS)
    assert "60 images of 3 classes" in stdout
    assert "Cross-validated average precision" in stdout
    _, stdout, _ = run_cli("info", model, "--json")
    assert json.loads(stdout).items() >= {"multilabel": True, "training_images": 60}.items()

    paths = sorted(voc.directory.glob("JPEGImages/1*"))
    _, stdout, _ = run_cli("predict", model, *paths, "--format", "jsonl")
    predictions = [record["labels"] for record in parse_json_lines(stdout)]
    assert list(map(set, predictions)) == [voc.labels_by_id[path.stem] for path in paths]
    assert set(map(len, predictions)) == {0, 1, 2}

    expected_cells = [" | ".join(labels) for labels in predictions]
    _, stdout, _ = run_cli("predict", model, *paths, "--format", "csv")
    assert [row["labels"] for row in csv.DictReader(io.StringIO(stdout))] == expected_cells
    _, stdout, _ = run_cli("predict", model, *paths)
    for line, cell in zip(stdout.splitlines()[1:], expected_cells, strict=True):
        assert line.endswith(cell or "(none)")

    _, stdout, _ = run_cli("evaluate", voc.directory, "--model", model, "--json")
    result = parse_result(stdout)
    assert result["test_images"] == 20
    assert result["mean_average_precision"] == 1


def test_difficult_images_are_ignored_for_their_class(run_cli, tmp_path):
    write_voc(tmp_path, train=60, val=20)
    list_path = tmp_path / "ImageSets/Main/across_val.txt"
    original = list_path.read_text()

    def evaluate_list(text):
        list_path.write_text(text)
        _, stdout, _ = run_cli("evaluate", tmp_path, "--json", *OPTIONS)
        return parse_result(stdout)["class_average_precision_11_point"]

    with_difficult = evaluate_list(original.replace("-1", " 0", 3).replace(" 1", " 0", 1))
    with_wrong = evaluate_list(original.replace("-1", " 1", 3).replace(" 1", "-1", 1))
    assert with_difficult == dict.fromkeys(ANGLES, 1)
    assert with_wrong["across"] < 1
    assert with_wrong["upright"] == 1


def test_evaluate_prints_both_average_precisions_of_each_class(run_cli, voc):
    status, stdout, _ = run_cli("evaluate", voc.directory, "--method", "reference", *OPTIONS)
    rows = split_rows(stdout)
    assert status == 0
    assert "tested on the val part" in stdout
    assert "method mean average precision 11-point seconds ms per image" in map(" ".join, rows)
    assert [(row[0], len(row)) for row in rows[-3:]] == [(name, 5) for name in ANGLES]


@pytest.mark.parametrize("split_options", [[], ["--train-per-class", 8]])
def test_evaluate_splits_data_without_test_split(run_cli, tmp_path, split_options):
    write_voc(tmp_path, trainval=60)
    _, stdout, _ = run_cli("evaluate", tmp_path, "--json", *split_options, *OPTIONS)
    assert parse_result(stdout)["mean_average_precision"] > 0.95


def test_single_label_model_is_refused(run_cli, voc, model_path):
    status, _, stderr = run_cli("evaluate", voc.directory, "--model", model_path)
    assert status == 1
    assert "these images are multi-label" in stderr
