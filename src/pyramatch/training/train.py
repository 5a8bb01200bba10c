"""From labeled images to a model. The command line and the estimators both call `train`."""

from typing import NamedTuple

import numpy as np

from pyramatch.datasets.folds import FoldPlan, OutOfFoldScores
from pyramatch.features.loader import ImageLoader
from pyramatch.heads.registry import select_head_type
from pyramatch.model import Model, TrainingRecord
from pyramatch.training.context import TrainingContext, TrainingData
from pyramatch.training.fit_pipeline import fit_pipeline
from pyramatch.training.nested_cv import plan_outer_folds, score_outer_folds
from pyramatch.training.out_of_core import fit_out_of_core
from pyramatch.training.resources import check_resources
from pyramatch.training.screening import Screening, log_lost_detail, screen_and_run


class TrainingResult(NamedTuple):
    """A model, the images that it was trained on, and its cross-validation."""

    model: Model
    screening: Screening
    #: Its indices refer to `screening.data`. It is empty without cross-validation.
    out_of_fold: OutOfFoldScores


def train(
    data: TrainingData, context: TrainingContext, *, strict: bool, cross_validate: bool
) -> TrainingResult:
    """Check the resources, screen a user's `data`, and call `fit_model` on the usable images.

    An unusable image raises `ImageError` if `strict`, and is skipped with a warning otherwise.
    """
    labels = data.get_labels()
    labels.check_class_count()
    check_resources(len(data.images), len(labels.classes), context.settings)

    def fit_screened(screening: Screening) -> TrainingResult:
        usable = screening.data
        assert usable.metadata is not None
        if screening.errors:  # The remaining images may be few enough to be trained in memory.
            check_resources(len(usable.images), len(usable.get_labels().classes), context.settings)
        log_lost_detail(usable.metadata, context.method, context.config.extractor.image)
        model, out_of_fold = fit_model(usable, context, cross_validate=cross_validate)
        return TrainingResult(model, screening, out_of_fold)

    loader = ImageLoader.from_config(context.config.extractor)
    return screen_and_run(data, loader, context.n_jobs, context.cache, fit_screened, strict=strict)


def fit_model(
    data: TrainingData, context: TrainingContext, *, cross_validate: bool = False
) -> tuple[Model, OutOfFoldScores]:
    """Fit every stage to `data` and to the references of `context`, and to no other image.

    With `cross_validate`, the second result has scores of held-out images. The model is the same.
    """
    labels = data.get_labels()
    labels.check_trainable()
    config = context.config
    head_type = select_head_type(config, len(data.images))

    if config.head.is_out_of_core(len(data.images)):
        pipeline, head, out_of_fold = fit_out_of_core(
            data, head_type, context, cross_validate=cross_validate
        )
    else:
        plan = plan_outer_folds(labels, config, context.seed) if cross_validate else FoldPlan()
        # The projections and dictionaries, and then any kernel weights and reference transform.
        pipeline, features = fit_pipeline(data, context, plan=plan)
        out_of_fold = score_outer_folds(plan, head_type, features, labels, context.head_context)
        # The head cross-validates its own penalty and calibration.
        head = head_type.fit(features, labels, context.head_context)

    hashes = np.empty(0, np.uint64) if data.metadata is None else data.metadata["content_hash"]
    record = TrainingRecord(
        context.method,
        context.settings,
        context.seed,
        len(data.images),
        labels.counts,
        np.unique(hashes),
    )
    return Model(pipeline.extractor, pipeline.reference, head, labels.classes, record), out_of_fold
