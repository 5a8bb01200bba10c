"""The migration from format 1, tested against an independent conversion back to format 1."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pyramatch import ImageClassifier, ModelFileError, load, sample_references
from pyramatch.storage.state import State
from tests.persistence.model_files import (
    delete_array,
    delete_field,
    read_model_file,
    set_fields,
    write_model_file,
)
from tests.saved.write import IMAGE_PATHS, get_format_directory
from tests.synthetic_images import FAST_SETTINGS, make_labeled_stripes, make_mixed_stripes

IMAGES, LABELS = make_labeled_stripes(3)
#: The path of each header field in format 1, by its path in format 2.
V1_FIELD_PATHS = {
    "written_by": "written_by",
    "method": "method",
    "settings": "settings",
    "classes": "classes",
    "training.seed": "seed",
    "training.image_count": "training_images",
    "extractor.channels": "channels",
    "extractor.intensity_ranges.uint16": "intensities.words",
    "extractor.intensity_ranges.other": "intensities.other",
    "extractor.kernel_weights": "learned_weights",
    "extractor.kernel_weights.theta": "learned_weights.theta",
    "extractor.kernel_weights.variance_shares": "learned_weights.shares",
    "extractor.backbone.source": "backbone.source",
    "extractor.backbone.commit": "backbone.commit",
    "extractor.backbone.digest": "backbone.digest",
    "extractor.backbone.token_width": "backbone.width",
    "reference_transform.classes": "references.classes",
    "reference_transform.uses_training_images": "references.are_training_images",
    "reference_transform.dof": "references.dof",
    "reference_transform.distance_unit": "references.unit",
    "head.logit_scale": "slope",
    "head.is_multilabel": "multilabel",
    "head.penalty": "C",
}
#: Format 1 has no type tags, and omits a stage that format 2 writes as null.
V2_ONLY_FIELDS = {
    "format_version",
    "head.type",
    "reference_transform.type",
    "reference_transform",
    "extractor.backbone",
}
#: The dotted components of an array's name that differ in format 1. None omits the component.
V1_NAME_COMPONENTS = {
    "training": None,
    "content_hashes": "digests",
    "extractor": None,
    "pca_mean": "mean",
    "pca_axes": "axes",
    "mirror_signs": "signs",
    "reference_transform": "references",
    "features": None,
    "self_kernels": "own",
    "perceptual_hashes": "fingerprints",
    "head": None,
    "quantized_weights": "weights",
    "quantization_scales": "units",
    "support_vectors": "support",
    "bitmap": "bits",
    "scales": "outer",
}


def iterate_fields(header, prefix=""):
    """Yield the dotted path and the value of each field of `header`. The settings are one field."""
    for key, value in header.items():
        if isinstance(value, dict) and key != "settings":
            yield from iterate_fields(value, f"{prefix}{key}.")
        else:
            yield prefix + key, copy.copy(value)


def convert_to_v1(state):
    """Return the format 2 `state` in format 1. A field that is not listed raises `KeyError`."""
    header = {"format_version": 1}
    for field_path, value in iterate_fields(state.header):
        if field_path not in V2_ONLY_FIELDS:
            section_name, _, key = V1_FIELD_PATHS[field_path].rpartition(".")
            section = header.setdefault(section_name, {}) if section_name else header
            section[key] = value
    del header["settings"]["head"]
    arrays = {}
    for name, array in state.arrays.items():
        components = [V1_NAME_COMPONENTS.get(component, component) for component in name.split(".")]
        arrays[".".join(filter(None, components))] = array
    return State(header, arrays)


@pytest.fixture
def migrate_classifier(tmp_path):
    def save_as_v1_and_load(classifier):
        """Return `classifier` from a format 1 file, after checking that nothing was lost."""
        classifier.save(tmp_path / "original")
        write_model_file(tmp_path / "v1", convert_to_v1(read_model_file(tmp_path / "original")))
        migrated = load(tmp_path / "v1")
        migrated.save(tmp_path / "migrated")
        assert (tmp_path / "migrated").read_bytes() == (tmp_path / "original").read_bytes()
        return migrated

    return save_as_v1_and_load


@pytest.mark.parametrize(
    ("name", "head_type"),
    [
        ("kernel", "kernel_svm"),
        ("linear", "linear"),
        ("reference", "linear"),
        ("fisher", "quantized_linear"),
        ("mapped", "quantized_linear"),
    ],
)
def test_format_1_fixture_is_saved_as_format_2_without_loss(name, head_type, tmp_path):
    path = get_format_directory(1) / f"{name}.pyramatch"
    migrated = load(path)
    migrated.save(tmp_path / "model")
    assert_array_equal(
        load(tmp_path / "model").decision_function(IMAGE_PATHS),
        migrated.decision_function(IMAGE_PATHS),
    )
    saved = read_model_file(tmp_path / "model")
    assert saved.header["format_version"] == 2
    assert saved.header["head"]["type"] == head_type
    assert saved.header["settings"]["head"] == "auto"

    expected = read_model_file(path)
    actual = convert_to_v1(saved)
    assert actual.header == expected.header | {"written_by": saved.header["written_by"]}
    assert set(actual.arrays) == set(expected.arrays)
    for array_name, array in expected.arrays.items():
        assert_array_equal(actual.arrays[array_name], array, strict=True)


def test_backbone_is_migrated(fast_settings, migrate_classifier):
    classifier = ImageClassifier("deep", **fast_settings).fit(IMAGES, LABELS)
    scores = migrate_classifier(classifier).decision_function(IMAGES)
    assert_array_equal(scores, classifier.decision_function(IMAGES))


@pytest.mark.parametrize(("dtype", "field"), [(np.uint16, "uint16"), (np.float32, "other")])
def test_intensity_range_is_migrated(dtype, field, migrate_classifier):
    images = [13 * image.astype(dtype) + 100 for image in IMAGES]
    classifier = ImageClassifier("bof", **FAST_SETTINGS).fit(images, LABELS)
    migrated = migrate_classifier(classifier)
    assert getattr(migrated._model.extractor.intensity_ranges, field) is not None
    assert_array_equal(migrated.decision_function(images), classifier.decision_function(images))


def test_multilabel_model_is_migrated(migrate_classifier):
    images, label_sets = make_mixed_stripes(16)
    classifier = ImageClassifier("bof", **FAST_SETTINGS).fit(images, label_sets)
    probabilities = migrate_classifier(classifier).predict_proba(images)
    assert_array_equal(probabilities, classifier.predict_proba(images))


@pytest.mark.parametrize("descriptor", ["mean", "fitted"])
@pytest.mark.parametrize("has_reference_set", [False, True])
def test_reference_transform_is_migrated(descriptor, has_reference_set, migrate_classifier):
    references = None
    if has_reference_set:
        references = sample_references(*make_labeled_stripes(2, seed=1), per_class=2)
    classifier = ImageClassifier(
        "llc", reference_descriptor=descriptor, references=references, **FAST_SETTINGS
    ).fit(IMAGES, LABELS)
    scores = migrate_classifier(classifier).decision_function(IMAGES)
    assert_array_equal(scores, classifier.decision_function(IMAGES))


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (delete_field("slope"), "it lacks 'slope'"),
        (delete_field("settings.step"), "it lacks 'settings.step'"),
        (delete_array("digests"), "it lacks 'training.content_hashes'"),
        (set_fields({"slope": -1}), "header field head.logit_scale is -1; expected a positive"),
        (set_fields({"learned_weights": 1}), ""),
        (set_fields({"intensities": None}), ""),
        (set_fields({"backbone": [1]}), ""),
    ],
)
def test_invalid_format_1_file_is_damaged(edit, cause, tmp_path):
    state = read_model_file(get_format_directory(1) / "kernel.pyramatch")
    edit(state)
    write_model_file(tmp_path / "model", state)
    with pytest.raises(ModelFileError, match=f"is damaged: {cause}"):
        load(tmp_path / "model")
