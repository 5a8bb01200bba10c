"""Fitting of the channels' projections and dictionaries to sampled descriptors."""

from collections.abc import Sequence

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch.coding.pca import fit_projection
from pyramatch.config.pipeline import ChannelConfig
from pyramatch.dictionaries.registry import DictionaryTrainingData
from pyramatch.errors import DataError
from pyramatch.features.cache import CacheNamespace
from pyramatch.features.channel import create_projector
from pyramatch.features.sampling import DescriptorSampler, DescriptorSamples
from pyramatch.images.load import ImageSource
from pyramatch.pooling.spec import ChannelParameters


def fit_channels(
    sampler: DescriptorSampler,
    images: Sequence[ImageSource],
    classes: Array,
    references: Sequence[ImageSource],
    cache: CacheNamespace,
) -> dict[str, ChannelParameters]:
    """Return the parameters by name of the channels that `images` need.

    `images`, `classes` and `references` are the arguments of `sampler.sample`.
    """
    config = sampler.config
    shapes = {name: channel.get_parameter_shapes() for name, channel in config.channels.items()}

    def compute_arrays() -> list[Array]:
        """Return a mask of the channels in use, followed by the arrays of those."""
        samples = sampler.sample(images, classes, references)
        names = _select_channels(config.channels, samples)
        arrays = [np.isin(list(config.channels), names)]
        for name in names:
            if shapes[name]:
                parameters = _fit_channel(config.channels[name], samples.pop(name), sampler)
                arrays += [parameters[key] for key in shapes[name]]
        return arrays

    keys = [
        "dictionary",
        config.image,
        config.backbone,
        config.sampling,
        config.channels,
        sampler.loader.intensity_ranges,
        sampler.seed,
        classes,
        sampler.backbone.get_cache_key() if sampler.backbone else None,
    ]
    is_used, *arrays = cache.get_or_compute(keys, [*images, *references], compute_arrays)
    return {
        name: {key: arrays.pop(0) for key in shapes[name]}
        for name, is_channel_used in zip(config.channels, is_used, strict=True)
        if is_channel_used
    }


def _select_channels(
    channels: dict[str, ChannelConfig], samples: dict[str, DescriptorSamples]
) -> list[str]:
    """Return the names of the `channels` that have patches and that apply to enough images."""
    descriptors = {name: channel.descriptor for name, channel in channels.items()}
    names = [name for name in channels if name not in samples or len(samples[name].descriptors)]

    def has_main_channel(candidates: list[str]) -> bool:
        return any(not descriptors[name].is_auxiliary for name in candidates)

    for name, channel_samples in samples.items():
        others = [other for other in names if other != name]
        is_rare = channel_samples.applicable_fraction < descriptors[name].min_image_fraction
        if is_rare and has_main_channel(others):
            names = others
    if not (has_main_channel(names) or len(names) == len(channels)):
        side = next(iter(descriptors.values())).patch_side
        raise DataError(f"no image is large enough for one patch of {side}×{side} pixels")
    return names


def _fit_channel(
    config: ChannelConfig, samples: DescriptorSamples, sampler: DescriptorSampler
) -> ChannelParameters:
    parameters: ChannelParameters = {}
    if config.projection:
        mirror = config.descriptor.mirror_permutation if config.is_mirrored else None
        mean, axes, axis_signs = fit_projection(
            samples.descriptors, config.component_count, config.projection.whitening, mirror
        )
        parameters = {"pca_mean": mean, "pca_axes": axes}
        if config.is_mirrored:
            # A flip negates a patch's x and keeps its y.
            signs = np.append(axis_signs, np.array([-1, 1], np.float32))
            parameters["mirror_signs"] = signs[: config.points.dimension]
    if config.dictionary:
        points = create_projector(config, parameters)(samples.descriptors, samples.positions)
        data = DictionaryTrainingData(
            points, samples.classes, parameters.get("mirror_signs"), sampler.seed, sampler.n_jobs
        )
        parameters |= config.dictionary.learn(data)
    return parameters
