import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pyramatch._runtime.parallel import make_slices
from pyramatch.datasets.targets import UNKNOWN, Labels, encode_indicators
from pyramatch.kernels.block_matrix import make_block_matrix
from pyramatch.solvers.dual_cd import ShardedSvm
from pyramatch.solvers.one_vs_rest import compute_kernel_variance, fit_one_vs_rest

SAMPLE_COUNT = 600
ALL_SAMPLES = np.ones(SAMPLE_COUNT, bool)


def make_problem(*, is_multilabel):
    """Return the samples and labels of 3 overlapping, imbalanced classes far from the origin."""
    rng = np.random.default_rng(0)
    targets = rng.choice(3, SAMPLE_COUNT, p=[0.6, 0.3, 0.1])
    X = 20 + rng.normal(size=(SAMPLE_COUNT, 40)) + 0.4 * rng.normal(size=(3, 40))[targets]
    if is_multilabel:
        is_unknown = rng.random((SAMPLE_COUNT, 3)) < 0.2
        targets = np.where(is_unknown, UNKNOWN, encode_indicators(np.eye(3, dtype=bool)[targets]))
    return X.astype(np.float32), Labels(np.arange(3), targets)


def make_svm(X, labels):
    shard_slices = make_slices(SAMPLE_COUNT, 64)

    def read_shard(index):
        return [make_block_matrix(X[shard_slices[index]])]

    return ShardedSvm(
        "linear", read_shard, shard_slices, labels, C=1, min_relative_variance=0, seed=0, n_jobs=1
    )


@pytest.mark.parametrize("is_multilabel", [False, True])
@pytest.mark.parametrize(("pass_count", "tolerance"), [(5, 0.1), (100, 0.015)])
def test_scores_converge_to_exact_svm(is_multilabel, pass_count, tolerance):
    X, labels = make_problem(is_multilabel=is_multilabel)
    centered = X - X.mean(axis=0, dtype=float)
    gram = centered @ centered.T
    exact_svms = fit_one_vs_rest(gram, labels.targets, [1 / compute_kernel_variance(gram)], 1)
    expected = np.hstack([gram @ duals.T + biases for duals, biases in exact_svms])

    svm = make_svm(X, labels)
    solution = svm.remove_centering(svm.train(ALL_SAMPLES, pass_count, ""))
    actual = X @ solution.weights.T + solution.bias
    assert np.abs(actual - expected).mean() < tolerance * expected.std()


def test_held_out_labels_do_not_affect_scores_after_reset():
    X, labels = make_problem(is_multilabel=False)
    is_held_out = np.arange(SAMPLE_COUNT) % 4 == 1

    def compute_held_out_scores(targets):
        svm = make_svm(X, labels._replace(targets=targets))
        svm.train(ALL_SAMPLES, 2, "")
        svm.reset()
        return svm.compute_scores(svm.train(~is_held_out, 2, ""), is_held_out)

    permuted_targets = labels.targets.copy()
    permuted_targets[is_held_out] = permuted_targets[is_held_out][::-1]
    scores = compute_held_out_scores(labels.targets)
    assert_array_equal(scores, compute_held_out_scores(permuted_targets))
    assert (scores.argmax(axis=1) == labels.targets[is_held_out]).mean() > 0.8
