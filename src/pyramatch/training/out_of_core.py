"""Training on more than `exact_limit` images, in memory that hardly grows with their number.

The pipeline and C are fitted to a subsample. All features then go to disk, and a linear solver
passes over them. Held-out folds calibrate the probabilities, and are trained on last.
"""

import contextlib
import math
from typing import NamedTuple

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch._runtime.parallel import make_slices
from pyramatch._runtime.progress import log_notice
from pyramatch.config.pipeline import HeadConfig
from pyramatch.datasets.folds import (
    DEFAULT_FOLD_COUNT,
    NO_FOLD,
    Fold,
    FoldPlan,
    OutOfFoldScores,
    assign_folds,
)
from pyramatch.datasets.targets import Labels, get_stratification_labels
from pyramatch.features.batching import get_batch_size, iterate_feature_batches
from pyramatch.heads.base import Head
from pyramatch.heads.linear import PrimalSvmHead
from pyramatch.heads.svm import MIN_KERNEL_VARIANCE, SvmSolution, select_penalty
from pyramatch.model import FeaturePipeline
from pyramatch.solvers.calibration import MAX_MATRIX_CLASS_COUNT, Calibration
from pyramatch.solvers.dual_cd import LinearSolution, ShardedSvm
from pyramatch.solvers.model_selection import select_and_calibrate
from pyramatch.storage.spill_file import SpillFile
from pyramatch.training.context import TrainingContext, TrainingData
from pyramatch.training.fit_pipeline import draw_subsample, fit_pipeline
from pyramatch.training.shards import ShardStore

_MAX_FOLD_SIZE = 5000
# Folds are added until they have trained on about this many images in total. With 144 classes of
# 55 images, calibrating on all five folds gains 2.5 points over two.
_CROSS_VALIDATION_BUDGET = 50_000
_PASSES_PER_FOLD = 3
_FINAL_PASSES = 2


class _ImageOrder(NamedTuple):
    """The order of the images on disk: the subsample, and then the others fold by fold."""

    indices: Array
    #: The fold of each image in that order, or `NO_FOLD`. No image of the subsample is in fold 0.
    fold_assignments: Array
    subsample_size: int


def fit_out_of_core(
    data: TrainingData, head_type: type[Head], context: TrainingContext, *, cross_validate: bool
) -> tuple[FeaturePipeline, Head, OutOfFoldScores]:
    """Return the pipeline and the head for `data`, and scores if `cross_validate` is set.

    Neither the pipeline nor C has seen the images of those scores.
    """
    assert issubclass(head_type, PrimalSvmHead), "only a primal SVM can be trained out of core"
    config = context.config
    log_notice(
        f"{len(data.images):,} images are more than exact_limit={config.head.exact_limit}, so "
        "their features go to disk and a linear solver trains on them."
    )
    rng = np.random.default_rng(context.seed)
    order = _order_images(data.get_labels(), context, rng)
    data = data.subset(order.indices)
    labels = data.get_labels()
    plan = FoldPlan.from_assignments(order.fold_assignments)

    with contextlib.closing(SpillFile()) as spill_file:
        shards = ShardStore(spill_file, len(data.images))
        pipeline, penalty = _write_shards(shards, data, order.subsample_size, context)
        svm = ShardedSvm(
            pipeline.kernel.base,
            shards.read,
            shards.row_slices,
            labels,
            penalty,
            _get_min_variance(config.head),
            context.seed,
            context.n_jobs,
        )
        out_of_fold, solution = _train_svm(svm, plan, labels)
        del svm

    calibration = _calibrate(out_of_fold, np.sort(out_of_fold.indices), labels, config.head)
    weights = calibration.mix_weights(solution.weights)
    bias = calibration.mix_scores(solution.bias[None])[0]
    del solution  # With many classes, each copy of the weights takes gigabytes.
    calibrated = SvmSolution(
        weights=weights.astype(np.float64) if config.head.centers_features else weights,
        bias=bias,
        logit_scale=calibration.logit_scale,
        penalty=penalty,
        is_multilabel=labels.is_multilabel,
    )
    head = head_type.from_solution(pipeline.kernel, calibrated)
    if not (cross_validate and plan.folds):
        return pipeline, head, OutOfFoldScores(0, order.indices[:0], out_of_fold.scores[:0].copy())
    estimate = _score_first_fold(plan.folds[0], out_of_fold, labels, config.head, rng)
    return pipeline, head, estimate._replace(indices=order.indices[estimate.indices])


def _order_images(
    labels: Labels, context: TrainingContext, rng: np.random.Generator
) -> _ImageOrder:
    """Draw the folds and the subsample of `labels`, and return the resulting order on disk."""
    config = context.config
    image_count = len(labels.targets)
    assignments = assign_folds(labels, max(DEFAULT_FOLD_COUNT, image_count // _MAX_FOLD_SIZE), rng)
    assignments[assignments >= math.ceil(_CROSS_VALIDATION_BUDGET / image_count)] = NO_FOLD
    candidates = np.flatnonzero(assignments != 0)
    strata = get_stratification_labels(labels.targets)[candidates]
    subsample = candidates[draw_subsample(strata, context, rng)]
    subsample = rng.permutation(subsample)
    others = rng.permutation(np.setdiff1d(np.arange(image_count), subsample))
    if config.reference:
        # A reference's match with itself would leak its label.
        assignments[np.isin(labels.group_indices, labels.group_indices[subsample])] = NO_FOLD
    indices = np.r_[subsample, others[np.argsort(assignments[others], kind="stable")]]
    return _ImageOrder(indices, assignments[indices], len(subsample))


def _write_shards(
    shards: ShardStore, data: TrainingData, subsample_size: int, context: TrainingContext
) -> tuple[FeaturePipeline, float]:
    """Fit the pipeline and C to the first `subsample_size` images, and write all features."""
    subsample = np.arange(subsample_size)
    pipeline, features = fit_pipeline(data, context, subsample=subsample)
    shard_size = context.shard_size or get_batch_size(pipeline.extractor)
    for rows in make_slices(subsample_size, shard_size):
        shards.append([part.select_rows(rows) for part in features.blocks])
    penalty = select_penalty(features, data.get_labels().subset(subsample), context.head_context)
    del features
    other_images = data.images[subsample_size:]
    for batch in iterate_feature_batches(
        pipeline.extractor, other_images, context.n_jobs, context.cache, batch_size=shard_size
    ):
        shards.append(pipeline.transform_features(batch.get_features(), context.n_jobs))
        del batch  # Otherwise it stays in memory while the next one is extracted.
    return pipeline, penalty


def _get_min_variance(config: HeadConfig) -> float:
    """Return the `ShardedSvm` argument that scales C as the in-memory solver does."""
    if config.centers_features:
        return 0.0
    return MIN_KERNEL_VARIANCE if config.scales_by_variance else 1.0


def _train_svm(
    svm: ShardedSvm, plan: FoldPlan, labels: Labels
) -> tuple[OutOfFoldScores, LinearSolution]:
    """Score each fold of `plan`, and then continue from the last fold's solution on all images."""
    image_count = len(labels.targets)
    class_count = len(labels.classes)

    def score_fold(fold: Fold) -> Array:
        is_held_out = np.isin(np.arange(image_count), fold.testing)
        svm.reset()
        solution = svm.train(~is_held_out, _PASSES_PER_FOLD, "Training without a fold")
        return svm.compute_scores(solution, is_held_out)

    # With many classes, the scores are the largest array.
    dtype = np.float64 if class_count <= MAX_MATRIX_CLASS_COUNT else np.float32
    out_of_fold = plan.cross_validate(score_fold, (class_count,), "Cross-validating", dtype)
    solution = svm.train(np.ones(image_count, bool), _FINAL_PASSES, "Training")
    return out_of_fold, svm.remove_centering(solution)


def _calibrate(
    out_of_fold: OutOfFoldScores, indices: Array, labels: Labels, config: HeadConfig
) -> Calibration:
    """Return the calibration that the `out_of_fold` scores of the images at `indices` give."""
    scores = out_of_fold.get_scores(indices)
    _, calibration = select_and_calibrate(
        scores[None], indices, labels, uses_matrix=config.uses_matrix_calibration
    )
    return calibration


def _score_first_fold(
    fold: Fold,
    out_of_fold: OutOfFoldScores,
    labels: Labels,
    config: HeadConfig,
    rng: np.random.Generator,
) -> OutOfFoldScores:
    """Return the scores of `fold`, each half under a calibration that has not seen that half."""
    groups = labels.group_indices[fold.testing]
    is_first_half = np.isin(groups, rng.permutation(np.unique(groups))[::2])
    halves = [fold.testing[is_first_half], fold.testing[~is_first_half]]
    scores = []
    for half in halves:
        calibration = _calibrate(
            out_of_fold, np.setdiff1d(out_of_fold.indices, half), labels, config
        )
        scores.append(calibration.mix_scores(out_of_fold.get_scores(half)))
    return OutOfFoldScores(1, np.concatenate(halves), np.vstack(scores))
