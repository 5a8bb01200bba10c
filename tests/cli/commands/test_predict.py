import csv
import io
import os
from pathlib import Path

import numpy as np
import pytest

from pyramatch import ImageClassifier
from tests.cli.parsing import parse_json_lines, split_rows
from tests.synthetic_images import FAST_SETTINGS, make_labeled_stripes, write_stripes


def test_table_has_row_for_each_image(run_cli, stripes_directory, model_path):
    paths = [stripes_directory / "upright", stripes_directory / "across/00.png"]
    status, stdout, _ = run_cli("predict", model_path, *paths)
    header, *rows = split_rows(stdout)
    assert status == 0
    assert header == ["label", "probability", "path"]
    assert [row[0] for row in rows] == ["upright"] * 8 + ["across"]


def test_order_is_preserved_after_first_images(run_cli, stripes_directory, model_path):
    directories = [stripes_directory, stripes_directory]
    _, stdout, _ = run_cli("predict", model_path, *directories, "--format", "jsonl")
    paths = [record["path"] for record in parse_json_lines(stdout)]
    assert paths == 2 * sorted(map(str, stripes_directory.glob("*/*.png")))


def test_unreadable_image_does_not_stop_others(run_cli, stripes_directory, model_path, tmp_path):
    (tmp_path / "broken.png").write_text("not an image")
    paths = [tmp_path / "broken.png", stripes_directory / "across/00.png", tmp_path / "absent.jpg"]
    status, stdout, stderr = run_cli("predict", model_path, *paths, "--format", "jsonl", "--top", 9)
    broken, readable, absent = parse_json_lines(stdout)
    assert status == 1
    assert len(stderr.splitlines()) == 2
    assert set(broken) == set(absent) == {"path", "error"}
    assert readable["path"] == str(paths[1])
    assert readable["label"] == "across"
    probabilities = [rank["probability"] for rank in readable["top"]]
    assert probabilities == sorted(probabilities, reverse=True)
    assert probabilities[0] == readable["probability"]
    assert sum(probabilities) == pytest.approx(1)


def test_missing_read_permission_does_not_stop_others(run_cli, model_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_stripes(Path("data"), 5)
    # File modes do not restrict root.
    denied_paths = {"data/across/00.png", "data/diagonal"}

    def deny_access(function):
        def call_unless_denied(path, *args, **kwargs):
            if str(path) in denied_paths:
                raise PermissionError(13, "Permission denied", str(path))
            return function(path, *args, **kwargs)

        return call_unless_denied

    monkeypatch.setattr(os, "access", lambda path, _: str(path) not in denied_paths)
    monkeypatch.setattr(os, "scandir", deny_access(os.scandir))
    monkeypatch.setattr(os, "open", deny_access(os.open))
    paths = ["data/across/00.png", "data"]
    status, stdout, _ = run_cli("predict", model_path, *paths, "--format", "jsonl")
    records = parse_json_lines(stdout)
    assert status == 1
    assert {record["path"] for record in records if "error" in record} == denied_paths
    assert sum("label" in record for record in records) == 9


def test_formulas_and_control_characters_in_labels_are_escaped(
    run_cli, stripes_directory, tmp_path
):
    names = ["=1+1", 'a,"b"\n\x1b[31m', "-5"]
    images, _ = make_labeled_stripes(3)
    model = tmp_path / "model"
    ImageClassifier(**FAST_SETTINGS).fit(images, np.repeat(names, 3)).save(model)

    _, stdout, _ = run_cli("predict", model, stripes_directory, "--format", "csv", "--top", 2)
    rows = list(csv.DictReader(io.StringIO(stdout)))
    assert list(rows[0]) == ["path", "label", "probability", "label_2", "probability_2", "error"]
    assert [row["label"] for row in rows[::8]] == ["'=1+1", *names[1:]]

    _, stdout, _ = run_cli("predict", model, stripes_directory)
    assert len(stdout.splitlines()) == 25
    assert "\x1b" not in stdout
