"""The channels of the default method: what they describe, their weights, and their omission."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skimage import data
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from pyramatch import ImageClassifier, ImageEncoder, read_image
from pyramatch.datasets.dataset import load_dataset
from tests.synthetic_images import (
    ANGLES,
    FAST_SETTINGS,
    make_labeled_stripes,
    make_mixed_stripes,
    make_stripes,
    tint_images,
)

IMAGES, LABELS = make_labeled_stripes(6)
TEST_IMAGES, TEST_LABELS = make_labeled_stripes(5, seed=1)
# Both have the same luma.
TINTS = {"red": [1, 0.5, 0.5], "green": [0.4, 0.6 + 0.0976 / 0.587, 0.7]}


def fit_classifier(images, labels, **options):
    return ImageClassifier(**FAST_SETTINGS, **options).fit(images, labels)


def sum_kernel_weights(estimator, substring):
    """Return the total weight of the groups of parts whose names contain `substring`."""
    return sum(weight for name, weight in estimator.kernel_weights_.items() if substring in name)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"method": "fisher"},
        {"method": "vlad"},
        *({"channels": name} for name in ("coarse", "pixels", "color")),
        {"flips": "off", "components": 0, "position": 0},
        {"flips": "off", "coder": "llc", "dictionary": "kmeans"},
        {"resolutions": 2, "levels": 3, "position": 0},
        {"reference_descriptor": "fitted"},
        {"method": "hsmk", "channels": ["pixels", "sift"]},
        {"method": "hsmk-sc", "channels": "sift,pixels", "kernel_weights": "validated"},
    ],
    ids=str,
)
def test_configuration_classifies_stripes(options):
    assert fit_classifier(IMAGES, LABELS, **options).score(TEST_IMAGES, TEST_LABELS) == 1


@pytest.mark.parametrize("per_class", [1, 2])
def test_default_settings_train_on_one_or_two_images_per_class(per_class):
    classifier = ImageClassifier().fit(*make_labeled_stripes(per_class))
    assert classifier.method == "auto"
    assert classifier.score(TEST_IMAGES, TEST_LABELS) == 1
    assert_allclose(sum(classifier.kernel_weights_.values()), 1)


def test_color_channel_separates_classes_of_equal_luma():
    labels = np.repeat(list(TINTS), 12)

    def make_images(seed):
        rng = np.random.default_rng(seed)
        return tint_images([make_stripes("across", rng) for _ in labels], map(TINTS.get, labels))

    classifier = fit_classifier(make_images(0), labels)
    assert classifier.channels_[-1] == "color"
    assert classifier.score(make_images(1), labels) == 1
    # It accepts grayscale images too.
    assert_allclose(classifier.predict_proba(TEST_IMAGES).sum(axis=1), 1)
    grayscale_classifier = fit_classifier(make_images(0), labels, channels="sift,pixels")
    assert grayscale_classifier.score(make_images(1), labels) < 0.8


def test_grayscale_stored_as_rgb_gives_same_model():
    expected = fit_classifier(IMAGES, LABELS).decision_function(TEST_IMAGES)
    classifier = fit_classifier([np.dstack([image] * 3) for image in IMAGES], LABELS)
    assert_array_equal(classifier.decision_function(TEST_IMAGES), expected)
    assert classifier.channels_ == ["sift", "coarse", "pixels"]


@pytest.mark.parametrize(("tinted_count", "has_color_channel"), [(1, False), (2, True)])
def test_color_channel_needs_5_percent_of_images(tinted_count, has_color_channel):
    images, labels = make_labeled_stripes(8)
    images[:tinted_count] = tint_images(images[:tinted_count], [TINTS["red"]] * tinted_count)
    assert ("color" in fit_classifier(images, labels).channels_) == has_color_channel


def test_color_channel_is_kept_on_grayscale_if_only_tone_would_remain():
    encoder = ImageEncoder(channels="color,tone", **FAST_SETTINGS).fit(IMAGES)
    assert encoder.channels_ == ["color", "tone"]


def test_color_channel_is_omitted_even_if_no_channel_has_parameters():
    encoder = ImageEncoder("llc", channels="sift,color", coder="moments", normalization="cell")
    assert encoder.fit(IMAGES[:2]).channels_ == ["sift"]


def test_channel_whose_patches_do_not_fit_is_omitted():
    classifier = fit_classifier([image[:16, :16] for image in IMAGES], LABELS)
    assert classifier.channels_ == ["sift", "pixels"]


def test_12_bits_in_uint16_give_features_of_8_bits():
    images = [data.camera()[:150, 200:350], data.coins()[:150, :150]]
    encoder = ImageEncoder(**FAST_SETTINGS).fit(images)
    expected, actual = encoder.transform([images[1], images[1] * np.uint16(16)])
    assert expected @ actual > 0.99 * expected @ expected


def test_finer_level_is_weighted_only_if_classes_differ_in_layout():
    rng = np.random.default_rng(0)
    orientations = ["across", "upright"]
    labels = np.arange(60) % 2

    def make_half(orientation_index):
        stripes = make_stripes(orientations[orientation_index], rng)[:56, :56]
        return stripes + rng.normal(0, 700, (56, 56))

    def fit_level_1_weight(bottom_indices):
        images = [
            np.vstack([make_half(top), make_half(bottom)])
            for top, bottom in zip(labels, bottom_indices, strict=True)
        ]
        return sum_kernel_weights(fit_classifier(images, labels, position=0), "_l1")

    assert fit_level_1_weight(1 - labels) > 0.5
    assert fit_level_1_weight(labels) < 0.2


def test_odd_facet_is_weighted_if_classes_are_mirror_images():
    labels = np.arange(40) % 2

    def make_images(seed):
        rng = np.random.default_rng(seed)
        return [make_stripes("diagonal", rng)[:, :: -1 if label else 1] for label in labels]

    classifier = fit_classifier(make_images(0), labels)
    assert sum_kernel_weights(classifier, "odd") > 0.3
    assert classifier.score(make_images(1), labels) == 1
    assert fit_classifier(make_images(0), labels, flips="on").score(make_images(1), labels) < 0.75


@pytest.mark.parametrize("method", ["fisher", "hsmk", "deep"])
@pytest.mark.parametrize(("setting", "transform"), [("flips", np.fliplr), ("turns", np.rot90)])
def test_pooled_views_make_features_invariant(method, setting, transform, fast_settings):
    image = read_image(data.chelsea(), color=True, max_side=90)

    def compute_relative_change(value):
        encoder = ImageEncoder(method, **fast_settings, **{setting: value}).fit([image])
        original, transformed = encoder.transform([image, transform(image)])
        return np.linalg.norm(original - transformed) / np.linalg.norm(original)

    assert compute_relative_change("on") < 0.005
    assert compute_relative_change("off") > 0.03


def test_encoder_without_labels_has_default_kernel_weights():
    encoder = ImageEncoder(**FAST_SETTINGS)
    vectors = encoder.fit_transform(TEST_IMAGES).astype(float)
    weights = [sum_kernel_weights(encoder, substring) for substring in ("pixels", "_l1", "odd")]
    # Three channels have the weight 1, and tone has 0.05.
    assert_allclose(weights, np.array([1, 1.5, 0.75]) / 3.05)
    assert_allclose(vectors @ vectors.T, encoder.gram(TEST_IMAGES), atol=1e-6)
    assert len(set(encoder.get_feature_names_out())) == vectors.shape[1]


def test_encoder_features_support_regression():
    pipeline = make_pipeline(ImageEncoder(**FAST_SETTINGS), Ridge(1e-3))
    pipeline.fit(IMAGES, np.array([ANGLES[label] for label in LABELS]))
    assert pipeline.score(TEST_IMAGES, [ANGLES[label] for label in TEST_LABELS]) > 0.9


def test_default_method_classifies_multilabel_data():
    classifier = fit_classifier(*make_mixed_stripes(60))
    assert classifier.score(*make_mixed_stripes(20, seed=1)) == 1


def test_model_size_is_independent_of_image_count(tmp_path):
    images = np.random.default_rng(0).random((60, 40, 40, 3))
    channels = ["sift", "coarse", "pixels", "color"]
    file_sizes = []
    for image_count in (20, 60):
        classifier = ImageClassifier(channels=channels, dictionary_samples=2000, min_side=0)
        classifier.fit(images[:image_count], np.arange(image_count) % 10).save(tmp_path / "model")
        assert classifier.channels_ == channels
        file_sizes.append((tmp_path / "model").stat().st_size)
    assert file_sizes[1] - file_sizes[0] < 1000
    assert file_sizes[1] < 20e6


def test_default_method_accuracy_on_scenes(shared_directory):
    scenes = load_dataset(shared_directory / "data/scene15-sample")
    remainders = np.arange(len(scenes.paths)) % 5
    training = scenes.subset(remainders < 2)
    testing = scenes.subset(remainders == 2)
    classifier = ImageClassifier().fit(training.paths, training.labels)
    assert classifier.score(testing.paths, testing.labels) > 0.8
