"""What the SVM heads share: one-vs-rest SVMs whose C and calibration are cross-validated."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self, override

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch._runtime.blas import limit_blas_threads
from pyramatch._runtime.progress import track_progress
from pyramatch.datasets.folds import DEFAULT_FOLD_COUNT, Fold, FoldPlan
from pyramatch.datasets.targets import Labels, get_stratification_labels
from pyramatch.heads.base import Head, HeadContext
from pyramatch.heads.training_features import TrainingFeatures
from pyramatch.kernels.pyramid_kernel import PyramidKernel
lazy from pyramatch.solvers.model_selection import select_and_calibrate
lazy from pyramatch.solvers.one_vs_rest import (
    compute_kernel_variance,
    compute_mean_diagonal,
    fit_one_vs_rest,
)

#: Relative to the diagonal. The solver keeps the kernel in float32, and would fit its rounding.
MIN_KERNEL_VARIANCE = 1e-3

#: Returns a fold's kernel within its training images, and from its held-out images to those.
type FoldKernels = Callable[[Fold], tuple[Array, Array]]


class SvmSolution(NamedTuple):
    """Calibrated SVMs: score_c = Σ_i weights[c, i] · input_i + bias[c].

    The inputs are kernel values with the support vectors in the dual form, and the features in the
    primal form.
    """

    weights: Array
    bias: Array
    logit_scale: float
    penalty: float
    is_multilabel: bool


class SvmHead(Head):
    """A head that stores an `SvmSolution` in some form."""

    @classmethod
    @override
    def score_fold(
        cls, features: TrainingFeatures, labels: Labels, fold: Fold, context: HeadContext
    ) -> Array:
        if context.config.centers_features:
            return super().score_fold(features, labels, fold, context)
        # Slices of the Gram matrix are much faster than a head in its stored form.
        gram = features.get_gram(context.n_jobs)
        training_gram = gram[np.ix_(fold.training, fold.training)]
        support, solution = fit_dual_svm(training_gram, labels.subset(fold.training), context)
        kernel_values = gram[np.ix_(fold.testing, fold.training[support])]
        return compute_linear_scores(kernel_values, solution.weights, solution.bias)

    @classmethod
    def _create(cls, kernel: PyramidKernel, solution: SvmSolution, **fields: Any) -> Self:
        return cls(
            kernel=kernel,
            bias=solution.bias,
            logit_scale=solution.logit_scale,
            is_multilabel=solution.is_multilabel,
            penalty=solution.penalty,
            **fields,
        )


def compute_linear_scores(inputs: Array, weights: Array, bias: Array) -> Array:
    """Return the (n, classes) scores of (n, k) `inputs` for (classes, k) `weights` and `bias`."""
    # Unlike BLAS, einsum gives a row the same bits in any batch.
    scores: Array = np.einsum("ni,ci->nc", inputs, weights) + bias
    return scores


def plan_inner_folds(labels: Labels, seed: int) -> FoldPlan:
    """Return the folds that select C. There are none if no class in `labels` has two groups."""
    class_sizes = np.bincount(get_stratification_labels(labels.targets))
    # With more folds than a class has images, being held out would itself make a class rare.
    fold_count = int(np.clip(np.median(class_sizes[class_sizes > 0]), 2, DEFAULT_FOLD_COUNT))
    return FoldPlan.create(labels, fold_count, np.random.default_rng(seed))


def fit_dual_svm(
    gram: Array,
    labels: Labels,
    context: HeadContext,
    compute_fold_kernels: FoldKernels | None = None,
) -> tuple[Array, SvmSolution]:
    """Return the indices of the support vectors and the dual solution for the (n, n) `gram`.

    Out-of-fold scores select C unless it is given, and fit the calibration, which is folded into
    the weights. `compute_fold_kernels` is for features that differ between folds.
    """
    config = context.config
    candidates = config.penalty_candidates if config.penalty is None else (config.penalty,)
    kernel_scale = compute_mean_diagonal(gram)
    if config.scales_by_variance:
        kernel_scale = max(compute_kernel_variance(gram), MIN_KERNEL_VARIANCE * kernel_scale)
    # Scaling C is equivalent to scaling the kernel, and needs no copy of the matrix.
    penalties = [candidate / kernel_scale for candidate in candidates]
    score_shape = (len(penalties), len(labels.classes))

    def slice_gram(fold: Fold) -> tuple[Array, Array]:
        return gram[np.ix_(fold.training, fold.training)], gram[np.ix_(fold.testing, fold.training)]

    def score_fold(fold: Fold) -> Array:
        training_gram, testing_gram = (compute_fold_kernels or slice_gram)(fold)
        targets = labels.targets[fold.training]
        solutions = fit_one_vs_rest(training_gram, targets, penalties, context.n_jobs)
        scores = np.empty((len(fold.testing), *score_shape))
        for class_index, (duals, biases) in enumerate(solutions):
            scores[..., class_index] = np.einsum("pi,ni->pn", duals, testing_gram).T + biases
        return scores

    plan = plan_inner_folds(labels, context.seed)
    out_of_fold = plan.cross_validate(score_fold, score_shape, "Cross-validating")
    best, calibration = select_and_calibrate(
        out_of_fold.scores.swapaxes(0, 1),
        out_of_fold.indices,
        labels,
        uses_matrix=config.uses_matrix_calibration,
    )
    del out_of_fold

    solutions = fit_one_vs_rest(gram, labels.targets, [penalties[best]], context.n_jobs)
    solutions = track_progress(solutions, len(labels.classes), "Training")
    duals, biases = map(np.concatenate, zip(*solutions, strict=True))
    support = np.flatnonzero(duals.any(axis=0))
    return support, SvmSolution(
        weights=calibration.mix_weights(duals[:, support]),
        bias=biases @ calibration.mixing + calibration.offsets,
        logit_scale=calibration.logit_scale,
        penalty=candidates[best],
        is_multilabel=labels.is_multilabel,
    )


def fit_centered_svm(
    features: TrainingFeatures, labels: Labels, context: HeadContext
) -> SvmSolution:
    """Return the float64 primal solution for short `features`, which may differ between folds.

    Centering changes no SVM, but it makes C relative to the variance of the features.
    """
    vectors = features.kernel.compute_vectors(features.blocks)
    mean = vectors.mean(axis=0, dtype=np.float64)

    def compute_fold_kernels(fold: Fold) -> tuple[Array, Array]:
        centered = features.kernel.compute_vectors(features.get_fold_version(fold).blocks) - mean
        training = centered[fold.training]
        return _multiply(training, training.T), _multiply(centered[fold.testing], training.T)

    centered = vectors - mean
    gram = _multiply(centered, centered.T)
    support, solution = fit_dual_svm(gram, labels, context, compute_fold_kernels)
    weights = _multiply(solution.weights, centered[support])
    bias = solution.bias - np.einsum("cd,d->c", weights, mean)
    return solution._replace(weights=weights, bias=bias)


def select_penalty(features: TrainingFeatures, labels: Labels, context: HeadContext) -> float:
    """Return the C that an SVM head of `features` and `labels` would have."""
    config = context.config
    if config.penalty is not None:
        return config.penalty
    if not plan_inner_folds(labels, context.seed).folds:
        return config.penalty_candidates[len(config.penalty_candidates) // 2]
    if config.centers_features:
        return fit_centered_svm(features, labels, context).penalty
    _, solution = fit_dual_svm(features.get_gram(context.n_jobs), labels, context)
    return solution.penalty


def _multiply(left: Array, right: Array) -> Array:
    with limit_blas_threads():
        product: Array = left @ right
    return product
