"""Fitting of the stages before the head."""

from typing import NamedTuple

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch.config.pipeline import PipelineConfig
from pyramatch.config.validation import check_code_lengths, check_feature_count
from pyramatch.datasets.folds import FoldPlan
from pyramatch.datasets.targets import get_stratification_labels
from pyramatch.descriptors.backbone.base import Backbone
from pyramatch.errors import DataError
from pyramatch.features.batching import extract_features
from pyramatch.features.extractor import FeatureExtractor
from pyramatch.features.fit import fit_channels
from pyramatch.features.loader import ImageLoader
from pyramatch.features.sampling import DescriptorSampler, draw_stratified_indices
from pyramatch.heads.training_features import TrainingFeatures
from pyramatch.images.intensity import IntensityRanges
from pyramatch.images.metadata import list_statistics
from pyramatch.model import FeaturePipeline
from pyramatch.references.fit import fit_reference_transform
from pyramatch.references.transform import convert_to_features
from pyramatch.training.context import TrainingContext, TrainingData
from pyramatch.training.fit_kernel_weights import fit_kernel_weights

# Kernel weights and C converge with fewer images than a set of references does.
_SUBSAMPLE_SIZE = 2000
_REFERENCE_SUBSAMPLE_SIZE = 5000


class FittedPipeline(NamedTuple):
    """A pipeline, and its output for the images that it was fitted to."""

    pipeline: FeaturePipeline
    features: TrainingFeatures


def fit_pipeline(
    data: TrainingData,
    context: TrainingContext,
    *,
    plan: FoldPlan = FoldPlan(),  # noqa: B008
    subsample: Array | None = None,
) -> FittedPipeline:
    """Fit the extractor, then any kernel weights, and then any reference transform to `data`.

    The features get a version for each fold of `plan`. With `subsample`, the stages and the
    features use only the images at those indices, but the intensity ranges still fit all images.
    """
    config = context.config
    if data.labels is None and config.extractor.kernel.weighting == "learned":
        raise DataError("learning the kernel weights needs labels")
    if data.labels is None and requires_labels(context):
        raise DataError("the reference descriptor needs labels, or a set of references")
    ranges = IntensityRanges.fit([] if data.metadata is None else list_statistics(data.metadata))
    if context.references:
        # A reference set stores its images in 8 bits.
        ranges = ranges.admit_uint8()
    if subsample is not None:
        data = data.subset(subsample)

    # The closure needs a name that `fit_kernel_weights` does not rebind.
    unweighted = extractor = fit_extractor(data, ranges, context)
    features = TrainingFeatures(
        extractor.kernel,
        lambda: extract_features(unweighted, data.images, context.n_jobs, context.cache),
    )
    if data.labels and config.learns_kernel_weights:
        extractor, features = fit_kernel_weights(extractor, features, data.labels, plan, context)
    if not config.reference:
        return FittedPipeline(FeaturePipeline(extractor, None), features)

    del features  # The gallery holds them in less memory.
    reference, similarities = fit_reference_transform(
        extractor,
        data.images,
        data.labels,
        context.references,
        config.reference,
        context.n_jobs,
        context.cache,
    )
    descriptors = TrainingFeatures(
        reference.kernel,
        lambda: convert_to_features(similarities.descriptors),
        compute_features_without=lambda indices: convert_to_features(
            similarities.compute_descriptors_without(indices)
        ),
    )
    return FittedPipeline(FeaturePipeline(extractor, reference), descriptors)


def fit_extractor(
    data: TrainingData, intensity_ranges: IntensityRanges, context: TrainingContext
) -> FeatureExtractor:
    """Return an extractor with default kernel weights, and with channels fitted to `data`."""
    config = context.config.extractor
    backbone = None
    if config.backbone:
        backbone = Backbone.from_name(
            config.backbone.name, config.backbone.side, config.backbone.precision
        )
        config = config.with_token_width(backbone.width)
        check_feature_count(config)
        check_code_lengths(config, config.channels)
    if not config.sampling:
        parameters: dict[str, dict[str, Array]] = {name: {} for name in config.channels}
        return FeatureExtractor(config, parameters, intensity_ranges, backbone)

    classes = np.zeros(len(data.images), np.intp)
    if config.sampling.uses_references and data.labels:
        classes = get_stratification_labels(data.labels.targets)
    references = context.references if config.sampling.uses_references else None
    sampler = DescriptorSampler(
        config,
        config.sampling,
        ImageLoader.from_config(config)._replace(intensity_ranges=intensity_ranges),
        backbone,
        context.cache.images,
        context.seed,
        context.n_jobs,
    )
    reference_images = references.images if references else []
    parameters = fit_channels(
        sampler, data.images, classes, reference_images, context.cache.results
    )
    return FeatureExtractor(config, parameters, intensity_ranges, backbone)


def requires_labels(context: TrainingContext) -> bool:
    """Return whether the stages before the head cannot be fitted without labels in `context`."""
    config = context.config
    lacks_references = config.reference is not None and context.references is None
    return config.extractor.kernel.weighting == "learned" or lacks_references


def get_subsample_size(config: PipelineConfig) -> int:
    """Return the number of images that `config` is fitted to if they do not all fit in memory."""
    return _REFERENCE_SUBSAMPLE_SIZE if config.reference else _SUBSAMPLE_SIZE


def draw_subsample(strata: Array, context: TrainingContext, rng: np.random.Generator) -> Array:
    """Return the indices of the subsample of `context`, balanced over the (n,) `strata`.

    It exceeds its size if that is needed to include every stratum.
    """
    size = context.subsample_size or get_subsample_size(context.config)
    return draw_stratified_indices(strata, size, rng)
