"""SVMs on subsets of one training set, which share its dictionary and its Gram matrix."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch.config.pipeline import PipelineConfig
from pyramatch.datasets.targets import Labels
from pyramatch.heads.base import HeadContext
from pyramatch.heads.registry import select_head_type
from pyramatch.heads.svm import SvmHead, compute_linear_scores, fit_dual_svm
from pyramatch.images.load import ImageSource
from pyramatch.training.context import TrainingContext, TrainingData
from pyramatch.training.fit_pipeline import fit_pipeline


class SharedGram(NamedTuple):
    """The kernel values of n training images and m test images, from features without labels."""

    #: (n, n).
    training_gram: Array
    #: (m, n).
    testing_gram: Array
    feature_count: int

    def compute_scores(self, rows: Array, labels: Labels, context: HeadContext) -> Array:
        """Return the (m, classes) scores of SVMs on the training images `rows` with `labels`."""
        support, solution = fit_dual_svm(self.training_gram[np.ix_(rows, rows)], labels, context)
        kernel_values = self.testing_gram.take(rows[support], axis=1)
        return compute_linear_scores(kernel_values, solution.weights, solution.bias)


def can_share_gram(config: PipelineConfig, image_count: int) -> bool:
    """Return whether training on `image_count` images with `config` needs only a `SharedGram`."""
    if config.features_use_labels or config.head.is_out_of_core(image_count):
        return False
    return issubclass(select_head_type(config, image_count), SvmHead)


def compute_shared_gram(
    training: Sequence[ImageSource], testing: Sequence[ImageSource], context: TrainingContext
) -> SharedGram:
    """Return the kernel values from a pipeline that is fitted to the images `training` alone."""
    n_jobs = context.n_jobs
    fitted = fit_pipeline(TrainingData(training, labels=None), context)
    testing_gram = fitted.pipeline.compute_gram(
        testing, fitted.features.blocks, n_jobs, context.cache
    )
    feature_count = fitted.pipeline.kernel.feature_count
    return SharedGram(fitted.features.get_gram(n_jobs), testing_gram, feature_count)
