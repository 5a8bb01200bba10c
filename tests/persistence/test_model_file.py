import pickle

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal

from pyramatch import ImageClassifier, ModelFileError, load
from pyramatch.config.presets import METHODS
from tests.persistence.model_files import read_model_file
from tests.synthetic_images import FAST_SETTINGS, make_labeled_stripes

IMAGES, LABELS = make_labeled_stripes(3, seed=2)


@pytest.mark.parametrize("classes", [["007", "=é", "NA"], [5, -1, 30], [True, False, True]])
def test_round_trip_preserves_labels_parameters_and_bytes(classes, tmp_path):
    parameters = {**FAST_SETTINGS, "max_side": 50, "kernel": "chi2", "C": 3, "random_state": 4}
    original = ImageClassifier("spm", **parameters).fit(IMAGES, np.repeat(classes, 3))
    original.save(tmp_path / "model")
    loaded = load(str(tmp_path / "model"))
    assert loaded.get_params() == original.get_params()
    assert loaded.classes_.dtype == original.classes_.dtype
    assert_array_equal(loaded.predict(IMAGES), original.predict(IMAGES))
    assert_array_equal(loaded.predict_proba(IMAGES), original.predict_proba(IMAGES))
    loaded.save(tmp_path / "resaved")
    assert (tmp_path / "resaved").read_bytes() == (tmp_path / "model").read_bytes()


@pytest.mark.parametrize("weighting", ["learned", "validated"])
@pytest.mark.parametrize("method", METHODS)
def test_round_trip_preserves_kernel_weights_and_scores(method, weighting, fast_settings, tmp_path):
    original = ImageClassifier(method, kernel_weights=weighting, **fast_settings)
    original.fit(IMAGES, LABELS).save(tmp_path / "model")
    expected = original.decision_function(IMAGES)
    for restored in (load(tmp_path / "model"), pickle.loads(pickle.dumps(original))):
        assert restored.kernel_weights_ == original.kernel_weights_
        assert_array_equal(restored.decision_function(IMAGES), expected)


@pytest.mark.parametrize("method", ["hsmk", "hsmk-sc-linear", "scspm", "llc"])
def test_linear_model_stores_one_weight_vector_per_class(method, tmp_path):
    classifier = ImageClassifier(method, kernel="linear", **FAST_SETTINGS).fit(IMAGES, LABELS)
    classifier.save(tmp_path / "model")
    arrays = read_model_file(tmp_path / "model").arrays
    assert set(arrays) == {
        "extractor.sift.dictionary",
        "head.weights",
        "head.bias",
        "training.class_counts",
        "training.content_hashes",
    }
    assert arrays["head.weights"].shape == (3, classifier.settings_["resolutions"] * 21 * 24)


def test_truncated_file_is_rejected(model_path, tmp_path):
    content = model_path.read_bytes()
    for length in [*range(64, len(content), 997), len(content) - 1]:
        (tmp_path / "truncated").write_bytes(content[:length])
        with pytest.raises(ModelFileError, match="is truncated"):
            load(tmp_path / "truncated")


def test_flipped_bit_is_rejected(model_path, tmp_path):
    content = model_path.read_bytes()
    for offset in [*range(0, 1500, 7), *range(1500, len(content), 1009)]:
        damaged = bytearray(content)
        damaged[offset] ^= 1
        (tmp_path / "damaged").write_bytes(damaged)
        with pytest.raises(ModelFileError):
            load(tmp_path / "damaged")


@pytest.mark.parametrize("name", [b"max_side", b"sift", b"upright"])
def test_changed_name_with_stale_checksum_is_damage(name, model_path, tmp_path):
    """Even if the result is an unknown setting or channel, an upgrade would not help."""
    (tmp_path / "model").write_bytes(model_path.read_bytes().replace(name, name.upper(), 1))
    with pytest.raises(ModelFileError, match=r"damaged: its checksum is \w{8}; expected \w{8}$"):
        load(tmp_path / "model")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (pickle.dumps({"a": 1}), "not a pyramatch model"),
        (safetensors.numpy.save({"weights": np.ones(3)}), "not a pyramatch model"),
    ],
    ids=["empty", "pickle", "safetensors"],
)
def test_file_of_another_format_is_rejected(content, message, tmp_path):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(ModelFileError, match=message):
        load(tmp_path / "file")
