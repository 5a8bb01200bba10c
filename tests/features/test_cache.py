import os
import pickle
import shutil
from collections import Counter
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pyramatch import ImageError, SettingError, sample_references
from pyramatch._simd.target import HAS_BFLOAT16
from pyramatch.config.overrides import apply_overrides
from pyramatch.config.resolve import build_config
from pyramatch.config.settings import CONSTRAINTS
from pyramatch.datasets.dataset import load_dataset
from pyramatch.features import cache as cache_module
from pyramatch.features.batching import extract_features
from pyramatch.features.cache import NO_CACHE, Cache, open_user_cache
from pyramatch.features.channel import Channel
from pyramatch.features.loader import ImageLoader
from pyramatch.features.sampling import DescriptorSampler
from pyramatch.images.intensity import IntensityRanges
from pyramatch.training.context import TrainingContext, TrainingData
from pyramatch.training.fit_pipeline import fit_extractor
from pyramatch.training.train import fit_model
from tests.backbones import save_backbone
from tests.synthetic_images import FAST_SETTINGS, write_stripes

IMAGE_COUNT = 9
#: One dictionary, and each image at the three resolutions of hsmk.
HSMK_CALL_COUNTS = Counter(sample=1, pool=3 * IMAGE_COUNT)

# The cached steps that a change of a setting repeats.
DICTIONARY = {"sample", "pool"}
FEATURES = {"pool"}
NOTHING = set()

FISHER = {"method": "fisher"}
DEEP = {"method": "deep"}


class SettingChange(NamedTuple):
    value: object
    repeated_steps: set[str]
    #: The options under which `value` has an effect.
    base_options: dict[str, object] | None = None


SETTING_CHANGES = {
    "max_side": SettingChange(50, DICTIONARY),
    "min_side": SettingChange(100, DICTIONARY),
    "detail_side": SettingChange(40, DICTIONARY, {"channels": "detail", "max_side": 20}),
    "channels": SettingChange("sift,pixels", DICTIONARY),
    "flips": SettingChange("off", DICTIONARY, FISHER),
    "turns": SettingChange("on", DICTIONARY),
    "scales": SettingChange(2, DICTIONARY),
    "sharpen": SettingChange(5, DICTIONARY),
    "step": SettingChange(4, DICTIONARY),
    "bin_size": SettingChange(3, DICTIONARY),
    "root_sift": SettingChange("on", DICTIONARY),
    # The test creates this value.
    "backbone": SettingChange(None, FEATURES, DEEP),
    "backbone_side": SettingChange(42, FEATURES, DEEP),
    "precision": SettingChange("float32", FEATURES, DEEP),
    "components": SettingChange(20, DICTIONARY),
    "position": SettingChange(1, DICTIONARY, FISHER),
    "dictionary": SettingChange("ksvd", DICTIONARY),
    "dictionary_size": SettingChange(20, DICTIONARY),
    "dictionary_samples": SettingChange(1000, DICTIONARY),
    "dictionary_resolutions": SettingChange(1, DICTIONARY),
    "dictionary_iterations": SettingChange(1, DICTIONARY),
    "mu": SettingChange(1, DICTIONARY, {"dictionary": "rksvd"}),
    "variance_floor": SettingChange(1, DICTIONARY, FISHER),
    "coder": SettingChange("llc", FEATURES),
    "whitening": SettingChange(0, FEATURES),
    "alpha": SettingChange(0.3, DICTIONARY, {"coder": "lasso", "dictionary": "l1"}),
    "n_nonzero": SettingChange(2, DICTIONARY, {"coder": "omp", "dictionary": "ksvd"}),
    "k": SettingChange(2, FEATURES, {"coder": "llc"}),
    "sigma": SettingChange(5, FEATURES, {"coder": "llc-full"}),
    "evening": SettingChange(0, FEATURES, FISHER),
    "pooling": SettingChange("max", FEATURES),
    "levels": SettingChange(2, FEATURES),
    "resolutions": SettingChange(2, DICTIONARY),
    "level_weights": SettingChange("equal", NOTHING),
    "cells": SettingChange("mean", NOTHING),
    "kernel_weights": SettingChange("learned", NOTHING),
    "kernel": SettingChange("chi2", NOTHING),
    "normalization": SettingChange("image", NOTHING),
    # Only the second run has references to encode.
    "reference_descriptor": SettingChange("mean", FEATURES),
    "dof": SettingChange(1, NOTHING, {"reference_descriptor": "mean", "dof": 3}),
    "self_match": SettingChange("omit", NOTHING, {"reference_descriptor": "mean"}),
    "head": SettingChange("linear", NOTHING, FISHER),
    "C": SettingChange(0.1, NOTHING),
    "calibration": SettingChange("temperature", NOTHING),
    # Out-of-core training learns the dictionary from a subsample.
    "exact_limit": SettingChange(0, DICTIONARY),
}


@pytest.fixture
def dataset(tmp_path):
    return load_dataset(write_stripes(tmp_path / "data", IMAGE_COUNT // 3))


@pytest.fixture
def cache(tmp_path):
    return Cache.from_directory(tmp_path / "cache", 10**8)


@pytest.fixture
def call_counts(monkeypatch):
    """The number of calls of `DescriptorSampler.sample` and of `Channel.pool`, by method name."""
    counts = Counter()

    def count_calls(owner, name):
        method = getattr(owner, name)

        def call_method(*arguments):
            counts[name] += 1
            return method(*arguments)

        monkeypatch.setattr(owner, name, call_method)

    count_calls(DescriptorSampler, "sample")
    count_calls(Channel, "pool")
    return counts


def compute_scores(dataset, cache, method="hsmk", seed=0, references=None, **overrides):
    """Return the scores of `dataset` from a model of it. Training and scoring both use `cache`."""
    settings = apply_overrides(method, FAST_SETTINGS | overrides)
    references = references if build_config(settings).uses_references else None
    context = TrainingContext(method, settings, seed, n_jobs=1, references=references, cache=cache)
    model, _ = fit_model(TrainingData(dataset.paths, dataset.encode_labels()), context)
    return model.compute_scores(dataset.paths, 1, cache)


def assert_cache_is_not_stale(dataset, cache, previous_scores, **options):
    scores = compute_scores(dataset, cache, **options)
    assert_array_equal(scores, compute_scores(dataset, NO_CACHE, **options))
    assert (scores != previous_scores).any()


@pytest.mark.parametrize("name", CONSTRAINTS)
def test_setting_invalidates_exactly_the_steps_that_depend_on_it(
    name, dataset, cache, call_counts, fast_settings, tmp_path
):
    if name == "precision" and not HAS_BFLOAT16:
        pytest.skip("this processor always computes in float32")
    change = SETTING_CHANGES[name]
    value = save_backbone(tmp_path / "other", seed=1) if name == "backbone" else change.value
    options = fast_settings | (change.base_options or {})
    options["references"] = sample_references(dataset.paths, dataset.labels, per_class=2)
    previous_scores = compute_scores(dataset, cache, **options)
    call_counts.clear()
    options[name] = value
    scores = compute_scores(dataset, cache, **options)
    assert set(call_counts) == change.repeated_steps
    assert_array_equal(scores, compute_scores(dataset, NO_CACHE, **options))
    assert (scores != previous_scores).any()


@pytest.mark.parametrize("change", [{"whitening": 0}, {"coder": "vlad"}, {"coder": "moments"}])
def test_cache_follows_settings_that_only_some_dictionaries_depend_on(dataset, cache, change):
    scores = compute_scores(dataset, cache, "fisher", flips="off")
    assert_cache_is_not_stale(dataset, cache, scores, method="fisher", flips="off", **change)


def test_cache_follows_backbone_weights_in_same_directory(dataset, cache, tmp_path):
    options = {"method": "deep", "backbone": save_backbone(tmp_path / "net"), "backbone_side": 56}
    scores = compute_scores(dataset, cache, **options)
    save_backbone(tmp_path / "net", seed=1)
    assert_cache_is_not_stale(dataset, cache, scores, **options)


def test_cache_follows_seed_and_labels(dataset, cache):
    scores = compute_scores(dataset, cache, "reference")
    assert_cache_is_not_stale(dataset, cache, scores, method="reference", seed=1)
    relabeled = dataset._replace(labels=dataset.labels[::-1])
    assert_cache_is_not_stale(relabeled, cache, scores, method="reference")


def test_cache_follows_content_of_file_with_same_name_size_and_mtime(dataset, cache):
    path = dataset.paths[0]
    file_size = 10_000
    path.write_bytes(path.read_bytes().ljust(file_size))
    stat = path.stat()
    scores = compute_scores(dataset, cache)
    path.write_bytes(dataset.paths[-1].read_bytes().ljust(file_size))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert path.stat().st_size == stat.st_size
    assert_cache_is_not_stale(dataset, cache, scores)
    path.unlink()
    with pytest.raises(ImageError, match=path.name):
        compute_scores(dataset, cache)


def test_file_that_changes_during_extraction_is_not_cached(dataset, cache, monkeypatch):
    context = TrainingContext("hsmk", apply_overrides("hsmk", FAST_SETTINGS))
    extractor = fit_extractor(TrainingData(dataset.paths, None), IntensityRanges(), context)
    path = dataset.paths[0]
    content = path.read_bytes()
    load = ImageLoader.load

    def overwrite_and_load(*arguments):
        shutil.copy(dataset.paths[-1], path)
        return load(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(ImageLoader, "load", overwrite_and_load)
        extract_features(extractor, [path], 1, cache)
    assert path.read_bytes() != content
    path.write_bytes(content)
    expected = extract_features(extractor, [path], 1)
    np.testing.assert_equal(extract_features(extractor, [path], 1, cache), expected)


def test_moved_files_are_cache_hits(dataset, cache, call_counts, tmp_path):
    expected = compute_scores(dataset, cache)
    moved = load_dataset((tmp_path / "data").rename(tmp_path / "moved"))
    assert_array_equal(compute_scores(moved, cache), expected)
    assert call_counts == HSMK_CALL_COUNTS


def test_change_of_code_invalidates_all_entries(dataset, cache, call_counts, monkeypatch):
    compute_scores(dataset, cache)
    call_counts.clear()
    monkeypatch.setattr(cache_module, "_hash_code", lambda: b"other")
    compute_scores(dataset, cache)
    assert call_counts == HSMK_CALL_COUNTS


def test_code_hash_follows_libraries_and_source_that_computes_results(tmp_path, monkeypatch):
    monkeypatch.setattr(cache_module, "__file__", str(tmp_path / "features/cache.py"))

    def hash_code(path, source, version):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(source)
        monkeypatch.setattr(cache_module, "get_environment_versions", lambda: {"numpy": version})
        return cache_module._hash_code.__wrapped__()

    hashes = [
        hash_code("descriptors/sift.py", "a", version="1"),
        hash_code("descriptors/sift.py", "b", version="1"),
        hash_code("descriptors/sift.py", "b", version="2"),
    ]
    assert len(set(hashes)) == 3
    assert hash_code("cli/app.py", "a", version="2") == hashes[-1]


@pytest.mark.parametrize(
    "methods", [("spm", "hsmk"), ("hsmk", "spm"), ("hsmk-sc", "hsmk-sc-linear")]
)
def test_methods_share_dictionary_and_pool_each_resolution_once(
    dataset, cache, call_counts, methods
):
    scores = [compute_scores(dataset, cache, method) for method in methods]
    assert call_counts == HSMK_CALL_COUNTS
    assert_array_equal(scores, [compute_scores(dataset, NO_CACHE, method) for method in methods])


def test_task_can_mix_images_with_different_cached_resolutions(dataset, cache, monkeypatch):
    def create_extractor(method):
        context = TrainingContext(method, apply_overrides(method, FAST_SETTINGS))
        return fit_extractor(TrainingData(dataset.paths, None), IntensityRanges(), context)

    # Only a GPU has both several images in a task and several resolutions.
    monkeypatch.setattr("pyramatch.features.batching.get_task_size", lambda config: 3)
    extractor = create_extractor("hsmk")
    extract_features(create_extractor("spm"), dataset.paths[:4], 1, cache)
    extract_features(extractor, dataset.paths[:1], 1, cache)
    expected = extract_features(extractor, dataset.paths, 1)
    np.testing.assert_equal(extract_features(extractor, dataset.paths, 1, cache), expected)


def test_pickled_cache_is_empty(cache):
    assert pickle.loads(pickle.dumps(cache.with_image_cache())) == NO_CACHE


@pytest.mark.parametrize("size", ["many", "-1", "nan", "inf"])
def test_invalid_cache_size_is_rejected(monkeypatch, size):
    monkeypatch.setenv("PYRAMATCH_CACHE_GB", size)
    with pytest.raises(SettingError, match=f"PYRAMATCH_CACHE_GB must be .*, not '{size}'"):
        open_user_cache()


def test_user_without_home_directory_has_no_cache(monkeypatch):
    for name in ("PYRAMATCH_CACHE_DIR", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pytest.importorskip("pwd"), "getpwuid", lambda uid: {}[uid])
    assert open_user_cache() == NO_CACHE
