import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pyramatch import SettingError
from pyramatch.datasets.targets import Labels
from pyramatch.heads.linear import LinearHead
from pyramatch.heads.training_features import TrainingFeatures
from pyramatch.kernels.pyramid_kernel import PyramidKernel
from pyramatch.pooling.pyramid import FeaturePart
from pyramatch.references.fit import TrainingSimilarities, fit_similarity
from pyramatch.references.similarity import Similarity
from pyramatch.references.transform import convert_to_features
from tests.heads.synthetic_classes import create_head_context, draw_classes
from tests.reference_implementations import compute_reference_descriptor, compute_squared_distances

POINTS, TARGETS = draw_classes([4, 6, 10], 0, separation=2, dimension=40)
DISTANCES = compute_squared_distances(POINTS, POINTS)
IS_MATCH = np.eye(20, dtype=bool)


def create_similarities(
    distances, targets, similarity, *, fits_weights=False, omits_self_match=False
):
    """Return the similarities of training images that are their own references."""
    log_similarities = similarity.compute_logs(distances)
    return TrainingSimilarities(
        log_similarities,
        is_match=np.eye(len(targets), dtype=bool),
        indicator_matrix=Labels.from_values(targets).indicator_matrix,
        reference_gram=np.exp(log_similarities) if fits_weights else None,
        omits_self_match=omits_self_match,
        n_jobs=1,
    )


@pytest.mark.compiled
@pytest.mark.parametrize("dof", [30, 80])
def test_mean_descriptor_matches_equations_10_to_12(dof):
    descriptors = create_similarities(DISTANCES, TARGETS, Similarity(dof, 1)).descriptors
    assert_allclose(descriptors, compute_reference_descriptor(DISTANCES, TARGETS, dof), atol=1e-6)


def test_descriptor_is_accurate_where_the_similarities_underflow():
    similarity = Similarity(2, 1)
    class_weights = create_similarities(DISTANCES, TARGETS, similarity).class_weights
    distances = DISTANCES[:3] / 10
    # With dof=2, adding a constant to the distances scales S, and normalization cancels that.
    descriptors = class_weights.compute_descriptors(similarity.compute_logs(distances + 5000), 1)
    assert_allclose(descriptors, compute_reference_descriptor(distances, TARGETS, 2), atol=1e-5)


@pytest.mark.parametrize("index", [0, 19])
def test_omitting_the_self_match_averages_over_the_other_references(index):
    similarities = create_similarities(DISTANCES, TARGETS, Similarity(70, 1), omits_self_match=True)
    is_other = ~IS_MATCH[index]
    expected = compute_reference_descriptor(DISTANCES[[index]][:, is_other], TARGETS[is_other], 70)
    assert_allclose(similarities.descriptors[[index]], expected, atol=1e-6)


@pytest.mark.parametrize("fits_weights", [False, True])
def test_held_out_images_get_the_descriptors_of_new_images(fits_weights):
    similarity = Similarity(2, 80)
    testing = np.array([1, 5, 12, 13])
    training = np.setdiff1d(np.arange(20), testing)
    fold_weights = create_similarities(
        DISTANCES[np.ix_(training, training)],
        TARGETS[training],
        similarity,
        fits_weights=fits_weights,
    ).class_weights
    expected = fold_weights.compute_descriptors(similarity.compute_logs(DISTANCES[:, training]), 1)
    similarities = create_similarities(DISTANCES, TARGETS, similarity, fits_weights=fits_weights)
    assert_array_equal(similarities.compute_descriptors_without(testing), expected)


def test_holding_out_every_reference_leaves_the_descriptors_unchanged():
    similarities = create_similarities(DISTANCES, TARGETS, Similarity(70, 1))
    descriptors = similarities.compute_descriptors_without(np.arange(20))
    assert_array_equal(descriptors, similarities.descriptors)


@pytest.mark.parametrize("fits_weights", [False, True])
def test_self_matches_do_not_leak_random_labels_into_the_calibration(fits_weights):
    points = np.random.default_rng(0).normal(size=(120, 40))
    labels = Labels.from_values(np.arange(120) % 3)
    similarities = create_similarities(
        compute_squared_distances(points, points),
        labels.targets,
        Similarity(2, 80 if fits_weights else 1),
        fits_weights=fits_weights,
    )
    assert_array_equal(similarities.descriptors.argmax(axis=1), labels.targets)
    part = FeaturePart("references", 0, 0, "", width=3, weight=1)
    kernel = PyramidKernel("linear", "none", parts=(part,), groups=(0,), theta=(1.0,))

    def compute_confidence(compute_descriptors_without):
        features = TrainingFeatures(
            kernel,
            lambda: convert_to_features(similarities.descriptors),
            compute_features_without=lambda indices: convert_to_features(
                compute_descriptors_without(indices)
            ),
        )
        blocks = features.blocks
        context = create_head_context(C=3, reference_descriptor="mean")
        head = LinearHead.fit(features, labels, context)
        return head.compute_probabilities(head.compute_scores(blocks, 1)).max(axis=1).mean()

    assert compute_confidence(similarities.compute_descriptors_without) < 0.5
    assert compute_confidence(lambda _: similarities.descriptors) > 0.9


def test_auto_dof_gives_a_tenth_of_the_pairs_a_similarity_above_one_half():
    similarity = fit_similarity(DISTANCES, IS_MATCH, None, fits_weights=False)
    is_similar = similarity.compute_logs(DISTANCES[~IS_MATCH]) > np.log(0.5)
    assert is_similar.mean() == pytest.approx(0.1, abs=0.03)


def test_auto_dof_for_fitted_weights_uses_the_mean_distance_as_the_unit():
    similarity = fit_similarity(DISTANCES, IS_MATCH, None, fits_weights=True)
    assert similarity == Similarity(dof=2, distance_unit=DISTANCES[~IS_MATCH].mean())


@pytest.mark.parametrize(("dof", "fits_weights"), [(392, False), (392, True), (2, True)])
def test_dof_that_gives_constant_descriptors_is_rejected(dof, fits_weights):
    with pytest.raises(SettingError, match=f"dof={dof} .* the same; the distances are about 8"):
        fit_similarity(DISTANCES, IS_MATCH, dof, fits_weights=fits_weights)
