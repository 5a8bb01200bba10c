import numpy as np
import pytest

from pyramatch import ImageClassifier, SettingError
from pyramatch.config.presets import METHODS
from tests.synthetic_images import (
    FAST_SETTINGS,
    make_labeled_stripes,
    make_mixed_stripes,
    make_stripes,
)

IMAGES, LABELS = make_labeled_stripes(5)
VARIANTS = [
    *((method, {}) for method in METHODS),
    ("hsmk", {"kernel": "chi2", "kernel_weights": "learned"}),
    *((method, {"exact_limit": 0}) for method in ("hsmk", "llc", "fisher", "reference")),
    ("llc", {"pooling": "signed-sum", "coder": "omp"}),
    ("fisher", {"flips": "off", "levels": 3}),
    ("fisher", {"flips": "on", "turns": "on"}),
    ("fisher", {"channels": "sift,color,tone,detail", "max_side": 30}),
    ("reference", {"reference_descriptor": "fitted"}),
]


@pytest.fixture
def mixed_image():
    """A 96×112 image of the class upright in its top left quadrant, and across in the others."""
    rng = np.random.default_rng(1)
    image = np.tile(make_stripes("across", rng)[:48, :56], (2, 2))
    image[:48, :56] = make_stripes("upright", rng)[:48, :56]
    return image


def sum_quadrants(attribution_map):
    return attribution_map.reshape(2, 48, 2, 56).sum(axis=(1, 3)).ravel()


@pytest.mark.parametrize(("method", "overrides"), VARIANTS)
def test_terms_and_regions_sum_to_the_score(method, overrides, fast_settings, mixed_image):
    classifier = ImageClassifier(method, **fast_settings | overrides).fit(IMAGES, LABELS)
    for image in (mixed_image, np.zeros((31, 70))):
        scores = classifier.decision_function([image])[0]
        probabilities = classifier.predict_proba([image])[0]
        for class_index, label in enumerate(classifier.classes_):
            explanation = classifier.explain(image, label)
            assert explanation.score == scores[class_index]
            assert explanation.probability == probabilities[class_index]
            expected_sum = pytest.approx(explanation.score - explanation.bias, abs=1e-4)
            assert sum(explanation.terms.values()) == expected_sum
            if method != "reference":
                assert explanation.regions.sum() == expected_sum
        assert classifier.explain(image).label == classifier.predict([image])[0]


@pytest.mark.parametrize(
    ("method", "overrides"),
    [("auto", {}), ("bof", {}), ("hsmk", {}), ("llc", {}), ("fisher", {"flips": "on"})],
)
def test_attribution_is_positive_in_class_region(method, overrides, mixed_image):
    classifier = ImageClassifier(method, **FAST_SETTINGS | overrides).fit(IMAGES, LABELS)
    upright = classifier.explain(mixed_image, "upright").regions
    across = classifier.explain(mixed_image, "across").regions
    assert (sum_quadrants(upright - across) > 0).tolist() == [True, False, False, False]


def test_attribution_of_rotated_and_flipped_views_is_mapped_back(mixed_image):
    rng = np.random.default_rng(2)
    noise_images = list(rng.integers(90, 170, (5, 60, 60), np.uint8))
    classifier = ImageClassifier("spm", turns="on", flips="on", **FAST_SETTINGS)
    classifier.fit(IMAGES[:5] + noise_images, ["stripes"] * 5 + ["noise"] * 5)
    image = rng.integers(90, 170, (96, 112), np.uint8)
    image[:48, :56] = mixed_image[:48, :56]
    regions = classifier.explain(image, "stripes").regions
    assert (sum_quadrants(regions) > 0).tolist() == [True, False, False, False]


def test_reference_classes_are_sorted_by_similarity():
    classifier = ImageClassifier("reference", **FAST_SETTINGS).fit(IMAGES, LABELS)
    explanation = classifier.explain(make_stripes("diagonal", np.random.default_rng(2)))
    assert explanation.regions is None
    assert next(iter(explanation.similarities)) == "diagonal"
    similarities = list(explanation.similarities.values())
    assert similarities == sorted(similarities, reverse=True)


def test_multilabel_attribution_sums_to_the_score(mixed_image):
    classifier = ImageClassifier(**FAST_SETTINGS).fit(*make_mixed_stripes(20))
    explanation = classifier.explain(mixed_image, "upright")
    total = explanation.bias + explanation.regions.sum()
    assert total == pytest.approx(explanation.score, abs=1e-4)


def test_unknown_label_is_rejected_with_a_suggestion(classifier, mixed_image):
    with pytest.raises(SettingError, match="did you mean upright"):
        classifier.explain(mixed_image, "uprigth")
