"""The validation of model files whose checksum is valid."""

import functools
import math
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pyramatch import ImageClassifier, ModelFileError, load
from pyramatch.config.settings import CONSTRAINTS, LEGACY_VALUES
from tests.persistence.model_files import (
    delete_array,
    delete_field,
    edit_model_file,
    map_array,
    read_model_file,
    set_fields,
)
from tests.saved.write import get_format_directory
from tests.synthetic_images import FAST_SETTINGS, make_labeled_stripes

IMAGES, LABELS = make_labeled_stripes(3, seed=2)
SUPPORT = "head.support_vectors.sift_r1_l2"
REFERENCE = "reference_transform"
FORMAT_1_SETTINGS = list(
    read_model_file(get_format_directory(1) / "kernel.pyramatch").header["settings"]
)


@functools.cache
def fit_classifier(method, **overrides):
    return ImageClassifier(method, **FAST_SETTINGS | overrides).fit(IMAGES, LABELS)


@pytest.fixture
def load_edited(tmp_path):
    def save_edit_and_load(classifier, edit_state):
        classifier.save(tmp_path / "model")
        edit_model_file(tmp_path / "model", edit_state)
        return load(tmp_path / "model")

    return save_edit_and_load


def expect_damage(cause):
    """Return a context that expects the error for a damaged file. In `cause`, … is any text."""
    pattern = ".*".join(map(re.escape, cause.split("…")))
    return pytest.raises(ModelFileError, match=f"is damaged: .*{pattern}")


def parametrize_edits(*cases):
    """Parametrize a test by pairs of an edit of a `State` and the expected cause of the error."""
    return pytest.mark.parametrize(("edit", "cause"), cases, ids=[cause[:60] for _, cause in cases])


def set_theta(theta):
    weights = {"theta": theta, "variance_shares": [1, 0, 0]}
    return set_fields({"settings.kernel_weights": "learned", "extractor.kernel_weights": weights})


def move_bit_past_last_row(bitmap):
    column = np.flatnonzero(bitmap[0])[0]
    bitmap[0, column] = bitmap[0, column] & (bitmap[0, column] - 1) | 1 << len(IMAGES)
    return bitmap


def test_every_setting_after_format_1_has_a_legacy_value():
    assert set(CONSTRAINTS) - set(FORMAT_1_SETTINGS) == set(LEGACY_VALUES)


@pytest.mark.parametrize("method", ["hsmk", "auto"])
def test_missing_head_setting_takes_its_legacy_value(method, load_edited):
    classifier = fit_classifier(method)
    loaded = load_edited(classifier, delete_field("settings.head"))
    assert loaded.settings_["head"] == "auto"
    assert_array_equal(loaded.decision_function(IMAGES), classifier.decision_function(IMAGES))


def test_missing_format_1_setting_is_damage(load_edited):
    for name in FORMAT_1_SETTINGS:
        with expect_damage(f"it lacks 'settings.{name}'"):
            load_edited(fit_classifier("hsmk"), delete_field(f"settings.{name}"))


@pytest.mark.parametrize(
    ("fields", "description"),
    [
        ({"format_version": 3}, "is in format 3, from a newer pyramatch"),
        ({"method": "novel"}, "has the method 'novel'"),
        ({"settings.novel": 1}, "has the setting 'novel'"),
        ({"settings.channels": "sift,novel"}, "has the channels value 'novel'"),
        ({"settings.coder": "novel"}, "has the coder value 'novel'"),
        ({"settings.dictionary": "novel"}, "has the dictionary value 'novel'"),
        ({"settings.kernel": "novel"}, "has the kernel value 'novel'"),
        ({"head.type": "novel"}, "has the head 'novel'"),
        ({"head.type": "novel", "settings.head": "novel"}, "has the head 'novel'"),
    ],
)
def test_unknown_name_asks_for_an_upgrade(fields, description, load_edited):
    with pytest.raises(ModelFileError, match=f"{description}.*; upgrade pyramatch to open it$"):
        load_edited(fit_classifier("hsmk"), set_fields(fields))


def test_settings_that_training_rejects_still_load(load_edited):
    edit = set_fields({"settings.C": 1e300, "settings.alpha": 1e-300})
    assert_array_equal(load_edited(fit_classifier("hsmk"), edit).predict(IMAGES), LABELS)


@parametrize_edits(
    (set_fields({"format_version": 0}), "format_version is 0; expected 1 to 2"),
    (set_fields({"format_version": "2"}), "format_version is '2'; expected 1 to 2"),
    (set_fields({"method": 7}), "method is 7; expected a name"),
    (set_fields({"settings": []}), "settings is []; expected an object"),
    (set_fields({"settings.step": 0}), "step must be an integer from 1 to 1000, not 0"),
    (set_fields({"settings.max_side": 10**6}), "max_side must be … to 20000, not 1000000"),
    (
        set_fields({"settings.levels": 6, "settings.dictionary_size": 99_000}),
        "405,405,000 features, and the limit is 50,000,000",
    ),
    (
        set_fields({"settings.coder": "omp", "settings.dictionary_size": 30_000}),
        "at most 20000, not 30000",
    ),
    (delete_field("classes"), "it lacks 'classes'"),
    (
        set_fields({"classes": ["a", "a", "b"]}),
        "classes is ['a', 'a', 'b']; expected two or more distinct labels",
    ),
    (set_fields({"classes": list(range(10_001))}), "10001 classes; the limit is 10000"),
    (set_fields({"training.seed": math.inf}), "training.seed is inf; expected an integer"),
    (set_fields({"training.image_count": 0}), "image_count is 0; expected a positive integer"),
    (
        map_array("training.class_counts", np.zeros_like),
        "training.class_counts has values from 0 to 0; expected 1 to 9",
    ),
    (
        map_array("training.content_hashes", np.float64),
        "content_hashes is float64 of shape (9,); expected uint64 of shape (any,)",
    ),
)
def test_invalid_settings_or_training_record(edit, cause, load_edited):
    with expect_damage(cause):
        load_edited(fit_classifier("hsmk"), edit)


def test_code_length_above_the_dimension(load_edited):
    classifier = fit_classifier("spm", coder="omp", components=8, n_nonzero=8)
    with expect_damage("n_nonzero is 9, but the channel sift has only 8 dimensions"):
        load_edited(classifier, set_fields({"settings.n_nonzero": 9}))


@parametrize_edits(
    (
        set_fields({"extractor.channels": []}),
        "channels is []; expected a non-empty subset of ['sift']",
    ),
    (
        set_fields({"extractor.channels": ["sift", "color"]}),
        "channels is ['sift', 'color']; expected a non-empty subset of ['sift']",
    ),
    (
        set_fields({"settings.dictionary_size": 25}),
        "sift.dictionary is float32 of shape (24, 128); expected float32 of shape (25, 128)",
    ),
    (
        map_array("extractor.sift.dictionary", lambda codewords: codewords[:, :64]),
        "sift.dictionary is float32 of shape (24, 64); expected float32 of shape (24, 128)",
    ),
    (
        map_array("extractor.sift.dictionary", lambda codewords: np.full_like(codewords, 1e14)),
        "sift.dictionary has values from 1e+14 to 1e+14; expected -1e+09 to 1e+09",
    ),
    (
        set_fields({"extractor.intensity_ranges.uint16": [5, 5]}),
        "intensity_ranges.uint16 is [5, 5]; expected null or two increasing numbers",
    ),
    (
        set_fields({"extractor.intensity_ranges.other": [0, math.inf]}),
        "intensity_ranges.other is [0, inf]; expected null or two increasing numbers",
    ),
    (
        set_fields({"extractor.kernel_weights": {}}),
        "kernel_weights is {}; expected null for uniform weights",
    ),
    (
        set_fields({"settings.kernel_weights": "learned"}),
        "extractor.kernel_weights is None; expected an object",
    ),
    (set_theta([0.5, 0.5]), "theta is [0.5, 0.5]; expected 3 non-negative numbers that sum to 1"),
    (set_theta([2, -1, 0]), "theta is [2, -1, 0]; expected 3 non-negative"),
    (set_theta([1, 0, math.nan]), "theta is [1, 0, nan]; expected 3 non-negative"),
)
def test_invalid_extractor(edit, cause, load_edited):
    with expect_damage(cause):
        load_edited(fit_classifier("hsmk"), edit)


@parametrize_edits(
    (
        map_array("extractor.sift.variances", np.zeros_like),
        "sift.variances has values from 0 to 0; expected 1e-30 to 1e+15",
    ),
    (
        map_array("extractor.pixels.priors", np.negative),
        "pixels.priors has values from -0.…; expected 1e-30 to 1",
    ),
    (
        map_array("extractor.sift.mirror_signs", lambda signs: 2 * signs),
        "sift.mirror_signs has values from -2 to 2; expected -1 to 1",
    ),
    (
        map_array("extractor.coarse.pca_axes", lambda axes: axes[1:]),
        "coarse.pca_axes is float32 of shape (61, 128); expected float32 of shape (62, 128)",
    ),
    (
        set_fields({"settings.position": 0}),
        "sift.mirror_signs is float32 of shape (64,); expected float32 of shape (62,)",
    ),
    (
        set_fields({"extractor.channels": ["coarse", "sift"]}),
        "channels is ['coarse', 'sift']; expected a non-empty subset of ['sift', …], in that order",
    ),
    (
        set_fields({"extractor.channels": ["sift"]}),
        "theta is […]; expected 6 non-negative numbers",
    ),
    (
        map_array("head.quantized_weights.sift_r0_l1_odd", np.float32),
        "sift_r0_l1_odd is float32 of shape (3, 6144); expected int8 of shape (3, 6144)",
    ),
    (
        map_array("head.quantization_scales.sift_r0_l1_odd", lambda scales: scales[:, :1]),
        "sift_r0_l1_odd is float64 of shape (3, 1); expected float64 of shape (3, 4)",
    ),
    (
        set_fields({"head.type": "kernel_svm"}),
        "head.type is 'kernel_svm'; expected one of ['quantized_linear', 'linear']",
    ),
)
def test_invalid_mixture_or_quantized_head(edit, cause, load_edited):
    with expect_damage(cause):
        load_edited(fit_classifier("auto"), edit)


@parametrize_edits(
    (delete_field("extractor.backbone"), "it lacks 'extractor.backbone'"),
    (set_fields({"extractor.backbone.source": 1}), "backbone.source is 1; expected a string"),
    (set_fields({"extractor.backbone.commit": 1}), "commit is 1; expected a string or null"),
    (set_fields({"extractor.backbone.digest": None}), "digest is None; expected a string"),
    (set_fields({"extractor.backbone.token_width": 0}), "token_width is 0; expected a positive"),
    (
        set_fields({"extractor.backbone.token_width": 33}),
        "is int8 of shape (3, 32); expected int8 of shape (3, 33)",
    ),
)
def test_invalid_backbone(edit, cause, fast_settings, load_edited):
    with expect_damage(cause):
        load_edited(fit_classifier("deep", **fast_settings), edit)


@parametrize_edits(
    (set_fields({"head.type": None}), "head.type is None; expected a name"),
    (set_fields({"head.type": "linear"}), "head.type is 'linear'; expected one of ['kernel_svm']"),
    (
        set_fields({"settings.exact_limit": 0}),
        "head.type is 'kernel_svm'; expected one of ['quantized_linear']",
    ),
    (
        set_fields({"settings.head": "linear"}),
        "settings.head is 'linear'; expected 'auto' or 'kernel_svm'",
    ),
    (set_fields({"settings.kernel": "linear"}), "head.type is 'kernel_svm'; expected 'linear'"),
    (set_fields({"head.logit_scale": 0}), "logit_scale is 0; expected a positive number below"),
    (set_fields({"head.logit_scale": math.nan}), "logit_scale is nan; expected a positive number"),
    (set_fields({"head.logit_scale": 1e308}), "logit_scale is 1e+308; expected … below 1e+15"),
    (set_fields({"head.penalty": -1}), "head.penalty is -1; expected a positive number or null"),
    (set_fields({"head.penalty": math.inf}), "head.penalty is inf; expected a positive number"),
    (set_fields({"head.is_multilabel": 0}), "head.is_multilabel is 0; expected true or false"),
    (
        set_fields({"classes": ["a", "b"]}),
        "head.bias is float64 of shape (3,); expected float64 of shape (2,)",
    ),
    (
        map_array("head.weights", lambda weights: weights * np.nan),
        "head.weights has values from nan to nan; expected -1e+28 to 1e+28",
    ),
    (delete_array(f"{SUPPORT}.bitmap"), f"it lacks '{SUPPORT}.bitmap'"),
    (
        map_array(f"{SUPPORT}.bitmap", lambda bitmap: bitmap[:, 1:]),
        "bitmap is uint64 of shape (1, 383); expected uint64 of shape (1, 384)",
    ),
    (
        map_array(f"{SUPPORT}.scales", lambda scales: scales[1:]),
        "scales is float64 of shape (8, 16); expected float64 of shape (9, 16)",
    ),
    (
        map_array(f"{SUPPORT}.values", lambda values: values[1:]),
        f"{SUPPORT}.bitmap has … set bits; expected …, one for each value",
    ),
    (
        map_array(f"{SUPPORT}.values", lambda values: -np.float32(values)),
        "values has values from -… to -1; expected 0 to 1e+15",
    ),
)
def test_invalid_kernel_svm_head(edit, cause, load_edited):
    with expect_damage(cause):
        load_edited(fit_classifier("hsmk"), edit)


@parametrize_edits(
    (delete_field(REFERENCE), f"it lacks '{REFERENCE}'"),
    (set_fields({f"{REFERENCE}.dof": 0}), "dof is 0; expected a number from 1 to 1e+09"),
    (set_fields({f"{REFERENCE}.dof": 1e308}), "dof is 1e+308; expected a number from 1 to 1e+09"),
    (
        set_fields({f"{REFERENCE}.distance_unit": 1e-30}),
        "distance_unit is 1e-30; expected a number from 0.001",
    ),
    (
        set_fields({f"{REFERENCE}.uses_training_images": None}),
        "uses_training_images is None; expected true or false",
    ),
    (
        set_fields({f"{REFERENCE}.classes": ["a", "b"]}),
        "weights is float32 of shape (3, 9); expected float32 of shape (2, any)",
    ),
    (set_fields({"settings.reference_descriptor": "fitted"}), "type is 'mean'; expected 'fitted'"),
    (
        set_fields({"settings.reference_descriptor": "fitted", f"{REFERENCE}.type": "fitted"}),
        f"it lacks '{REFERENCE}.bias'",
    ),
    (
        map_array(f"{REFERENCE}.features.values", lambda values: values[1:]),
        "features.bitmap has … set bits; expected …, one for each value",
    ),
    (
        map_array(f"{REFERENCE}.features.values", np.negative),
        "features.values has values from -…; expected 0 to 2",
    ),
    (
        map_array(f"{REFERENCE}.features.bitmap", move_bit_past_last_row),
        "features.bitmap has … set bits; expected …, all within 9 rows",
    ),
    (
        map_array(f"{REFERENCE}.weights", lambda weights: weights[:, :0]),
        "weights has no column; expected one or more",
    ),
    (
        map_array(f"{REFERENCE}.weights", np.zeros_like),
        "weights is all 0; expected the weights of a mean",
    ),
    (
        map_array(f"{REFERENCE}.weights", np.negative),
        f"row 0 of {REFERENCE}.weights sums to -1; expected equal weights that sum to 1",
    ),
    (
        map_array(f"{REFERENCE}.weights", lambda weights: weights * 1e-30),
        "weights sums to 1e-30; expected equal weights that sum to 1",
    ),
    (
        map_array(f"{REFERENCE}.self_kernels", lambda values: values + 1e14),
        f"self_kernels sums to 9e+14; expected … from {REFERENCE}.features.values",
    ),
    (map_array(f"{REFERENCE}.self_kernels", np.zeros_like), "self_kernels sums to 0; expected"),
    (
        map_array(f"{REFERENCE}.perceptual_hashes", lambda hashes: hashes[1:]),
        "hashes is float16 of shape (8, 576); expected float16 of shape (9, 576)",
    ),
    (
        map_array("head.weights", np.float16),
        "head.weights is float16 of shape (3, 3); expected float64 of shape (3, 3)",
    ),
    (
        map_array("head.weights", np.float32),
        "head.weights is float32 of shape (3, 3); expected float64 of shape (3, 3)",
    ),
)
def test_invalid_reference_transform_or_linear_head(edit, cause, load_edited):
    with expect_damage(cause):
        load_edited(fit_classifier("reference", dictionary_size=25), edit)
