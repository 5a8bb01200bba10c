"""Calibrates class probabilities on held-out SVM scores s.

Single-label data uses a regularized multinomial regression:

    p(· | x) = softmax(a · s + β · rarity + (s - mean s) M),   rarity_c = mean log n - log n_c

One-vs-rest SVMs score a class with few training images n_c too low, and β corrects that. M
lets the score of one class affect the logits of the others (matrix scaling). With M = 0 and equal
class sizes, the most probable class is the one with the highest score.

Multi-label data uses one logistic regression for each class:

    logit p_c = a_c · s_c + b_c + (s - mean s) M_c

This is Platt scaling, in which M adds the evidence of co-occurring classes.

In both models, M is 0 if there are more than `MAX_MATRIX_CLASS_COUNT` classes.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import dia_array, diags_array
from scipy.special import expit, log_softmax

from pyramatch._runtime.arrays import Array
from pyramatch._runtime.blas import limit_blas_threads
from pyramatch.datasets.targets import (
    ABSENT,
    PRESENT,
    UNKNOWN,
    compute_balanced_weights,
)

#: M has classes² parameters. With more classes, there are too few held-out scores to determine
#: them, and fitting them takes far longer than computing the scores.
MAX_MATRIX_CLASS_COUNT = 500
# With more classes than that, a and β are fitted to a subsample of about this many scores.
_MAX_SCORE_COUNT = 5_000_000

# The a of the softmax without held-out scores. A class with a score of 1 is then about 7 times as
# probable as one with a score of -1.
_DEFAULT_LOGIT_SCALE = 1.0
_MIN_LOGIT_SCALE = 1e-2
# Gaussian priors, relative to a: the mean of β, whose standard deviation is 1, and the standard
# deviation of the entries of M. Noisy labels give a low a, so M cannot fit the noise.
_BETA_PRIOR_MEAN = 0.15
_MATRIX_PRIOR_STD = 0.125

# The a_c of Platt scaling without held-out scores. A score of 1 then has odds of about 7 to 1.
_DEFAULT_PLATT_SLOPE = 2.0
_MIN_PLATT_SLOPE = 1e-2
# Gaussian priors, for standardized scores: of a_c around 1, and of b_c and M around 0.
_PLATT_SLOPE_PRIOR_STD = 2.0
_PLATT_OFFSET_PRIOR_STD = 5.0
_PLATT_MATRIX_PRIOR_STD = 0.1
_MIN_SCORE_STD = 1e-6


class Calibration(NamedTuple):
    """The affine map from SVM scores s to logits: logit_scale · (s @ mixing + offsets).

    The probabilities are the softmax of the logits, or their sigmoid for multi-label data.
    """

    logit_scale: float
    #: (classes, classes). It is sparse and diagonal above `MAX_MATRIX_CLASS_COUNT` classes.
    mixing: Array | dia_array
    #: (classes,).
    offsets: Array

    def mix_scores(self, scores: Array) -> Array:
        """Return the (n, classes) `scores` @ mixing + offsets."""
        if isinstance(self.mixing, np.ndarray):
            mixed: Array = np.einsum("ni,ic->nc", scores, self.mixing)
        else:
            mixed = scores * self.mixing.diagonal()
        mixed += self.offsets
        return mixed

    def mix_weights(self, weights: Array) -> Array:
        """Return mixingᵀ @ `weights`, which folds the mixing into a (classes, k) linear model."""
        if not isinstance(self.mixing, np.ndarray):
            mixed: Array = np.multiply(
                weights, self.mixing.diagonal().astype(weights.dtype)[:, None], order="C"
            )
        elif weights.dtype == np.float32:
            with limit_blas_threads():
                mixed = self.mixing.T.astype(np.float32) @ weights
        else:
            mixed = np.einsum("ci,cd->di", weights, self.mixing, order="C")
        return mixed


def make_diagonal_mixing(diagonal: Array) -> Array | dia_array:
    """Return the `Calibration.mixing` that has the (classes,) `diagonal`, and is 0 elsewhere."""
    return np.diag(diagonal) if len(diagonal) <= MAX_MATRIX_CLASS_COUNT else diags_array(diagonal)


def fit_calibration(
    scores: Array,
    targets: Array,
    class_counts: Array,
    *,
    uses_matrix: bool,
    max_score_count: int = _MAX_SCORE_COUNT,
) -> Calibration:
    """Fit the softmax model to the (n, classes) held-out `scores` and (n,) class indices `targets`.

    `class_counts` holds the (classes,) n_c. M is fitted only if `uses_matrix` is set. All classes
    have the same total weight. With too many classes for M, at most about `max_score_count` scores
    are used.
    """
    class_count = len(class_counts)
    rarity = np.log(class_counts.max() / class_counts)
    rarity -= rarity.mean()
    mixing = make_diagonal_mixing(np.ones(class_count))
    offsets = np.zeros(class_count)
    # A class without held-out samples would have only negative examples, so it is not fitted.
    classes, targets = np.unique(targets, return_inverse=True)
    if len(classes) < 2:
        return Calibration(_DEFAULT_LOGIT_SCALE, mixing, _BETA_PRIOR_MEAN * rarity)
    if class_count > MAX_MATRIX_CLASS_COUNT:
        uses_matrix = False
        stride = -(-len(targets) * len(classes) // max_score_count)
        scores = scores[::stride]
        targets = targets[::stride]
    scores = scores[:, classes]
    with limit_blas_threads():
        fit = _fit_softmax(scores, targets, rarity[classes], np.empty((len(scores), 0)))
        if uses_matrix:
            mean = np.average(scores, axis=0, weights=compute_balanced_weights(targets))
            prior_std = _MATRIX_PRIOR_STD * fit.logit_scale
            fit = _fit_softmax(scores, targets, rarity[classes], prior_std * (scores - mean))
            mixing[np.ix_(classes, classes)] += prior_std * fit.matrix / fit.logit_scale
            offsets[classes] = -prior_std * mean @ fit.matrix / fit.logit_scale
    return Calibration(fit.logit_scale, mixing, offsets + fit.beta / fit.logit_scale * rarity)


def fit_multilabel_calibration(
    scores: Array, indicators: Array, *, uses_matrix: bool
) -> Calibration:
    """Fit Platt scaling to the (n, classes) held-out `scores` and `indicators`.

    M is fitted only if `uses_matrix` is set. The `logit_scale` of the result is 1.
    """
    class_count = indicators.shape[1]
    uses_matrix = uses_matrix and class_count <= MAX_MATRIX_CLASS_COUNT
    mixing = make_diagonal_mixing(np.full(class_count, _DEFAULT_PLATT_SLOPE))
    offsets = np.zeros(class_count)
    # Without both positive and negative examples, the threshold of a class is undetermined.
    has_positives = (indicators == PRESENT).any(axis=0)
    has_negatives = (indicators == ABSENT).any(axis=0)
    classes = np.flatnonzero(has_positives & has_negatives)
    if len(classes) == 0:
        return Calibration(1.0, mixing, offsets)
    means = scores.mean(axis=0)
    stds = np.maximum(scores.std(axis=0), _MIN_SCORE_STD)
    for class_index in classes:
        is_known = indicators[:, class_index] != UNKNOWN
        columns = np.r_[class_index, classes[(classes != class_index) & uses_matrix]]
        standardized = (scores[np.ix_(is_known, columns)] - means[columns]) / stds[columns]
        parameters = _fit_platt(standardized, indicators[is_known, class_index] == PRESENT)
        weights = parameters[1:] / stds[columns]
        offsets[class_index] = parameters[0] - means[columns] @ weights
        if isinstance(mixing, np.ndarray):
            mixing[columns, class_index] = weights
        else:
            mixing.data[0, class_index] = weights[0]
    return Calibration(1.0, mixing, offsets)


class _SoftmaxFit(NamedTuple):
    """The parameters of softmax(logit_scale · s + beta · rarity + covariates @ matrix)."""

    logit_scale: float
    beta: float
    matrix: Array


def _fit_softmax(scores: Array, targets: Array, rarity: Array, covariates: Array) -> _SoftmaxFit:
    """Return the MAP estimate for the (n, classes) `scores` and (n,) `targets`.

    The (k, classes) matrix that multiplies the (n, k) `covariates` has a standard normal prior.
    """
    class_count = len(rarity)
    weights = compute_balanced_weights(targets)[:, None]
    # Platt's soft targets: n held-out samples without an error do not justify a probability of 1.
    smoothing = 1 / (len(targets) + 2)
    soft_targets = np.full(scores.shape, smoothing / (class_count - 1))
    soft_targets[np.arange(len(targets)), targets] = 1 - smoothing
    adjusted_scores = scores + _BETA_PRIOR_MEAN * rarity

    def compute_loss_and_gradient(parameters: Array) -> tuple[float, Array]:
        logit_scale = parameters[0]
        # The difference between β and its prior mean.
        beta_deviation = parameters[1]
        matrix = parameters[2:].reshape(-1, class_count)
        logits = logit_scale * adjusted_scores + beta_deviation * rarity + covariates @ matrix
        log_probabilities = log_softmax(logits, axis=1)
        loss = (parameters[1:] ** 2).sum() / 2 - (weights * soft_targets * log_probabilities).sum()
        logit_gradient = weights * (np.exp(log_probabilities) - soft_targets)
        scale_gradient = (logit_gradient * adjusted_scores).sum()
        beta_gradient = (logit_gradient * rarity).sum() + beta_deviation
        matrix_gradient = covariates.T @ logit_gradient + matrix
        return loss, np.r_[scale_gradient, beta_gradient, matrix_gradient.ravel()]

    initial = np.r_[_DEFAULT_LOGIT_SCALE, np.zeros(1 + covariates.shape[1] * class_count)]
    bounds = [(_MIN_LOGIT_SCALE, None), *[(None, None)] * (len(initial) - 1)]
    optimum = minimize(
        compute_loss_and_gradient, initial, jac=True, method="L-BFGS-B", bounds=bounds
    ).x
    return _SoftmaxFit(
        logit_scale=float(optimum[0]),
        beta=float(_BETA_PRIOR_MEAN * optimum[0] + optimum[1]),
        matrix=optimum[2:].reshape(-1, class_count),
    )


def _fit_platt(scores: Array, is_present: Array) -> Array:
    """Return the MAP estimate [b_c, a_c, *M_c] for one class c, given the (n,) `is_present`.

    The first column of the standardized (n, k) `scores` is that of class c.
    """
    design_matrix = np.column_stack([np.ones(len(scores)), scores])
    other_count = scores.shape[1] - 1
    # Platt's soft targets: held-out samples without an error do not justify a probability of 1.
    soft_targets = np.where(
        is_present, 1 - 1 / (is_present.sum() + 2), 1 / ((~is_present).sum() + 2)
    )
    prior_means = np.r_[0.0, 1.0, np.zeros(other_count)]
    prior_stds = np.r_[
        _PLATT_OFFSET_PRIOR_STD, _PLATT_SLOPE_PRIOR_STD, [_PLATT_MATRIX_PRIOR_STD] * other_count
    ]

    def compute_loss_and_gradient(parameters: Array) -> tuple[float, Array]:
        logits = design_matrix @ parameters
        z_scores = (parameters - prior_means) / prior_stds
        loss = np.logaddexp(0, logits).sum() - soft_targets @ logits + z_scores @ z_scores / 2
        return loss, (expit(logits) - soft_targets) @ design_matrix + z_scores / prior_stds

    bounds = [(None, None), (_MIN_PLATT_SLOPE, None), *[(None, None)] * other_count]
    with limit_blas_threads():
        optimum: Array = minimize(
            compute_loss_and_gradient, prior_means, jac=True, method="L-BFGS-B", bounds=bounds
        ).x
    return optimum
