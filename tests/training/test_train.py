"""Training with many classes, and with stages that are defined outside the package."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist

from pyramatch import ImageClassifier, ModelFileError, UnusedSettingWarning, load
from pyramatch.coding.base import Coder, make_fixed_length_codes
from pyramatch.config.overrides import apply_overrides, resolve_settings
from pyramatch.datasets.targets import Labels
from pyramatch.descriptors.base import DescriptorGrid
from pyramatch.descriptors.registry import DESCRIPTORS
from pyramatch.descriptors.spec import MultiScaleSpec
from pyramatch.dictionaries.registry import DICTIONARIES, DictionarySpec
from pyramatch.persistence.model_file import save_model
from pyramatch.pooling.registry import CODERS
from pyramatch.pooling.spec import SparseCoderSpec
from pyramatch.solvers.calibration import MAX_MATRIX_CLASS_COUNT
from pyramatch.training.context import TrainingContext, TrainingData
from pyramatch.training.train import train
from tests.synthetic_images import FAST_SETTINGS, make_labeled_stripes

IMAGES, LABELS = make_labeled_stripes(5)
TEST_IMAGES, TEST_LABELS = make_labeled_stripes(5, seed=1)


@pytest.mark.parametrize("exact_limit", [0, 8000])
def test_model_of_many_classes_trains_saves_and_predicts(exact_limit, tmp_path):
    class_count = MAX_MATRIX_CLASS_COUNT + 1
    rng = np.random.default_rng(0)
    labels = np.arange(class_count).repeat(2)
    textures = rng.integers(10, 240, (class_count, 16, 16))[labels]
    images = (textures + rng.integers(-5, 6, textures.shape)).astype(np.uint8)
    overrides = {"coder": "moments", "kernel": "linear", "levels": 1, "resolutions": 1}
    settings = apply_overrides("hsmk", overrides | {"min_side": 0, "exact_limit": exact_limit})
    # The subsample then has one image of each class, as it does with thousands of classes.
    context = TrainingContext("hsmk", settings, subsample_size=10)
    data = TrainingData(list(images), Labels.from_values(labels))
    save_model(train(data, context, strict=True, cross_validate=False).model, tmp_path / "model")
    classifier = load(tmp_path / "model")
    assert classifier.score(textures[:100].astype(np.uint8), labels[:100]) > 0.9
    assert classifier.C_ == 10
    assert len(pickle.dumps(classifier)) < class_count**2


class CenteredPatchGrid(DescriptorGrid):
    def __init__(self, image, step, side):
        super().__init__(image.shape, step, side)
        windows = np.lib.stride_tricks.sliding_window_view(image, (side, side))
        self._patches = windows[::step, ::step].reshape(-1, side**2)

    def compute_descriptors(self, patch_indices, out):
        patches = self._patches[patch_indices]
        out[:] = patches - patches.mean(axis=1, keepdims=True)


@dataclass(frozen=True)
class CenteredPatchSpec(MultiScaleSpec):
    bin_size: int

    @property
    def patch_side(self):
        return self.bin_size

    @property
    def dimension(self):
        return self.bin_size**2

    def create_grid(self, view, factor, step):
        return CenteredPatchGrid(view.get_grayscale(factor), step, self.bin_size)


class UniformCoder(Coder):
    def __init__(self, atoms, k):
        super().__init__(atoms)
        self._k = k

    def encode_block(self, samples):
        nearest = cdist(samples, self.atoms).argsort(axis=1)[:, : self._k]
        return make_fixed_length_codes(np.full(nearest.shape, 1 / self._k, np.float32), nearest)


@dataclass(frozen=True)
class UniformCoderSpec(SparseCoderSpec):
    k: int

    def create_coder(self, atoms, points):
        return UniformCoder(atoms, self.k)


class RandomPointSpec(DictionarySpec):
    def learn(self, data):
        rng = np.random.default_rng(data.seed)
        return {"dictionary": rng.choice(data.points, self.dictionary_size, replace=False)}


@pytest.mark.parametrize(
    ("registry", "setting", "spec_type", "varied_setting"),
    [
        pytest.param(DESCRIPTORS, "channels", CenteredPatchSpec, "bin_size", id="descriptor"),
        pytest.param(CODERS, "coder", UniformCoderSpec, "k", id="coder"),
        pytest.param(DICTIONARIES, "dictionary", RandomPointSpec, "dictionary_size", id="learner"),
    ],
)
def test_registered_stage_trains_saves_and_loads(
    registry, setting, spec_type, varied_setting, tmp_path, monkeypatch
):
    monkeypatch.setitem(registry, "custom", spec_type)
    overrides = FAST_SETTINGS | {setting: "custom"}
    classifier = ImageClassifier("spm", **overrides).fit(IMAGES, LABELS)
    assert classifier.score(TEST_IMAGES, TEST_LABELS) == 1
    scores = classifier.decision_function(TEST_IMAGES)

    # A field of the spec receives the setting of the same name.
    varied = ImageClassifier("spm", **overrides | {varied_setting: 6}).fit(IMAGES, LABELS)
    assert not np.allclose(varied.decision_function(TEST_IMAGES), scores)

    classifier.save(tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").decision_function(TEST_IMAGES), scores)
    monkeypatch.delitem(registry, "custom")
    with pytest.raises(ModelFileError, match=f"the {setting} value 'custom'"):
        load(tmp_path / "model")


def test_unused_setting_warning_lists_registered_stage(monkeypatch):
    monkeypatch.setitem(CODERS, "custom", UniformCoderSpec)
    with pytest.warns(UnusedSettingWarning, match=r"read only with coder=llc\|custom$"):
        resolve_settings("spm", {"k": 2})
