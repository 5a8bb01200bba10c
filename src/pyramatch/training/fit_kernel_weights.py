"""Fitting of the weights of the kernel's parts, which can remove an optional channel."""

import itertools
from dataclasses import replace

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch.datasets.folds import FoldPlan
from pyramatch.datasets.targets import Labels
from pyramatch.features.extractor import FeatureExtractor, KernelWeights
from pyramatch.heads.training_features import TrainingFeatures
from pyramatch.solvers.mkl_loo import fit_loo_weights, select_validation_subset
from pyramatch.solvers.mkl_svm import fit_mkl_weights
from pyramatch.solvers.one_vs_rest import compute_kernel_variance
from pyramatch.training.context import TrainingContext

# An optional channel with a smaller share of the kernel's variance is not worth computing.
_MIN_VARIANCE_SHARE = 0.05


def fit_kernel_weights(
    extractor: FeatureExtractor,
    features: TrainingFeatures,
    labels: Labels,
    plan: FoldPlan,
    context: TrainingContext,
) -> tuple[FeatureExtractor, TrainingFeatures]:
    """Return `extractor` and its `features` with kernel weights that are fitted to `labels`.

    The features get a version for each fold of `plan`, with weights from its training images.
    """
    kernel = extractor.kernel
    pooled = features.pooled
    # The weights are fitted to these images, on a Gram matrix for each group of parts.
    sample = np.arange(len(labels.targets))
    if extractor.config.kernel.weighting == "validated":
        sample = select_validation_subset(labels.targets, context.seed)
    group_grams = kernel.compute_group_grams(pooled, sample, context.n_jobs)

    weights = _fit_weights(extractor, group_grams, labels.subset(sample), context)
    fold_weights = []
    for fold in plan.folds:
        rows = np.flatnonzero(np.isin(sample, fold.training))
        fold_labels = labels.subset(sample[rows])
        fold_weights.append(
            _fit_weights(extractor, group_grams[:, rows[:, None], rows], fold_labels, context)
        )

    # Each set of weights gives a Gram matrix of all images.
    thetas = np.array([version.theta for version in (weights, *fold_weights)])
    if len(sample) == len(labels.targets):
        gram, *fold_grams = [np.einsum("g,gij->ij", theta, group_grams) for theta in thetas]
    else:
        del group_grams
        gram, *fold_grams = kernel.compute_weighted_grams(thetas, pooled, context.n_jobs)

    fold_versions = {
        fold: TrainingFeatures(replace(kernel, theta=version.theta), lambda: pooled, fold_gram)
        for fold, version, fold_gram in zip(plan.folds, fold_weights, fold_grams, strict=True)
    }
    weighted = _apply_weights(extractor, weights)
    used_parts = [
        values
        for part, values in zip(kernel.parts, pooled, strict=True)
        if part.channel in weighted.parameters
    ]
    return weighted, TrainingFeatures(weighted.kernel, lambda: used_parts, gram, fold_versions)


def _fit_weights(
    extractor: FeatureExtractor, grams: Array, labels: Labels, context: TrainingContext
) -> KernelWeights:
    """Return the weights for the (groups, n, n) `grams`, with 0 for a weak optional channel."""
    channels = extractor.group_channels
    optional_channels = extractor.optional_channels
    if extractor.config.kernel.weighting == "validated":
        is_optional = np.isin(channels, optional_channels)
        # The position coordinates may carry all the information of the finer levels.
        has_zero_prior = is_optional | [part.level > 0 for part in extractor.kernel.parts]
        prior = replace(extractor.kernel, theta=(1.0,) * len(channels)).compute_group_shares()
        # Each optional channel, and each of its parts, is also tried alone.
        subsets = [channels == name for name in optional_channels]
        subsets += list(np.eye(len(channels), dtype=bool)[is_optional])
        theta = fit_loo_weights(
            grams, prior, has_zero_prior, labels.targets, labels.groups, subsets
        )
    else:
        theta = fit_mkl_weights(grams, labels.targets, context.config.head.penalty, context.n_jobs)

    variances = theta * [max(0, compute_kernel_variance(gram)) for gram in grams]
    min_variance = _MIN_VARIANCE_SHARE * variances.sum()
    weak = [name for name in optional_channels if variances[channels == name].sum() < min_variance]
    is_used = ~np.isin(channels, weak)
    theta = theta * is_used / theta[is_used].sum()
    variances = variances * is_used
    shares = variances / variances.sum() if variances.any() else theta
    return KernelWeights(tuple(theta.tolist()), tuple(shares.tolist()))


def _apply_weights(extractor: FeatureExtractor, weights: KernelWeights) -> FeatureExtractor:
    """Return `extractor` with `weights`, and without the optional channels whose weight is 0."""
    channels = extractor.group_channels
    theta = np.array(weights.theta)
    unused = [name for name in extractor.optional_channels if not theta[channels == name].any()]
    is_used = ~np.isin(channels, unused)
    return replace(
        extractor,
        parameters={
            name: parameters
            for name, parameters in extractor.parameters.items()
            if name not in unused
        },
        kernel_weights=KernelWeights(
            tuple(itertools.compress(weights.theta, is_used)),
            tuple(itertools.compress(weights.variance_shares, is_used)),
        ),
    )
