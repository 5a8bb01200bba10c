"""The reference scheme through the estimators."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

from pyramatch import (
    DataError,
    ImageClassifier,
    ImageEncoder,
    SettingError,
    load,
    sample_references,
)
from pyramatch.config.overrides import apply_overrides
from pyramatch.config.presets import METHODS
from pyramatch.config.resolve import build_config
from pyramatch.dictionaries.ksvd import REFERENCE_CLASS
from pyramatch.features.loader import ImageLoader
from pyramatch.features.sampling import DescriptorSampler
from tests.reference_implementations import (
    chi2_distance,
    compute_reference_descriptor,
    compute_squared_distances,
)
from tests.synthetic_images import FAST_SETTINGS, make_labeled_stripes

IMAGES, LABELS = make_labeled_stripes(6)
TEST_IMAGES, TEST_LABELS = make_labeled_stripes(5, seed=1)
REFERENCE_IMAGES, REFERENCE_LABELS = make_labeled_stripes(4, seed=2)

parametrize_descriptor = pytest.mark.parametrize("descriptor", ["mean", "fitted"])


@pytest.fixture(scope="module")
def references():
    labels = [f"set/{label}" for label in REFERENCE_LABELS]
    return sample_references(REFERENCE_IMAGES, labels, per_class=4)


def create_classifier(**parameters):
    return ImageClassifier(**{"method": "reference", **FAST_SETTINGS, **parameters})


def create_encoder(**parameters):
    return ImageEncoder("reference", **FAST_SETTINGS, **parameters)


@pytest.mark.parametrize(
    ("pooling", "compute_distances"),
    [("signed-max", chi2_distance), ("signed-sum", compute_squared_distances)],
)
def test_descriptor_matches_the_paper_on_the_base_features(pooling, compute_distances, references):
    encoder = create_encoder(pooling=pooling, references=references).fit(IMAGES, LABELS)
    base_encoder = clone(encoder).set_params(reference_descriptor="off").fit(IMAGES, LABELS)
    reference_features = base_encoder.transform(references.images)
    assert (reference_features.min() < 0) == (pooling == "signed-sum")
    distances = compute_distances(base_encoder.transform(TEST_IMAGES), reference_features)
    expected = compute_reference_descriptor(distances, references.labels.targets, encoder.dof_)
    assert_allclose(encoder.transform(TEST_IMAGES), expected, atol=1e-4)
    assert_allclose(encoder.gram(TEST_IMAGES), expected @ expected.T, atol=1e-4)
    assert encoder.get_feature_names_out().tolist() == ["set/across", "set/diagonal", "set/upright"]


@pytest.mark.parametrize("method", METHODS)
@parametrize_descriptor
def test_every_method_can_provide_the_base_features(method, descriptor, references, fast_settings):
    # The test backbone has random weights.
    min_accuracy = 0.5 if method == "deep" else 1
    for reference_set in (None, references):
        classifier = ImageClassifier(
            method, reference_descriptor=descriptor, references=reference_set, **fast_settings
        )
        assert classifier.fit(IMAGES, LABELS).score(TEST_IMAGES, TEST_LABELS) >= min_accuracy
        assert len(classifier.reference_classes_) == 3


@parametrize_descriptor
def test_scores_need_no_reference_file_and_do_not_depend_on_the_batch(
    descriptor, references, tmp_path
):
    reference_path = tmp_path / "references"
    references.save(reference_path)
    original = create_classifier(
        reference_descriptor=descriptor, references=reference_path, n_jobs=1
    )
    original.fit(IMAGES, LABELS).save(tmp_path / "model")
    reference_path.unlink()
    refitted = clone(original).set_params(references=references, n_jobs=2).fit(IMAGES, LABELS)
    expected = original.decision_function(TEST_IMAGES * 20)[-2:]
    for classifier in (load(tmp_path / "model"), pickle.loads(pickle.dumps(original)), refitted):
        assert_array_equal(classifier.decision_function(TEST_IMAGES[-2:]), expected)


@parametrize_descriptor
def test_binary_probabilities_do_not_saturate(descriptor):
    classifier = create_classifier(reference_descriptor=descriptor).fit(IMAGES, LABELS == "upright")
    probabilities = classifier.predict_proba(TEST_IMAGES)[:, 1]
    assert_array_equal(probabilities > 0.5, TEST_LABELS == "upright")
    assert len(set(probabilities)) == len(TEST_IMAGES)


@parametrize_descriptor
def test_one_image_per_class_is_enough(descriptor):
    classifier = create_classifier(reference_descriptor=descriptor).fit(IMAGES[::6], LABELS[::6])
    assert classifier.score(TEST_IMAGES, TEST_LABELS) == 1


@parametrize_descriptor
def test_identical_training_images_give_valid_probabilities(descriptor):
    classifier = create_classifier(reference_descriptor=descriptor)
    classifier.fit([TEST_IMAGES[0]] * 6, ["a"] * 3 + ["b"] * 3)
    assert_allclose(classifier.predict_proba(TEST_IMAGES).sum(axis=1), 1)


def test_self_match_setting_affects_fit_transform_only():
    keeping = create_encoder(self_match="keep")
    omitting = create_encoder(self_match="omit")
    with_match = keeping.fit_transform(IMAGES, LABELS)
    without_match = omitting.fit_transform(IMAGES, LABELS)
    assert_allclose(with_match, keeping.transform(IMAGES), atol=1e-4)
    assert_array_equal(keeping.transform(TEST_IMAGES), omitting.transform(TEST_IMAGES))
    assert (without_match.min(axis=1) > with_match.min(axis=1)).all()


def test_encoder_needs_labels_or_references(references):
    encoder = create_encoder()
    with pytest.raises(DataError, match="needs labels, or a set of references"):
        encoder.fit(IMAGES)
    assert clone(encoder.set_params(references=references)).fit_transform(IMAGES).shape == (18, 3)


def test_dictionary_samples_cover_every_class_and_half_are_from_references():
    config = build_config(apply_overrides("reference", FAST_SETTINGS)).extractor
    sampler = DescriptorSampler(
        config,
        config.sampling,
        ImageLoader.from_config(config),
        backbone=None,
        image_cache=None,
        seed=0,
        n_jobs=1,
    )
    classes = np.r_[np.zeros(700, int), 1, 2]
    images = [TEST_IMAGES[0][:24, :24]] * len(classes)
    samples = sampler.sample(images, classes, REFERENCE_IMAGES)["sift"]
    assert set(samples.classes) == {0, 1, 2, REFERENCE_CLASS}
    assert (samples.classes == REFERENCE_CLASS).mean() == 0.5


def test_mu_changes_the_atoms_only_with_a_reference_set(references):
    def learn_atoms(**parameters):
        return create_encoder(**parameters).fit(IMAGES, LABELS).components_

    default_atoms = learn_atoms(references=references)
    assert not np.allclose(learn_atoms(references=references, mu=1), default_atoms)
    assert_array_equal(learn_atoms(mu=1), learn_atoms())


def test_score_omits_duplicates_of_references(references):
    classifier = create_classifier(references=references).fit(IMAGES, LABELS)
    duplicates = [Image.fromarray(image).resize((100, 100)) for image in REFERENCE_IMAGES[:2]]
    wrong_labels = ["upright", "upright"]
    with pytest.warns(UserWarning, match="omitted 2 image"):
        assert classifier.score([*TEST_IMAGES, *duplicates], [*TEST_LABELS, *wrong_labels]) == 1
    with pytest.raises(DataError, match="every image is in the reference set"):
        classifier.score(REFERENCE_IMAGES, REFERENCE_LABELS)
    assert cross_val_score(classifier, IMAGES, LABELS, cv=2).min() == 1


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"method": "hsmk"}, "uses no references"),
        ({"dof": 392}, "descriptors would be the same"),
        ({"dof": 0.5}, "dof must be auto or a number from 1"),
        (
            {"self_match": "omit", "reference_descriptor": "fitted"},
            "needs self_match=keep, not self_match=omit",
        ),
        ({"pooling": "signed-sum", "kernel": "chi2"}, "needs kernel=linear"),
    ],
)
def test_invalid_settings_are_rejected(parameters, message, references):
    with pytest.raises(SettingError, match=message):
        create_classifier(references=references, **parameters).fit(IMAGES, LABELS)
