import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.mixture import GaussianMixture

from pyramatch import GaussianDictionary
from pyramatch.dictionaries.gmm import learn_mixture

RNG = np.random.default_rng(0)
CLUSTERS = [
    RNG.normal([0, 0, 0], [1, 2, 0.5], (6000, 3)),
    RNG.normal([3, 1, 0], [0.5, 1, 1], (3000, 3)),
    RNG.normal([-2, 8, 4], [2, 1, 1], (3000, 3)),
]
X = np.vstack(CLUSTERS, dtype=np.float32)


@pytest.mark.compiled
def test_em_iteration_matches_scikit_learn():
    before = GaussianDictionary(3, max_iter=1).fit(X)
    after = GaussianDictionary(3, max_iter=2).fit(X)
    expected = GaussianMixture(
        3,
        covariance_type="diag",
        max_iter=1,
        weights_init=before.weights_ / before.weights_.sum(dtype=float),
        means_init=before.components_,
        precisions_init=1 / before.variances_,
    )
    with pytest.warns(UserWarning, match="converge"):
        expected.fit(X)
    assert np.abs(after.components_ - before.components_).max() > 0.01
    assert_allclose(after.components_, expected.means_, atol=2e-3)
    assert_allclose(after.variances_, expected.covariances_, rtol=5e-3)
    assert_allclose(after.weights_, expected.weights_, atol=1e-4)
    assert_allclose(after.transform(X).toarray(), expected.predict_proba(X), atol=5e-3)


def test_variance_of_duplicate_samples_is_clipped_to_floor():
    samples = np.r_[X, np.full((3000, 3), 20)]
    model = GaussianDictionary(4, variance_floor=0.001).fit(samples)
    duplicate_component = model.components_[:, 0].argmax()
    assert_allclose(model.variances_[duplicate_component], 0.001 * samples.var(axis=0), rtol=1e-4)


def test_mirrored_pair_fits_samples_and_their_mirror_images():
    mirror_signs = np.float32([1, -1, 1])
    mixture = learn_mixture(
        CLUSTERS[2],
        component_count=2,
        variance_floor=0.01,
        max_iter=10,
        seed=0,
        n_jobs=1,
        mirror_signs=mirror_signs,
    )
    assert_array_equal(mixture.means[1], mixture.means[0] * mirror_signs)
    assert_array_equal(mixture.variances[1], mixture.variances[0])
    assert_allclose(mixture.weights[0], 0.5, atol=0.1)
    assert_allclose(np.abs(mixture.means[0]), [2, 8, 4], atol=0.1)
    assert_allclose(mixture.variances[0], [4, 1, 1], rtol=0.1)
