"""Nested cross-validation on the features that training computes anyway.

Each fold is scored with kernel weights, references, a C and a calibration from the other folds.
Only the projections and dictionaries are shared.
"""

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch.config.pipeline import PipelineConfig
from pyramatch.datasets.folds import DEFAULT_FOLD_COUNT, Fold, FoldPlan, OutOfFoldScores
from pyramatch.datasets.targets import Labels
from pyramatch.heads.base import Head, HeadContext
from pyramatch.heads.training_features import TrainingFeatures

# With this many scored images, the standard error is under two points, and more folds are slow.
_MIN_SCORED_IMAGE_COUNT = 600


def supports_nested_cv(config: PipelineConfig) -> bool:
    """Return whether the features of `config` have a version without the labels of each fold."""
    return not (config.reference and config.learns_kernel_weights)


def plan_outer_folds(labels: Labels, config: PipelineConfig, seed: int) -> FoldPlan:
    """Return the folds that estimate the accuracy on `labels`."""
    if not supports_nested_cv(config):
        return FoldPlan()
    rng = np.random.default_rng([seed, DEFAULT_FOLD_COUNT])
    return FoldPlan.create(labels, DEFAULT_FOLD_COUNT, rng).truncate(_MIN_SCORED_IMAGE_COUNT)


def score_outer_folds(
    plan: FoldPlan,
    head_type: type[Head],
    features: TrainingFeatures,
    labels: Labels,
    context: HeadContext,
) -> OutOfFoldScores:
    """Return the scores of the images that `plan` holds out, from heads of `head_type`."""

    def score_fold(fold: Fold) -> Array:
        return head_type.score_fold(features.get_fold_version(fold), labels, fold, context)

    return plan.cross_validate(score_fold, (len(labels.classes),), "Estimating accuracy")
