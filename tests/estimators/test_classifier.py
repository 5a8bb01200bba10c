import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from pyramatch import DataError, ImageClassifier, ImageEncoder, ImageError, load
from pyramatch.config.overrides import apply_overrides
from pyramatch.config.presets import METHODS
from pyramatch.config.resolve import build_config
from pyramatch.config.settings import CONSTRAINTS
from pyramatch.datasets.targets import Labels
from pyramatch.heads.base import HeadContext
from pyramatch.heads.svm import compute_linear_scores, fit_dual_svm
from pyramatch.pooling.registry import CODERS
from tests.synthetic_images import FAST_SETTINGS, make_labeled_stripes, make_slides

IMAGES, LABELS = make_labeled_stripes(6)
TEST_IMAGES, TEST_LABELS = make_labeled_stripes(5, seed=1)
SPARSE_METHODS = [name for name in METHODS if not CODERS[METHODS[name].settings.coder].is_dense]
UNUSABLE_IMAGE = np.full((40, 40), np.nan)


def create_classifier(method="bof", **parameters):
    return ImageClassifier(method, **FAST_SETTINGS | parameters)


@pytest.mark.parametrize("method", SPARSE_METHODS)
@pytest.mark.parametrize("kernel", CONSTRAINTS["kernel"].choices)
def test_every_method_with_pooled_codes_learns_with_every_kernel(method, kernel):
    classifier = create_classifier(method, kernel=kernel).fit(IMAGES, LABELS)
    assert classifier.score(TEST_IMAGES, TEST_LABELS) == 1


@pytest.mark.parametrize("coder", [name for name in CODERS if not CODERS[name].required_dictionary])
@pytest.mark.parametrize("dictionary", CONSTRAINTS["dictionary"].choices)
def test_every_coder_learns_with_every_dictionary(coder, dictionary):
    overrides = {"coder": coder, "dictionary": dictionary, "dictionary_iterations": 3}
    if CODERS[coder].is_dense:
        overrides |= {"kernel": "linear", "normalization": "cell"}
    classifier = create_classifier("spm", **overrides).fit(IMAGES, LABELS)
    assert classifier.score(TEST_IMAGES, TEST_LABELS) == 1


@pytest.mark.parametrize("method", ["hsmk", "hsmk-sc-linear", "scspm", "llc", "auto", "vlad"])
def test_primal_weights_give_the_scores_of_the_dual_solution(method):
    overrides = {**FAST_SETTINGS, "kernel": "linear", "C": 2}
    config = build_config(apply_overrides(method, overrides))
    encoder = ImageEncoder(method, **overrides).fit(IMAGES, LABELS)
    context = HeadContext(config.head, seed=0, n_jobs=1)
    support, solution = fit_dual_svm(encoder.gram(IMAGES), Labels.from_values(LABELS), context)
    kernel_values = encoder.gram(TEST_IMAGES, IMAGES)[:, support]
    expected = compute_linear_scores(kernel_values, solution.weights, solution.bias)
    classifier = ImageClassifier(method, **overrides).fit(IMAGES, LABELS)
    scores = classifier.decision_function(TEST_IMAGES)
    # The weights of dense cells are rounded to int8.
    assert_allclose(scores, expected, atol=3e-3 if config.extractor.is_dense else 1e-4)
    assert_array_equal(classifier.decision_function(TEST_IMAGES[-1:]), scores[-1:])


def test_predictions_probabilities_and_scores_agree(classifier):
    probabilities = classifier.predict_proba(TEST_IMAGES)
    assert_allclose(probabilities.sum(axis=1), 1)
    predictions = classifier.predict(TEST_IMAGES)
    for values in (probabilities, classifier.decision_function(TEST_IMAGES)):
        assert_array_equal(classifier.classes_[values.argmax(axis=1)], predictions)


def test_two_classes_give_one_signed_score():
    classifier = create_classifier("auto").fit(IMAGES, LABELS == "upright")
    assert_array_equal(classifier.decision_function(TEST_IMAGES) > 0, TEST_LABELS == "upright")
    assert classifier.predict_proba(TEST_IMAGES).shape == (len(TEST_IMAGES), 2)


def test_score_of_an_image_does_not_depend_on_its_batch(classifier):
    scores = classifier.decision_function(TEST_IMAGES * 20)
    assert_array_equal(scores[-1:], classifier.decision_function(TEST_IMAGES[-1:]))


def test_paths_arrays_and_pillow_images_give_equal_scores(classifier, tmp_path):
    pixels = TEST_IMAGES[0]
    path = tmp_path / "a.png"
    Image.fromarray(pixels).save(path)
    with Image.open(path) as unloaded:
        images = [unloaded, unloaded, pixels, pixels / 255, path, str(path)]
        scores = classifier.decision_function(iter(images))
    assert (scores == scores[0]).all()


def test_stacked_images_are_predicted(classifier):
    stack = np.stack([image[:56, :56] for image in TEST_IMAGES])
    assert_array_equal(classifier.predict(stack), TEST_LABELS)


@pytest.mark.parametrize("method", ["auto", "vlad", "hsmk", "hsmk-sc-linear", "llc"])
def test_model_file_depends_on_the_seed_and_not_on_the_thread_count(method, tmp_path):
    def serialize_fit(**parameters):
        create_classifier(method, **parameters).fit(IMAGES, LABELS).save(tmp_path / "model")
        return (tmp_path / "model").read_bytes()

    expected = serialize_fit(n_jobs=2)
    assert serialize_fit(n_jobs=1) == expected
    assert serialize_fit(n_jobs=2, random_state=1) != expected


@pytest.mark.parametrize(
    ("shape", "intensity"), [((64, 64), 0.5), ((300, 300), 0.0), ((1, 1), 0.5), ((60, 900), 0.5)]
)
@pytest.mark.parametrize("method", ["auto", "vlad", "hsmk", "hsmk-sc", "scspm", "llc"])
def test_constant_image_gets_valid_probabilities(method, shape, intensity):
    constant_image = np.full(shape, intensity)
    classifier = ImageClassifier(method, dictionary_size=8, dictionary_samples=2000)
    classifier.fit([*IMAGES[::3], constant_image], [*LABELS[::3], "constant"])
    assert_allclose(classifier.predict_proba([constant_image]).sum(), 1)


@pytest.mark.parametrize("min_side", [0, None])
@pytest.mark.parametrize("method", ["auto", "hsmk"])
def test_thumbnails_are_learned(method, min_side):
    def crop_images(images):
        return [image[:32, :32] for image in images]

    classifier = create_classifier(method, min_side=min_side).fit(crop_images(IMAGES), LABELS)
    assert classifier.score(crop_images(TEST_IMAGES), TEST_LABELS) == 1


def test_concurrent_fits_give_equal_results(classifier):
    def fit_and_predict(_):
        return clone(classifier).fit(IMAGES, LABELS).predict_proba(TEST_IMAGES)

    with ThreadPoolExecutor(2) as executor:
        expected, *results = executor.map(fit_and_predict, range(4))
    for probabilities in results:
        assert_array_equal(probabilities, expected)


def fit_and_compute_scores():
    return create_classifier("auto", n_jobs=2).fit(IMAGES, LABELS).decision_function(TEST_IMAGES)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_fit_works_in_a_forked_process():
    expected = fit_and_compute_scores()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(fit_and_compute_scores).get(timeout=120), expected)


@pytest.mark.parametrize(
    "name", ["predict", "predict_proba", "decision_function", "explain", "save"]
)
def test_unfitted_classifier_raises_not_fitted_error(name):
    with pytest.raises(NotFittedError):
        getattr(ImageClassifier(), name)(TEST_IMAGES)


@pytest.mark.parametrize(
    ("images", "labels", "error_type", "message"),
    [
        (IMAGES, LABELS[1:], DataError, "18 images but 17 labels"),
        (IMAGES, ["a"] * 18, DataError, "two classes or more"),
        ([], [], DataError, "no images"),
        ("a.png", [0], DataError, r"write \[image\]"),
        (np.ones((40, 40, 3)), [0, 1] * 20, DataError, r"write \[image\]"),
        ([np.ones((4, 4))] * 2, [0, 1], DataError, "large enough for one patch"),
        ([IMAGES[0], UNUSABLE_IMAGE], [0, 1], ImageError, "image 1: .*NaN"),
        (IMAGES[:2], [0.5, 1.5], ValueError, "continuous"),
    ],
)
def test_invalid_training_data_is_rejected(images, labels, error_type, message):
    with pytest.raises(error_type, match=message):
        create_classifier("auto").fit(images, labels)


def test_images_too_small_for_the_only_channel_are_rejected():
    with pytest.raises(DataError, match="large enough for one patch"):
        create_classifier("hsmk").fit([np.ones((5, 5))] * 2, [0, 1])


def test_non_strict_fit_equals_a_fit_without_the_unusable_images():
    images = [b"", *IMAGES, UNUSABLE_IMAGE]
    with pytest.warns(UserWarning, match="cannot (read|use)") as records:
        classifier = create_classifier().fit(images, ["across", *LABELS, "upright"], strict=False)
    assert list(classifier.skipped_images_) == [0, 19]
    assert list(classifier.skipped_images_.values()) == [str(record.message) for record in records]
    assert {record.filename for record in records} == {__file__}
    scores = classifier.decision_function(TEST_IMAGES)
    classifier.fit(IMAGES, LABELS)
    assert classifier.skipped_images_ == {}
    assert_array_equal(scores, classifier.decision_function(TEST_IMAGES))


def test_non_strict_fit_drops_a_class_that_loses_all_its_images(tmp_path):
    with pytest.warns(UserWarning, match="the file is empty"):
        classifier = create_classifier().fit(
            [b"", b"", *IMAGES], ["broken", "broken", *LABELS], strict=False, cross_validate=True
        )
    assert classifier.classes_.tolist() == ["across", "diagonal", "upright"]
    assert classifier.score(TEST_IMAGES, TEST_LABELS) == 1
    scores = classifier.cv_decision_function_
    assert np.isnan(scores[:2]).all()
    assert_array_equal(classifier.classes_[scores[2:].argmax(axis=1)], LABELS)

    classifier.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.skipped_images_ == {}
    assert loaded.cv_decision_function_ is None


@pytest.mark.filterwarnings("ignore:.*the file is empty")
@pytest.mark.parametrize(
    ("images", "message"),
    [
        ([b"", b"", *IMAGES[:2]], r"two classes or more, but the labels are \['b'\]"),
        ([b""] * 4, "no image could be read"),
    ],
)
def test_non_strict_fit_needs_two_remaining_classes(images, message):
    with pytest.raises(DataError, match=message):
        create_classifier().fit(images, ["a", "a", "b", "b"], strict=False)


@pytest.mark.parametrize("method", ["bof", "auto", "reference"])
def test_cross_validation_scores_every_image_and_leaves_the_model_unchanged(method, tmp_path):
    classifier = create_classifier(method).fit(IMAGES, LABELS, cross_validate=True)
    scores = classifier.cv_decision_function_
    assert np.isfinite(scores).all()
    assert_array_equal(classifier.classes_[scores.argmax(axis=1)], LABELS)
    classifier.save(tmp_path / "validated")
    classifier.fit(IMAGES, LABELS).save(tmp_path / "plain")
    assert classifier.cv_decision_function_ is None
    assert (tmp_path / "validated").read_bytes() == (tmp_path / "plain").read_bytes()


def test_cross_validation_holds_out_entire_groups():
    images, labels, groups = make_slides(16, 3)

    def estimate_accuracy(groups):
        classifier = create_classifier("spm").fit(
            images, labels, groups=groups, cross_validate=True
        )
        return np.mean(
            classifier.classes_[classifier.cv_decision_function_.argmax(axis=1)] == labels
        )

    # The labels are independent of the textures, so only leakage between views predicts them.
    assert estimate_accuracy(None) > 0.9
    assert estimate_accuracy(groups) < 0.75


def test_only_image_of_a_class_has_no_out_of_fold_score():
    classifier = create_classifier().fit(IMAGES[:13], LABELS[:13], cross_validate=True)
    assert np.flatnonzero(np.isnan(classifier.cv_decision_function_).any(axis=1)).tolist() == [12]


@pytest.mark.parametrize("exact_limit", [None, 0])
def test_out_of_fold_scores_are_nan_if_no_image_can_be_held_out(exact_limit):
    classifier = create_classifier(exact_limit=exact_limit)
    classifier.fit(IMAGES[::6], LABELS[::6], cross_validate=True)
    assert_array_equal(classifier.cv_decision_function_, np.full((3, 3), np.nan), strict=True)


def test_out_of_core_cross_validation_scores_one_fold_in_input_order():
    classifier = create_classifier(exact_limit=0).fit(IMAGES, LABELS, cross_validate=True)
    scores = classifier.cv_decision_function_
    is_scored = np.isfinite(scores).all(axis=1)
    assert 3 <= is_scored.sum() <= 6
    assert_array_equal(classifier.classes_[scores[is_scored].argmax(axis=1)], LABELS[is_scored])
