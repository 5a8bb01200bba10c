import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks import vlfeat
from pyramatch import GaussianDictionary, fisher_vector
from pyramatch.coding.gmm import Mixture, PosteriorCoder
from tests import reference_implementations
from tests.reference_implementations import compute_posteriors, compute_signed_root, normalize_l2

pytestmark = pytest.mark.compiled

SIZES = {"n": st.integers(0, 120), "k": st.integers(1, 70), "d": st.integers(1, 40)}


def draw_mixture(k, d, rng):
    """Return the float32 `weights`, `means` and `variances` of a random mixture, by name."""
    weights = rng.uniform(0.1, 1, k)
    return {
        "weights": np.float32(weights / weights.sum()),
        "means": np.float32(rng.normal(size=(k, d))),
        "variances": np.float32(rng.uniform(0.5, 3, (k, d))),
    }


@given(**SIZES, dtype=st.sampled_from([np.float32, np.float64]), seed=st.integers(0, 99))
def test_fisher_vector_matches_reference_implementation(n, k, d, dtype, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d)).astype(dtype)
    mixture = draw_mixture(k, d, rng)
    expected = reference_implementations.fisher_vector(X, **mixture).ravel()
    unnormalized = fisher_vector(X, **mixture, improved=False)
    assert unnormalized.dtype == dtype
    assert_allclose(unnormalized, expected, atol=1e-3, rtol=1e-4)
    expected_improved = normalize_l2(compute_signed_root(unnormalized.astype(np.float64)))
    assert_allclose(fisher_vector(X, **mixture), expected_improved, atol=1e-4)


@pytest.mark.skipif(vlfeat.LIBRARY is None, reason="libvlfeat1 is not installed")
@pytest.mark.parametrize("improved", [False, True])
def test_fisher_vector_matches_vlfeat(sift_samples, improved):
    X, codewords = sift_samples
    model = GaussianDictionary(20, max_iter=3).fit(codewords)
    actual = fisher_vector(
        X, model.components_, model.variances_, model.weights_, improved=improved
    )
    expected = vlfeat.fisher_vector(
        X, model.components_, model.variances_, model.weights_, improved
    )
    assert np.linalg.norm(actual - expected) < 1e-3 * np.linalg.norm(expected)


@given(**SIZES, seed=st.integers(0, 99))
def test_posteriors_from_mirrored_pairs_match_full_mixture(n, k, d, seed):
    rng = np.random.default_rng(seed)
    X = np.float32(rng.normal(size=(n, d)))
    mirror_signs = np.float32(rng.choice([-1, 1], d))
    first_half = Mixture(**draw_mixture(k, d, rng))
    mixture = Mixture(
        weights=np.r_[first_half.weights, first_half.weights] / 2,
        means=np.r_[first_half.means, first_half.means * mirror_signs],
        variances=np.r_[first_half.variances, first_half.variances],
    )
    expected = compute_posteriors(X, **mixture._asdict())
    actual = PosteriorCoder(mixture, 1e-9, mirror_signs).encode_to_csr(X, 1).toarray()
    assert_allclose(actual, expected, atol=1e-4)

    cutoff = 0.01
    truncated = PosteriorCoder(mixture, cutoff, mirror_signs).encode_to_csr(X, 1).toarray()
    ratios = expected / expected.max(axis=1, keepdims=True)
    is_unambiguous = abs(ratios - cutoff) > 1e-5
    assert_array_equal(truncated[is_unambiguous] > 0, ratios[is_unambiguous] > cutoff)
    assert_allclose(truncated.sum(axis=1), 1, rtol=1e-5)


def test_narrow_distant_components_keep_precision():
    rng = np.random.default_rng(0)
    means = np.float32([[1000, 1000], [1000.02, 1000], [-1000, -1000]])
    variances = np.full((3, 2), 1e-4)
    weights = np.full(3, 1 / 3)
    X = np.float32(means[rng.integers(3, size=200)] + rng.normal(0, 0.01, (200, 2)))
    expected = reference_implementations.fisher_vector(X, weights, means, variances).ravel()
    actual = fisher_vector(X, means, variances, weights, improved=False)
    assert_allclose(actual, expected, atol=1e-3)


def test_component_with_zero_weight_gets_no_samples():
    X = np.float32([[0.0], [5.0]])
    vector = fisher_vector(
        X, means=[[0.0], [5.0]], variances=[[1.0], [1.0]], weights=[1, 0], improved=False
    )
    assert_allclose(vector, [2.5, 0, 11.5 / np.sqrt(2), 0], rtol=1e-6)


def test_result_is_independent_of_thread_count():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 3))
    mixture = draw_mixture(5, 3, rng)
    assert_array_equal(fisher_vector(X, **mixture, n_jobs=2), fisher_vector(X, **mixture, n_jobs=1))


@pytest.mark.parametrize(
    ("invalid_arguments", "message"),
    [
        ({"X": [[np.nan, 0]]}, "NaN"),
        ({"X": [[np.inf, 0]]}, "NaN"),
        ({"X": [[0]]}, "columns differ"),
        ({"means": [[np.nan, 0]]}, "NaN"),
        ({"variances": [[1, 0]]}, "from 0 to 1; expected positive and finite"),
        ({"variances": [[1, np.nan]]}, "positive and finite"),
        ({"variances": [1, 1]}, r"shapes \(2,\) and \(1,\); expected \(1, 2\) and \(1,\)"),
        ({"weights": [0.5]}, r"sum 0\.5 .* sum to 1"),
        ({"weights": [np.nan]}, "sum to 1"),
        ({"weights": [0.5, 0.5]}, r"shapes \(1, 2\) and \(2,\); expected \(1, 2\) and \(1,\)"),
    ],
)
def test_invalid_argument_raises_value_error(invalid_arguments, message):
    valid_arguments = {"X": [[0, 0]], "means": [[1, 1]], "variances": [[1, 1]], "weights": [1]}
    with pytest.raises(ValueError, match=message):
        fisher_vector(**valid_arguments | invalid_arguments)
