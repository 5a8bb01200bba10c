"""The fitted feature extractor. `features.batching` adds threads, batches and the cache."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch.config.pipeline import ExtractorConfig
from pyramatch.descriptors.backbone.base import Backbone
from pyramatch.descriptors.image_view import ImageView, LoadedImage
from pyramatch.features.cache import compute_hash
from pyramatch.features.channel import Channel
from pyramatch.features.loader import ImageLoader
from pyramatch.features.views import create_views, list_view_transforms
from pyramatch.images.intensity import IntensityRanges
from pyramatch.kernels.pyramid_kernel import PyramidKernel
from pyramatch.pooling.pyramid import FeaturePart
from pyramatch.pooling.spec import ChannelParameters

# The relative weight of an optional channel without labels. With more, lighting would dominate.
_UNVALIDATED_OPTIONAL_WEIGHT = 0.05


class KernelWeights(NamedTuple):
    """For each group of parts, its weight θ and its resulting share of the kernel's variance."""

    theta: tuple[float, ...]
    variance_shares: tuple[float, ...]


class ExtractedImage(NamedTuple):
    """The views of one image, and their pooled features."""

    views: list[ImageView]
    #: A (cells, width) array for each of the kernel's parts.
    parts: list[Array]


@dataclass(frozen=True, eq=False)
class FeatureExtractor:
    """Turns loaded images into pooled features, which its `kernel` compares."""

    config: ExtractorConfig
    #: By channel name. Training omits the channels that its images do not need.
    parameters: dict[str, ChannelParameters]
    intensity_ranges: IntensityRanges = field(default_factory=IntensityRanges)
    backbone: Backbone | None = None
    #: It is None unless the weights were learned from labels.
    kernel_weights: KernelWeights | None = None

    def extract(
        self, images: Sequence[LoadedImage], first_resolution: int = 0
    ) -> list[ExtractedImage]:
        """Return the features of `images`, which come from `loader`, from `first_resolution` on.

        Each image gives a view for each pooled flip and rotation. At each resolution, each channel
        computes the descriptors of those views, projects and codes them, and pools the codes.
        """
        transforms = list_view_transforms(self.config.image)
        views = create_views(itertools.product(images, transforms), self.config, self.backbone)
        results = [
            ExtractedImage(list(image_views), [])
            for image_views in itertools.batched(views, len(transforms), strict=True)
        ]
        for resolution in range(first_resolution, self.config.kernel.resolution_count):
            for channel in self.channels:
                pooled = channel.pool([result.views for result in results], resolution)
                for result, parts in zip(results, pooled, strict=True):
                    result.parts.extend(parts)
        return results

    @functools.cached_property
    def channels(self) -> list[Channel]:
        """The channels in use."""
        return [
            Channel(name, self.config.channels[name], self.config.pooling[name], parameters)
            for name, parameters in self.parameters.items()
        ]

    @functools.cached_property
    def loader(self) -> ImageLoader:
        """The loader of the input of `extract`."""
        descriptors = tuple(channel.descriptor for channel in self.channels)
        return ImageLoader(self.config.image, descriptors, self.intensity_ranges, is_fitted=True)

    @functools.cached_property
    def part_groups(self) -> dict[str, list[FeaturePart]]:
        """The parts that share a weight θ, under names such as sift_r0 or color_r0_l1_even."""
        is_per_part = self.config.kernel.weighting == "validated"
        groups: dict[str, list[FeaturePart]] = {}
        for resolution in range(self.config.kernel.resolution_count):
            for channel_name in self.parameters:
                for part in self.config.list_parts(channel_name, resolution):
                    name = part.name if is_per_part else f"{channel_name}_r{resolution}"
                    groups.setdefault(name, []).append(part)
        return groups

    @property
    def group_channels(self) -> Array:
        """The channel name of each of the `part_groups`."""
        return np.array([parts[0].channel for parts in self.part_groups.values()])

    @property
    def optional_channels(self) -> list[str]:
        """The names of the channels whose kernel weight has a zero-mean prior."""
        return [channel.name for channel in self.channels if channel.descriptor.is_optional]

    @functools.cached_property
    def kernel(self) -> PyramidKernel:
        """The kernel between the features of two images."""
        groups = list(self.part_groups.values())
        return PyramidKernel(
            self.config.kernel.base,
            self.config.kernel.normalization,
            parts=tuple(part for parts in groups for part in parts),
            groups=tuple(index for index, parts in enumerate(groups) for _ in parts),
            theta=self.kernel_weights.theta if self.kernel_weights else self._get_default_theta(),
        )

    def compute_kernel_shares(self) -> dict[str, float]:
        """Return each group's share: of the variance with learned weights, or else of K(x, x)."""
        weights = self.kernel_weights
        shares = weights.variance_shares if weights else self.kernel.compute_group_shares().tolist()
        return dict(zip(self.part_groups, shares, strict=True))

    @functools.cached_property
    def cache_key(self) -> bytes:
        """A hash of everything that determines the features of an image at one resolution."""
        keys: list[object] = [self.config.image, self.config.backbone, self.intensity_ranges]
        keys.append(self.backbone.get_cache_key() if self.backbone else None)
        for channel in self.channels:
            keys += [channel.config, channel.pooling, *channel.parameters.values()]
        return compute_hash(*keys)

    def _get_default_theta(self) -> tuple[float, ...]:
        weights = np.ones(len(self.part_groups))
        if self.config.kernel.weighting == "validated":
            is_optional = np.isin(self.group_channels, self.optional_channels)
            weights[is_optional] = _UNVALIDATED_OPTIONAL_WEIGHT
        return tuple(weights / weights.sum())

    def __reduce__(self) -> tuple[Any, ...]:
        # The cached coders are laid out for this processor, and a pickle may be loaded on another.
        return type(self), tuple(getattr(self, spec.name) for spec in fields(self))
