import numpy as np
import pytest
from numpy.testing import assert_allclose
from skimage import data

from pyramatch import ImageClassifier, SettingError, read_image, sample_references
from pyramatch.references.reference_set import concatenate_references
from tests.synthetic_images import make_labeled_stripes

IMAGES, LABELS = make_labeled_stripes(2)


def test_downscaled_images_keep_their_color_and_brightness():
    originals = [data.coffee(), data.camera(), IMAGES[0]]
    inputs = [originals[0], originals[1].astype(np.uint16), originals[2]]
    references = sample_references(inputs, ["a", "b", "c"], per_class=1, max_side=200)
    # Only a downscaled image is rounded to 8 bits.
    tolerances = (0.501 / 255, 0.501 / 255, 0)
    for stored, original, tolerance in zip(references.images, originals, tolerances, strict=True):
        expected = read_image(original, color=True, max_side=200)
        assert_allclose(read_image(stored, color=True), expected, rtol=0, atol=tolerance)


def test_references_below_max_side_are_rejected():
    references = sample_references(IMAGES, LABELS, per_class=1, max_side=40)
    with pytest.raises(SettingError, match="downscaled to 40 pixels, but max_side is 300"):
        ImageClassifier("reference", references=references).fit(IMAGES, LABELS)


def test_concatenation_merges_classes_by_name_and_keeps_the_smaller_max_side():
    first = sample_references(IMAGES[:2], ["a", "b"], per_class=1)
    second = sample_references(IMAGES[2:4], ["b", "c"], per_class=1, max_side=40)
    references = concatenate_references(first, second)
    assert references.classes[references.labels.targets].tolist() == ["a", "b", "b", "c"]
    assert references.contains(IMAGES).tolist() == [True] * 4 + [False] * 2
    assert first.max_side is None
    assert references.max_side == 40
