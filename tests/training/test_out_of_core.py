import logging
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pyramatch import ImageEncoder, load
from pyramatch.config.overrides import apply_overrides
from pyramatch.config.presets import METHODS
from pyramatch.datasets.folds import NO_FOLD
from pyramatch.datasets.targets import Labels
from pyramatch.datasets.validation import validate_labels
from pyramatch.features.batching import extract_features
from pyramatch.persistence.model_file import save_model
from pyramatch.training.context import TrainingContext, TrainingData
from pyramatch.training.out_of_core import _order_images
from pyramatch.training.shards import ShardStore
from pyramatch.training.train import train
from tests.synthetic_images import (
    FAST_OPTIONS,
    FAST_SETTINGS,
    make_labeled_stripes,
    make_mixed_stripes,
    make_slides,
)

IMAGES, LABELS = make_labeled_stripes(12)
TEST_IMAGES, TEST_LABELS = make_labeled_stripes(5, seed=1)
# With these sizes, a few images fill several shards and exceed the subsample.
SUBSAMPLE_SIZE = 15
SHARD_SIZE = 8


def create_context(method, *, subsample_size=SUBSAMPLE_SIZE, n_jobs=-1, **overrides):
    settings = apply_overrides(method, FAST_SETTINGS | {"exact_limit": 0} | overrides)
    return TrainingContext(
        method, settings, n_jobs=n_jobs, subsample_size=subsample_size, shard_size=SHARD_SIZE
    )


def train_model(context, images=IMAGES, labels=LABELS):
    data = TrainingData(images, validate_labels(labels, len(images), None))
    return train(data, context, strict=True, cross_validate=False).model


@pytest.mark.parametrize(
    ("method", "overrides"),
    [
        *((method, {}) for method in METHODS),
        ("hsmk", {"kernel": "chi2", "kernel_weights": "learned"}),
        ("hsmk", {"reference_descriptor": "fitted"}),
    ],
)
def test_every_method_trains_saves_and_loads(method, overrides, fast_settings, tmp_path):
    model = train_model(create_context(method, **fast_settings, **overrides))
    save_model(model, tmp_path / "model")
    classifier = load(tmp_path / "model")
    assert classifier.solver_ == "linear"
    assert classifier.score(TEST_IMAGES, TEST_LABELS) > (0.5 if method == "deep" else 0.9)
    expected = model.head.compute_probabilities(model.compute_scores(TEST_IMAGES, -1))
    assert_array_equal(classifier.predict_proba(TEST_IMAGES), expected)


def test_shards_hold_subsample_and_then_other_images(monkeypatch):
    row_counts = []
    append = ShardStore.append

    def record_and_append(store, blocks):
        row_counts.append(len(blocks[0].values))
        append(store, blocks)

    monkeypatch.setattr(ShardStore, "append", record_and_append)
    train_model(create_context("bof"))
    assert row_counts == [8, 7, 8, 8, 5]


def test_notice_is_logged(caplog):
    train_model(create_context("bof", exact_limit=35))
    [(logger_name, level, message)] = caplog.record_tuples
    assert logger_name == "pyramatch.progress"
    assert level == logging.WARNING
    assert message.startswith("36 images are more than exact_limit=35")


@pytest.mark.parametrize(("exact_limit", "solver"), [(24, "exact"), (23, "linear")])
def test_train_command_switches_solver_above_exact_limit(
    exact_limit, solver, run_cli, stripes_directory, tmp_path
):
    options = ["--method", "hsmk", *FAST_OPTIONS, "--set", f"exact_limit={exact_limit}"]
    status, stdout, stderr = run_cli("train", stripes_directory, "-o", tmp_path / "model", *options)
    assert status == 0
    assert "Cross-validated accuracy: 100.0%" in stdout
    assert ("24 images are more than exact_limit" in stderr) == (solver == "linear")
    _, stdout, _ = run_cli("info", tmp_path / "model", "--json")
    assert f'"solver": "{solver}"' in stdout


@pytest.mark.parametrize("method", ["hsmk", "llc", "fisher"])
def test_scores_approximate_those_of_exact_solver(method):
    def compute_scores(exact_limit):
        context = create_context(
            method, subsample_size=100, calibration="temperature", exact_limit=exact_limit
        )
        return train_model(context).compute_scores(TEST_IMAGES, -1)

    expected = compute_scores(exact_limit=100)
    assert np.abs(compute_scores(exact_limit=0) - expected).mean() < 0.15 * expected.std()


def test_n_jobs_does_not_change_model():
    serial, parallel = (train_model(create_context("fisher", n_jobs=n_jobs)) for n_jobs in (1, 2))
    assert_array_equal(
        serial.compute_scores(TEST_IMAGES, 1), parallel.compute_scores(TEST_IMAGES, 2)
    )


def test_multilabel_data_is_classified(tmp_path):
    save_model(train_model(create_context("hsmk"), *make_mixed_stripes(60)), tmp_path / "model")
    assert load(tmp_path / "model").score(*make_mixed_stripes(20, seed=1)) > 0.85


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        pytest.param(IMAGES[::12], ["a", "b", "c"], id="one image per class"),
        pytest.param([np.zeros((40, 40))] * 6, ["a", "b"] * 3, id="identical images"),
    ],
)
def test_degenerate_data_gives_valid_probabilities(images, labels):
    model = train_model(create_context("hsmk"), images, labels)
    assert_allclose(
        model.head.compute_probabilities(model.compute_scores(images, 1)).sum(axis=1), 1
    )


@pytest.mark.parametrize(
    ("method", "subsample_size"),
    # The subsample provides the references, and a model can only memorize slides that are in it.
    [("hsmk", SUBSAMPLE_SIZE), ("fisher", SUBSAMPLE_SIZE), ("reference", 300)],
)
def test_estimate_does_not_leak_between_images_of_group(method, subsample_size):
    images, values, groups = make_slides(60, 5)
    labels = Labels.from_values(values)
    context = create_context(method, subsample_size=subsample_size)

    def estimate_accuracy(groups):
        data = TrainingData(images, labels._replace(groups=groups))
        out_of_fold = train(data, context, strict=True, cross_validate=True).out_of_fold
        return (out_of_fold.scores.argmax(axis=1) == labels.targets[out_of_fold.indices]).mean()

    # The labels are unrelated to the textures, so only leakage can beat chance.
    assert estimate_accuracy(None) > 0.9
    assert estimate_accuracy(groups) < 0.8


@pytest.mark.parametrize("method", ["hsmk", "reference"])
def test_no_scored_image_shares_group_with_subsample(method):
    labels = Labels(np.arange(4), np.arange(400) % 4, np.arange(400) % 100)
    order = _order_images(labels, create_context(method), np.random.default_rng(0))
    assert_array_equal(np.sort(order.indices), np.arange(400))
    assert order.subsample_size == SUBSAMPLE_SIZE
    # Fold 0 gives the estimate. References would also leak into the other folds' calibration.
    folds = order.fold_assignments
    scored = order.indices[folds != NO_FOLD if method == "reference" else folds == 0]
    assert len(scored) >= 80
    assert set(labels.groups[scored]).isdisjoint(labels.groups[order.indices[:SUBSAMPLE_SIZE]])


@pytest.mark.parametrize(("image_count", "fold_sizes"), [(9000, [1800] * 5), (30_000, [5000] * 2)])
def test_fold_count_decreases_for_many_images(image_count, fold_sizes):
    labels = Labels(np.arange(4), np.arange(image_count) % 4)
    folds = _order_images(labels, create_context("hsmk"), np.random.default_rng(0)).fold_assignments
    assert np.bincount(folds[folds != NO_FOLD]).tolist() == fold_sizes


def test_features_of_all_images_are_never_in_memory_together():
    context = create_context("hsmk", n_jobs=1, dictionary_size=400, step=8, C=1)

    def measure_peak_bytes(per_class):
        images, labels = make_labeled_stripes(per_class)
        tracemalloc.start()
        train_model(context, images, labels)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak_bytes

    measure_peak_bytes(10)  # Compilation allocates memory too.
    # 270 more images, each with 63 cells of 400 uint16 counts.
    feature_bytes = 270 * 63 * 400 * 2
    assert measure_peak_bytes(100) - measure_peak_bytes(10) < 0.2 * feature_bytes


def test_encoder_fits_kernel_weights_to_subsample(monkeypatch):
    image_counts = []

    def record_and_extract(extractor, images, *args):
        image_counts.append(len(images))
        return extract_features(extractor, images, *args)

    monkeypatch.setattr("pyramatch.training.fit_pipeline.extract_features", record_and_extract)
    images = np.random.default_rng(0).integers(0, 256, (2010, 16, 16), np.uint8)
    encoder = ImageEncoder(exact_limit=0, **FAST_SETTINGS)
    assert len(encoder.fit_transform(images, np.arange(2010) % 2)) == 2010
    assert image_counts == [2000]
