"""`ImageClassifier` on multi-label data."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import cross_val_score

from pyramatch import ImageClassifier, load
from tests.synthetic_images import ANGLES, FAST_SETTINGS, make_mixed_stripes


def encode_label_sets(label_sets):
    """Return the (n, classes) matrix of 0 and 1."""
    return np.array([[name in labels for name in ANGLES] for labels in label_sets], int)


IMAGES, LABEL_SETS = make_mixed_stripes(60)
TEST_IMAGES, TEST_LABEL_SETS = make_mixed_stripes(20, seed=1)
INDICATORS = encode_label_sets(LABEL_SETS)
TEST_INDICATORS = encode_label_sets(TEST_LABEL_SETS)


def create_classifier():
    return ImageClassifier("bof", **FAST_SETTINGS)


@pytest.mark.parametrize(
    "parameters",
    [
        {"method": "bof"},
        {"method": "llc"},
        {"method": "hsmk", "kernel_weights": "learned"},
        {"method": "reference"},
        {"method": "reference", "reference_descriptor": "fitted"},
    ],
)
def test_loaded_model_predicts_label_sets(parameters, tmp_path):
    ImageClassifier(**parameters, **FAST_SETTINGS).fit(IMAGES, LABEL_SETS).save(tmp_path / "model")
    classifier = load(tmp_path / "model")
    assert classifier.classes_.tolist() == list(ANGLES)
    predictions = classifier.predict(TEST_IMAGES)
    is_correct = predictions == TEST_INDICATORS
    assert is_correct.mean() > 0.9
    assert_array_equal(classifier.predict_proba(TEST_IMAGES) > 0.5, predictions)
    assert classifier.score(TEST_IMAGES, TEST_LABEL_SETS) == is_correct.all(axis=1).mean()


def test_two_labels_work_in_cross_val_score():
    precisions = cross_val_score(
        create_classifier(), IMAGES, INDICATORS[:, :2], cv=2, scoring="average_precision"
    )
    assert precisions.min() > 0.95


def test_out_of_fold_scores_are_positive_for_present_labels():
    classifier = create_classifier().fit(IMAGES, LABEL_SETS, cross_validate=True)
    assert np.mean((classifier.cv_decision_function_ > 0) == INDICATORS) > 0.9


def test_unknown_labels_are_neither_learned_nor_scored():
    indicators = INDICATORS.astype(float)
    is_unknown = (np.arange(60) % 3 > 0) & (indicators[:, 0] == 1)
    indicators[is_unknown, 0] = np.nan
    classifier = create_classifier().fit(IMAGES, indicators)
    assert classifier.score(TEST_IMAGES, TEST_INDICATORS) > 0.9
    assert classifier.score(TEST_IMAGES, np.full((20, 3), np.nan)) == 1


def test_class_without_positive_images_warns_and_is_never_predicted():
    with pytest.warns(UserWarning, match="no training image shows 3"):
        classifier = create_classifier().fit(IMAGES, np.c_[INDICATORS, np.zeros(60)])
    assert not classifier.predict(TEST_IMAGES)[:, 3].any()


@pytest.mark.filterwarnings("ignore:.*the file is empty")
def test_non_strict_fit_keeps_the_column_of_a_class_that_loses_all_its_images():
    with pytest.warns(UserWarning, match="no training image shows 'broken'"):
        classifier = create_classifier().fit(
            [b"", *IMAGES[:20]], [{"broken"}, *LABEL_SETS[:20]], strict=False
        )
    assert classifier.classes_.tolist() == ["across", "broken", "diagonal", "upright"]
    assert list(classifier.skipped_images_) == [0]


def test_model_without_support_vectors_can_be_loaded(tmp_path):
    with pytest.warns(UserWarning, match="(no|every) training image shows"):
        classifier = create_classifier().fit(IMAGES[:5], np.tile([1, 0], (5, 1)))
    classifier.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded._model.head.support_vector_count == 0
    assert loaded.predict(TEST_IMAGES[:1]).tolist() == [[1, 0]]
