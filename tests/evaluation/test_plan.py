import shutil

import pytest

from pyramatch import DataError, HardwareError, ImageError, SettingError, sample_references
from pyramatch.datasets.dataset import load_dataset
from pyramatch.evaluation.plan import plan_method_evaluation, resolve_presets, run_evaluation
from pyramatch.evaluation.splits import SplitProtocol
from pyramatch.images import load
from pyramatch.training import resources
from tests.synthetic_images import FAST_SETTINGS, write_stripes


def create_plan(directory, method="bof", references=None):
    presets = resolve_presets([method], FAST_SETTINGS, has_references=references is not None)
    protocol = SplitProtocol(train_per_class=3)
    dataset = load_dataset(directory)
    return plan_method_evaluation(dataset, presets, protocol, references=references, n_jobs=1)


@pytest.mark.parametrize(("has_references", "expected"), [(False, "auto"), (True, "reference")])
def test_default_method_depends_on_references(has_references, expected):
    assert list(resolve_presets([], {}, has_references=has_references)) == [expected]


def test_references_need_one_method_that_uses_them():
    assert len(resolve_presets(["bof", "reference"], {}, has_references=True)) == 2
    with pytest.raises(SettingError, match="uses no references"):
        resolve_presets(["bof"], {}, has_references=True)


def test_checks_run_before_any_image_is_decoded(stripes_directory, monkeypatch):
    dataset = load_dataset(stripes_directory)
    references = sample_references(dataset.paths, dataset.labels, per_class=2, max_side=40)
    monkeypatch.setattr(load, "decode", lambda *_, **__: pytest.fail("an image was decoded"))
    create_plan(stripes_directory)
    with pytest.raises(SettingError, match="downscaled to 40 pixels"):
        create_plan(stripes_directory, "reference", references)
    monkeypatch.setattr(resources, "get_memory_limit", lambda: 1)
    with pytest.raises(HardwareError, match="memory"):
        create_plan(stripes_directory)


def test_screening_reports_errors_and_conflicts_by_usable_index(tmp_path):
    write_stripes(tmp_path, 6)
    (tmp_path / "across/00.png").write_bytes(b"damaged")
    shutil.copy(tmp_path / "across/01.png", tmp_path / "upright/duplicate.png")
    plan = create_plan(tmp_path)
    with pytest.warns(UserWarning, match="00.png"):
        screening = run_evaluation(plan, lambda evaluation: evaluation.screening, strict=False)
    assert [image.path for image in screening.errors] == [tmp_path / "across/00.png"]
    assert len(screening.dataset.metadata) == len(screening.dataset.paths) == 18
    (conflict,) = screening.conflicts
    names = [path.name for path in screening.dataset.subset(conflict).paths]
    assert names == ["01.png", "duplicate.png"]
    with pytest.raises(ImageError, match=r"00\.png"):
        run_evaluation(plan, lambda evaluation: evaluation, strict=True)


@pytest.mark.filterwarnings("ignore:cannot read")
def test_unreadable_test_split_raises(tmp_path):
    write_stripes(tmp_path / "train", 4)
    for path in write_stripes(tmp_path / "test", 1).rglob("*.png"):
        path.write_bytes(b"damaged")
    with pytest.raises(DataError, match="no test image could be read"):
        run_evaluation(create_plan(tmp_path), lambda evaluation: evaluation, strict=False)
