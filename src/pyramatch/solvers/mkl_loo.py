"""Multiple kernel learning by leave-one-out cross-validation on the Gram matrices.

Kernel ridge regression has its leave-one-out scores in closed form. With the targets Y and
A = (Σ_b θ_b K_b + 1 + λI)⁻¹, the scores of sample i are s_i = y_i - (AY)_i / A_ii. If a group G of
samples is left out together, they are s_G = y_G - (A_GG)⁻¹ (AY)_G. The loss of these scores is
differentiable in θ, so all weights are fitted jointly, at the cost of a few dozen inversions.

A Gaussian prior regularizes the weights when there are few samples.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import OptimizeResult, minimize
from scipy.special import expit, log_softmax

from pyramatch._runtime.arrays import Array
from pyramatch._runtime.blas import limit_blas_threads
from pyramatch.datasets.targets import (
    PRESENT,
    UNKNOWN,
    compute_balanced_weights,
    get_stratification_labels,
)
from pyramatch.solvers.mkl_svm import compute_variance_scales
from pyramatch.solvers.one_vs_rest import compute_mean_diagonal

# The cost of an inversion is cubic in the sample count, and more samples hardly change so few
# weights.
_MAX_SAMPLES = 1200
_MIN_SAMPLES_PER_CLASS = 20
_RIDGE = 0.05
# Relative to the mean diagonal of a kernel. Normalizing by a lower variance would amplify the
# rounding errors of its features.
_MIN_RELATIVE_VARIANCE = 0.01
# The standard deviation of the prior on a weight, relative to its default value.
_PRIOR_STD = 1.2
# The fit with an alternative prior is accepted only if it lowers the loss by this many nats.
_MIN_ALTERNATIVE_GAIN = 3.0
# An alternative prior is skipped if its initial loss is this many times the best loss.
_MAX_ALTERNATIVE_LOSS_RATIO = 2.0
_MAX_ITERATIONS = 20
# The loss is in nats, summed over the samples. A lower relative improvement ends the optimization.
_TOLERANCE = 1e-4
# The last parameter p sets the logit scale to _INITIAL_LOGIT_SCALE · exp(_LOG_SCALE_UNIT · p). The
# unit makes the loss about as sensitive to p as to a weight, which the optimizer requires.
_INITIAL_LOGIT_SCALE = 10.0
_LOG_SCALE_UNIT = 0.1


def select_validation_subset(targets: Array, seed: int) -> Array:
    """Return the sorted indices of the samples to fit the weights on, given `Labels.targets`.

    A small set is returned in full. Of a large set, `seed` draws a stratified subsample, which
    omits some classes if it cannot hold `_MIN_SAMPLES_PER_CLASS` samples of each.
    """
    strata = get_stratification_labels(targets)
    rng = np.random.default_rng(seed)
    members = [rng.permutation(np.flatnonzero(strata == stratum)) for stratum in np.unique(strata)]
    sizes = np.array([len(indices) for indices in members])
    quota = _MIN_SAMPLES_PER_CLASS
    while quota < sizes.max() and sizes.clip(max=quota + 1).sum() <= _MAX_SAMPLES:
        quota += 1
    selected = [members[index][:quota] for index in rng.permutation(len(members))]
    return np.sort(np.concatenate(selected)[:_MAX_SAMPLES])


def fit_loo_weights(
    grams: Array,
    default_shares: Array,
    has_zero_prior: Array,
    targets: Array,
    groups: Array | None = None,
    alternative_masks: Sequence[Array] = (),
) -> Array:
    """Return the (kernels,) weights θ ≥ 0, with a sum of 1, that minimize the leave-one-out loss.

    Parameters
    ----------
    grams : ndarray of shape (kernels, n, n)
        The Gram matrices K_b.
    default_shares : ndarray of shape (kernels,)
        The fraction of the total variance that each kernel has at the mean of the prior.
    has_zero_prior : bool ndarray of shape (kernels,)
        The kernels whose prior mean is 0 instead. They get a weight only if it lowers the loss.
    targets : ndarray of shape (n,) or (n, classes)
        The `Labels.targets`.
    groups : ndarray of shape (n,), optional
        Group indices. The samples of a group are left out together.
    alternative_masks : sequence of bool ndarray of shape (kernels,), default=()
        Subsets of the kernels that may suffice alone. Each is also tried as the mean of the prior,
        since a few samples could not outweigh the prior on all the other kernels.
    """
    kernel_count = len(grams)
    sample_count = len(targets)
    mean_diagonals = np.array([compute_mean_diagonal(gram) for gram in grams])
    max_scales = 1 / (_MIN_RELATIVE_VARIANCE * mean_diagonals)
    # The optimized parameters are multipliers of these.
    default_weights = default_shares * np.minimum(compute_variance_scales(grams), max_scales)
    if not default_weights.any():
        return np.full(kernel_count, 1 / kernel_count)
    scaled_grams = _center_and_scale(grams, default_weights)
    groups = np.arange(sample_count) if groups is None else groups
    loss = _LogisticLoss(targets) if targets.ndim == 2 else _SoftmaxLoss(targets, groups)
    members_by_size = _batch_groups_by_size(groups)

    def compute_objective_and_gradient(
        parameters: Array, prior_means: Array
    ) -> tuple[float, Array]:
        multipliers = parameters[:-1]
        log_scale = _LOG_SCALE_UNIT * parameters[-1]
        logit_scale = _INITIAL_LOGIT_SCALE * np.exp(log_scale)

        gram = np.tensordot(multipliers.astype(np.float32), scaled_grams, 1) + 1
        gram[np.diag_indices_from(gram)] += _RIDGE
        inverse = _invert_positive_definite(gram)
        duals = inverse @ loss.regression_targets
        group_blocks = _GroupBlocks(inverse, members_by_size)
        residuals = group_blocks.solve(duals)
        scores = loss.regression_targets - residuals
        data_loss, logit_gradient = loss(logit_scale * scores)
        z_scores = (multipliers - prior_means) / _PRIOR_STD
        objective = data_loss + (z_scores @ z_scores + log_scale**2) / 2

        # Backpropagate through the residuals (A_GG)⁻¹ (AY)_G to the Gram matrix.
        dual_gradient = group_blocks.solve((-logit_scale * logit_gradient).astype(np.float32))
        gram_gradient = (
            inverse @ group_blocks.multiply_masked_outer(dual_gradient, residuals)
            - (inverse @ dual_gradient) @ duals.T
        )
        multiplier_gradient = np.tensordot(scaled_grams, gram_gradient, 2) + z_scores / _PRIOR_STD
        scale_gradient = logit_scale * (logit_gradient * scores).sum() + log_scale
        return objective, np.r_[multiplier_gradient, _LOG_SCALE_UNIT * scale_gradient]

    def fit_with_prior(prior_means: Array) -> OptimizeResult:
        return minimize(
            compute_objective_and_gradient,
            np.r_[prior_means, 0],
            args=(prior_means,),
            jac=True,
            method="L-BFGS-B",
            bounds=[*[(0, None)] * kernel_count, (-50, 50)],
            options={"maxiter": _MAX_ITERATIONS, "ftol": _TOLERANCE},
        )

    shares = np.einsum("bii->b", scaled_grams) / sample_count
    alternatives = [mask / shares[mask].sum() for mask in alternative_masks if shares[mask].any()]
    with limit_blas_threads():
        best_fit = fit_with_prior(np.where(has_zero_prior, 0.0, 1.0))
        for prior_means in alternatives:
            initial_loss, _ = compute_objective_and_gradient(np.r_[prior_means, 0], prior_means)
            if initial_loss < _MAX_ALTERNATIVE_LOSS_RATIO * best_fit.fun:
                fit = fit_with_prior(prior_means)
                if fit.fun + _MIN_ALTERNATIVE_GAIN < best_fit.fun:
                    best_fit = fit
    fitted_weights = best_fit.x[:-1] * default_weights
    weights: Array = fitted_weights if fitted_weights.any() else default_weights
    return weights / float(weights.sum())


def _center_and_scale(grams: Array, weights: Array) -> Array:
    """Return the centered `grams` times their `weights` in float32, with a total variance of 1."""
    # Centering precedes the conversion, since float32 would lose the variation beside a large mean.
    scaled_grams = np.empty(grams.shape, np.float32)
    for gram, weight, out in zip(grams, weights, scaled_grams, strict=True):
        means = gram.mean(axis=0)
        out[:] = weight * (gram - means - means[:, None] + means.mean())
    scaled_grams /= np.einsum("bii->", scaled_grams) / grams.shape[1]
    return scaled_grams


def _invert_positive_definite(matrix: Array) -> Array:
    """Return the inverse of the float32 `matrix`, in a third of the time of a general inversion."""
    cholesky_factor, _ = lapack.spotrf(matrix.T, lower=1)
    lower_triangle = np.tril(lapack.spotri(cholesky_factor, lower=1)[0])
    inverse: Array = lower_triangle + np.tril(lower_triangle, -1).T
    return inverse


def _batch_groups_by_size(groups: Array) -> list[Array]:
    """Return a (groups, size) array of sample indices for each group size in the (n,) `groups`."""
    order = np.argsort(groups, kind="stable")
    _, starts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
    return [order[starts[sizes == size, None] + np.arange(size)] for size in np.unique(sizes)]


class _GroupBlocks:
    """The diagonal blocks A_GG of the (n, n) `inverse` A, batched by the size of the group G."""

    def __init__(self, inverse: Array, members_by_size: list[Array]) -> None:
        self._inverse = inverse
        self._members_by_size = members_by_size
        self._block_inverses = [
            np.linalg.inv(inverse[members[:, :, None], members[:, None]])
            for members in members_by_size
        ]

    def solve(self, values: Array) -> Array:
        """Return the (n, k) array that is (A_GG)⁻¹ `values`_G in the rows of each group G."""
        solution = np.empty_like(values)
        for members, inverses in zip(self._members_by_size, self._block_inverses, strict=True):
            solution[members] = inverses @ values[members]
        return solution

    def multiply_masked_outer(self, left: Array, right: Array) -> Array:
        """Return the (n, n) M A, where M is `left` `right`ᵀ within groups and 0 between them."""
        product = np.empty_like(self._inverse)
        for members in self._members_by_size:
            blocks = left[members] @ right[members].swapaxes(1, 2)
            rows = self._inverse[members]
            product[members] = blocks * rows if members.shape[1] == 1 else blocks @ rows
        return product


class _SoftmaxLoss:
    """The softmax cross-entropy for (n,) `targets`, with the same total weight for each class."""

    def __init__(self, targets: Array, groups: Array) -> None:
        targets = np.unique(targets, return_inverse=True)[1]
        group_counts = np.bincount(np.unique([targets, groups], axis=1)[0])
        self.regression_targets = np.eye(len(group_counts), dtype=np.float32)[targets]
        # When its only group is left out, no weights can predict a class.
        is_predictable = group_counts[targets] > 1
        self._weights = (compute_balanced_weights(targets) * is_predictable)[:, None]

    def __call__(self, logits: Array) -> tuple[float, Array]:
        """Return the loss of the (n, classes) `logits`, and its gradient."""
        log_probabilities = log_softmax(logits, axis=1)
        loss = -(self._weights * self.regression_targets * log_probabilities).sum()
        return float(loss), self._weights * (np.exp(log_probabilities) - self.regression_targets)


class _LogisticLoss:
    """The logistic loss over the known entries of the (n, classes) `indicators`.

    The positive and the negative samples of a class have the same total weight.
    """

    def __init__(self, indicators: Array) -> None:
        is_known = indicators != UNKNOWN
        is_present = indicators == PRESENT
        is_absent = is_known & ~is_present
        present_counts = is_present.sum(axis=0)
        absent_counts = is_absent.sum(axis=0)
        prevalences = present_counts / is_known.sum(axis=0).clip(1)
        self.regression_targets = ((is_present - prevalences) * is_known).astype(np.float32)
        self._is_present = is_present
        self._weights = np.minimum(present_counts, absent_counts) * (
            is_present / present_counts.clip(1) + is_absent / absent_counts.clip(1)
        )

    def __call__(self, logits: Array) -> tuple[float, Array]:
        """Return the loss of the (n, classes) `logits`, and its gradient."""
        loss = (self._weights * (np.logaddexp(0, logits) - self._is_present * logits)).sum()
        return float(loss), self._weights * (expit(logits) - self._is_present)
