"""`evaluate --report`. The content of the page is tested in tests/reports."""

import json
import shutil

import pytest

from tests.reports.html_page import ReportPage
from tests.synthetic_images import FAST_OPTIONS, write_stripes


@pytest.fixture
def run_report(run_cli, tmp_path):
    """A function that runs `evaluate`, and returns its JSON output and its parsed report."""

    def run_report(*arguments):
        path = tmp_path / "report.html"
        status, stdout, stderr = run_cli("evaluate", *arguments, "--json", "--report", path)
        assert status == 0, stderr
        return json.loads(stdout), ReportPage(path.read_bytes())

    return run_report


def test_report_agrees_with_json_output(run_report, tmp_path):
    directory = write_stripes(tmp_path / "data", 6)
    shutil.move(directory / "across/00.png", directory / "upright/mislabeled.png")
    record, page = run_report(directory, "--method", "spm", "--method", "bof", *FAST_OPTIONS)
    assert len(record["results"]) == 2
    for result in record["results"]:
        assert f"{result['method']} {result['mean_class_accuracy']:.1%}" in page.text["summary"]


def test_model_report_shows_neighbors_only_if_data_has_training_images(
    run_report, stripes_directory, model_path, tmp_path
):
    test_directory = write_stripes(tmp_path / "data/test", 4, seed=3)
    shutil.move(test_directory / "across/00.png", test_directory / "upright/mislabeled.png")
    _, page = run_report(test_directory, "--model", model_path)
    assert page.image_paths["mistakes"] == ["upright/mislabeled.png"]

    shutil.copytree(stripes_directory, tmp_path / "data/train")
    _, page = run_report(tmp_path / "data", "--model", model_path)
    _, *neighbors = page.image_paths["mistakes"]
    assert [path.rpartition("/")[0] for path in neighbors] == ["train/across"] * 5
