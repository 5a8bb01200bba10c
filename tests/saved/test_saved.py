"""Files from earlier versions must load and predict the same. Never rewrite one to pass a test."""

import json

import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pyramatch
from pyramatch.persistence.migrations import FORMAT_VERSION
from pyramatch.references import reference_file
from tests.persistence.model_files import read_model_file
from tests.saved.write import (
    IMAGE_PATHS,
    MODEL_PARAMETERS,
    REFERENCE_SET_NAME,
    get_format_directory,
)

MODEL_VERSIONS = range(1, FORMAT_VERSION + 1)
SAVED_MODELS = [
    (version, name)
    for version in MODEL_VERSIONS
    for name in MODEL_PARAMETERS
    if (version, name) != (1, "fitted")
]


@pytest.mark.parametrize(("version", "name"), SAVED_MODELS)
def test_saved_model_gives_its_recorded_predictions(version, name):
    path = get_format_directory(version) / f"{name}.pyramatch"
    assert read_model_file(path).header["format_version"] == version
    expected = json.loads(path.with_suffix(".json").read_text())
    classifier = pyramatch.load(path)
    assert classifier.settings_.items() >= expected["settings"].items()
    assert classifier.classes_.tolist() == expected["classes"]
    assert classifier.kernel_weights_ == pytest.approx(expected["kernel_weights"])
    assert classifier.predict(IMAGE_PATHS).tolist() == expected["labels"]
    # On another processor, rounding can assign a descriptor to another codeword.
    assert_allclose(classifier.decision_function(IMAGE_PATHS), expected["scores"], atol=5e-3)
    assert_allclose(classifier.predict_proba(IMAGE_PATHS), expected["probabilities"], atol=5e-3)


@pytest.mark.parametrize("version", range(1, reference_file.FORMAT_VERSION + 1))
def test_saved_reference_set_has_its_images_and_labels(version):
    references = pyramatch.ReferenceSet.load(get_format_directory(version) / REFERENCE_SET_NAME)
    labels = references.classes[references.labels.targets]
    assert sorted(labels) == ["across", "diagonal", "upright"]
    for label, image in zip(labels, references.images, strict=True):
        original = get_format_directory(1) / f"{label}.png"
        assert references.contains([original]).all()
        assert_array_equal(
            pyramatch.read_image(image, color=True), pyramatch.read_image(original, color=True)
        )
