import base64
import io
import re
import shutil

import pytest
from PIL import Image

from pyramatch.datasets.dataset import load_dataset
from pyramatch.evaluation.plan import plan_method_evaluation, resolve_presets, run_evaluation
from pyramatch.evaluation.splits import SplitProtocol
from pyramatch.reports.html import render_report
from tests.reports.html_page import ReportPage
from tests.synthetic_images import FAST_SETTINGS, write_stripes, write_voc

MARKUP_NAME = '<img src=x onerror="a()">&{{1}}'


def create_report(directory, *methods, repeat_count=1):
    """Return the parsed report for `methods`, or for the default method, on `directory`."""
    presets = resolve_presets(methods, FAST_SETTINGS, has_references=False)
    protocol = SplitProtocol(repeat_count=repeat_count)
    plan = plan_method_evaluation(load_dataset(directory), presets, protocol, n_jobs=-1)
    content = run_evaluation(
        plan, lambda evaluation: render_report(evaluation, directory, n_jobs=-1), strict=False
    )
    return ReportPage(content)


@pytest.fixture
def mislabeled_directory(tmp_path):
    """Three classes of stripes, with one image of across in the directory of upright."""
    directory = write_stripes(tmp_path / "data", 15)
    shutil.move(directory / "across/00.png", directory / "upright/mislabeled.png")
    return directory


def test_report_shows_metrics_and_finds_mislabeled_image(mislabeled_directory):
    page = create_report(mislabeled_directory, "auto", "bof", repeat_count=2)
    # There is one error among the 16 images of one of three classes.
    assert re.search(r"97.9% ± 2\.\d mean class accuracy", page.text["summary"])
    assert "Difference from auto" in page.text["summary"]
    assert "Precision Recall auto Recall bof" in page.text["classes"]
    assert "upright 16 100% 94% 94% across 14 93% 100%" in page.text["classes"]
    assert "upright → across: 6.2%" in page.text["confusion"]
    assert "Confused with Fraction of the class upright across 6.2%" in page.text["confusion"]
    assert page.image_paths["labels"] == ["upright/mislabeled.png"]
    misclassified, *neighbors = page.image_paths["mistakes"]
    assert misclassified == "upright/mislabeled.png"
    assert [path.split("/")[0] for path in neighbors] == ["across"] * 5


@pytest.mark.filterwarnings("ignore:cannot read")
def test_report_escapes_names_and_loads_no_resource(mislabeled_directory, tmp_path):
    directory = mislabeled_directory
    (directory / "upright/mislabeled.png").rename(directory / f"upright/{MARKUP_NAME}.png")
    (directory / f"upright/{MARKUP_NAME}.jpg").touch()
    (directory / "upright").rename(directory / MARKUP_NAME)
    shutil.copy(directory / "across/01.png", directory / "diagonal/duplicate.png")
    page = create_report(directory)
    for section in ("classes", "confusion", "labels", "unreadable"):
        assert MARKUP_NAME in page.text[section]
    assert page.image_paths["labels"][-2:] == ["across/01.png", "diagonal/duplicate.png"]
    assert str(tmp_path) not in page.source
    for tag, attributes in page.tags:
        assert tag not in ("script", "link", "iframe")
        assert "onerror" not in attributes
        assert attributes.get("href", "#").startswith("#")
        if tag == "img":
            content = base64.b64decode(attributes["src"].removeprefix("data:image/jpeg;base64,"))
            assert min(Image.open(io.BytesIO(content)).size) >= 56


def test_report_without_errors_bounds_error_rate(stripes_directory):
    page = create_report(stripes_directory, "reference")
    assert "may still be about 12.5%" in page.text["summary"]
    assert page.image_paths["mistakes"] == []
    assert page.image_paths["labels"] == []


def test_multilabel_report_finds_missing_label_and_has_no_confusion_matrix(tmp_path):
    labels_by_id = write_voc(tmp_path, train=40, val=12)
    # The ids of the second split start with 1.
    image_id = next(
        image_id
        for image_id, labels in labels_by_id.items()
        if image_id.startswith("1") and "across" in labels
    )
    label_file = tmp_path / "ImageSets/Main/across_val.txt"
    label_file.write_text(label_file.read_text().replace(f"{image_id}  1", f"{image_id} -1"))
    page = create_report(tmp_path)
    assert "average precision" in page.text["summary"]
    assert "confusion" not in page.text
    assert page.image_paths["labels"] == [f"JPEGImages/{image_id}.jpg"]
