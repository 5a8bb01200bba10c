import numpy as np
import pytest

from pyramatch import HardwareError
from pyramatch.features.cache import NO_CACHE, open_user_cache
from pyramatch.features.channel import Channel
from pyramatch.reproduction import runner
from pyramatch.reproduction.tables import TABLES
from pyramatch.reproduction.tables.schema import Column, Row, Table, Task
from pyramatch.training import resources
from tests.backbones import save_backbone
from tests.reproduction.builders import IGNORE_SIZE_WARNINGS, run_table
from tests.synthetic_images import write_stripes

pytestmark = IGNORE_SIZE_WARNINGS


def make_table(method):
    column = Column("column", Task("scene15", train_per_class=2, test_per_class=2))
    return Table("title", (column,), (Row("row", method=method),))


@pytest.mark.parametrize("side", ["training", "testing"])
def test_changed_images_invalidate_cached_scores(writable_data_directory, side):
    def measure_cell(cache):
        _, rows = run_table(TABLES["hsmk-1"], writable_data_directory, cache=cache)
        return rows[-1].cells[0]

    original = measure_cell(open_user_cache())
    all_paths = sorted(writable_data_directory.rglob("*.jpg"))
    paths = [all_paths[index] for index in getattr(original.trials[0].split, side)]
    contents = [path.read_bytes() for path in paths]
    for path, content in zip(paths, reversed(contents), strict=True):
        path.write_bytes(content)
    metrics = measure_cell(open_user_cache()).metrics
    assert metrics != original.metrics
    assert metrics == measure_cell(NO_CACHE).metrics


def test_changed_backbone_weights_invalidate_cached_scores(tmp_path, monkeypatch):
    write_stripes(tmp_path / "scene15", 36)
    overrides = {"backbone": str(tmp_path / "backbone"), "backbone_side": 56}
    compute_metrics = runner.compute_metrics
    recorded_scores = []

    def record_scores(classes, repeats, **options):
        recorded_scores.append(repeats[0].scores)
        return compute_metrics(classes, repeats, **options)

    def compute_scores(weight_seed):
        save_backbone(tmp_path / "backbone", seed=weight_seed)
        run_table(make_table("deep"), tmp_path, overrides=overrides, cache=open_user_cache())
        return recorded_scores[-1]

    monkeypatch.setattr(runner, "compute_metrics", record_scores)
    original_scores = compute_scores(weight_seed=0)
    assert not np.allclose(compute_scores(weight_seed=1), original_scores)
    for name in ("compute_shared_gram", "train_trial"):
        monkeypatch.setattr(runner, name, lambda *_: pytest.fail("the scores were not cached"))
    assert np.array_equal(compute_scores(weight_seed=0), original_scores)


@pytest.mark.parametrize("method", ["hsmk", "auto"], ids=["shared_gram", "separate_model"])
def test_resources_are_checked_before_encoding(data_directory, monkeypatch, method):
    monkeypatch.setattr(resources, "get_memory_limit", lambda: 1)
    monkeypatch.setattr(Channel, "pool", lambda *_: pytest.fail("an image was encoded"))
    with pytest.raises(HardwareError, match="memory"):
        run_table(make_table(method), data_directory)
