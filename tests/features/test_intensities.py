"""Pixel types other than uint8 are normalized by one fitted range per model."""

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose

from pyramatch import ImageClassifier, ImageEncoder, ImageError, load
from tests.synthetic_images import FAST_SETTINGS, make_labeled_stripes

IMAGES, LABELS = make_labeled_stripes(4)
TEST_IMAGES, TEST_LABELS = make_labeled_stripes(3, seed=1)
#: By the name of a unit, the conversion from uint8.
CONVERSIONS = {
    "12 bits in 16": lambda image: image.astype("u2") * 16,
    "big-endian color": lambda image: (np.dstack([image] * 3).astype("u2") * 16).astype(">u2"),
    "8 bits in 16": lambda image: image.astype("u2"),
    "offset": lambda image: image.astype("u2") + 30_000,
    "1e-12": lambda image: (image * 1e-12).astype("f4"),
    "1e200": lambda image: image * 1e200,
    "negative": lambda image: image.astype("i4") * 7 - 5000,
}


def compute_min_margin(classifier, test_images):
    """Return the smallest difference between the true class's score and the next best."""
    scores = classifier.decision_function(test_images)
    is_true_class = classifier.classes_ == TEST_LABELS[:, None]
    return (scores[is_true_class] - np.where(is_true_class, -np.inf, scores).max(axis=1)).min()


@pytest.mark.parametrize("method", ["auto", "hsmk", "deep"])
@pytest.mark.parametrize("unit", CONVERSIONS)
def test_any_unit_has_margin_of_8_bits(method, unit, fast_settings, tmp_path):
    convert = CONVERSIONS[unit]
    paths = [tmp_path / f"{index}.tif" for index in range(len(IMAGES))]
    for path, image in zip(paths, IMAGES, strict=True):
        tifffile.imwrite(path, convert(image))
    ImageClassifier(method, **fast_settings).fit(paths, LABELS).save(tmp_path / "model")
    margin = compute_min_margin(load(tmp_path / "model"), list(map(convert, TEST_IMAGES)))
    uint8_classifier = ImageClassifier(method, **fast_settings).fit(IMAGES, LABELS)
    expected = compute_min_margin(uint8_classifier, TEST_IMAGES)
    assert margin > expected - 0.15 * abs(expected)


def test_features_are_independent_of_data_type():
    encoder = ImageEncoder(**FAST_SETTINGS).fit(IMAGES)
    expected = encoder.transform(TEST_IMAGES)
    for convert in (
        lambda image: image.astype("u2") * 257,
        lambda image: image / 255,
        lambda image: image.astype("f4"),
    ):
        converted = list(map(convert, TEST_IMAGES))
        assert_allclose(encoder.transform(converted), expected, atol=1e-6)
        refitted = ImageEncoder(**FAST_SETTINGS).fit(list(map(convert, IMAGES)))
        assert_allclose(refitted.transform(converted), expected, atol=1e-6)


@pytest.mark.parametrize(
    "convert", [lambda image: (1000 * image).astype("u2"), lambda image: image * 1e-6]
)
def test_classes_can_differ_only_in_brightness(convert):
    rng = np.random.default_rng(0)
    gains = np.tile([1.0, 1.4, 2.0], 12)
    images = [convert(gain * rng.normal(1, 0.1, (64, 64))) for gain in gains]
    labels = gains.astype(str)
    classifier = ImageClassifier(**FAST_SETTINGS).fit(images[:24], labels[:24])
    assert classifier.score(images[24:], labels[24:]) == 1


def test_outlier_pixels_do_not_set_range():
    def add_outliers(image):
        result = image.astype("f4")
        result[3, 3] = 1e30
        result[9, 9] = -3.4e38
        return result

    classifier = ImageClassifier(**FAST_SETTINGS).fit(list(map(add_outliers, IMAGES)), LABELS)
    assert classifier._model.extractor.intensity_ranges.other == (0, 255)
    assert classifier.score(list(map(add_outliers, TEST_IMAGES)), TEST_LABELS) == 1


def test_floats_up_to_255_match_unit_interval_model():
    classifier = ImageClassifier(**FAST_SETTINGS).fit([image / 255 for image in IMAGES], LABELS)
    scores = classifier.decision_function([image.astype(float) for image in TEST_IMAGES])
    assert_allclose(scores, classifier.decision_function(TEST_IMAGES), atol=1e-3)


def test_fit_reports_index_of_image_with_nan():
    images = [*IMAGES[:-1], np.full((60, 60), np.nan)]
    with pytest.raises(ImageError, match=r"image 11: .*NaN"):
        ImageClassifier(**FAST_SETTINGS).fit(images, LABELS)
