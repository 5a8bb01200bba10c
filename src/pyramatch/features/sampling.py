"""Sampling of the descriptors that PCA and the dictionaries are fitted to."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch._runtime.parallel import make_slices, map_in_threads
from pyramatch._runtime.progress import track_progress
from pyramatch.config.pipeline import ExtractorConfig, SamplingConfig
from pyramatch.descriptors.backbone.base import Backbone
from pyramatch.descriptors.image_view import ImageView
from pyramatch.descriptors.spec import DescriptorSpec
from pyramatch.dictionaries.ksvd import REFERENCE_CLASS
from pyramatch.features.loader import DecodedImageCache, ImageLoader
from pyramatch.features.views import create_views, get_task_size, list_view_transforms
from pyramatch.images.load import ImageSource

#: More images add decoding time and do not improve the dictionary.
MAX_SAMPLED_IMAGE_COUNT = 500


class DescriptorSamples(NamedTuple):
    """One channel's sample of n descriptors."""

    #: (n, d) float32.
    descriptors: Array
    #: (n, 2) float32.
    positions: Array
    #: The (n,) class index of each descriptor's image, or `REFERENCE_CLASS`.
    classes: Array
    #: The fraction of the sampled images that the descriptor `applies_to`.
    applicable_fraction: float = 1


@dataclass(frozen=True)
class DescriptorSampler:
    """Samples all channels together, so that each image is decoded once."""

    config: ExtractorConfig
    sampling: SamplingConfig
    loader: ImageLoader
    backbone: Backbone | None
    image_cache: DecodedImageCache | None
    seed: int
    n_jobs: int | None

    def sample(
        self, images: Sequence[ImageSource], classes: Array, references: Sequence[ImageSource]
    ) -> dict[str, DescriptorSamples]:
        """Return the samples by channel name, stratified by the (n,) `classes` of `images`.

        If there are `references`, half of the descriptors come from them.
        """
        total_count = self.sampling.descriptor_count
        reference_count = total_count // 2 if references else 0
        samples = self._sample_images(images, classes, total_count - reference_count)
        if references:
            reference_classes = np.full(len(references), REFERENCE_CLASS)
            reference_samples = self._sample_images(references, reference_classes, reference_count)
            for name, image_samples in samples.items():
                # A channel without a descriptor in the training images stays empty.
                if len(image_samples.descriptors):
                    samples[name] = _concatenate([image_samples, reference_samples[name]])._replace(
                        applicable_fraction=image_samples.applicable_fraction
                    )
        return samples

    def _sample_images(
        self, images: Sequence[ImageSource], classes: Array, count: int
    ) -> dict[str, DescriptorSamples]:
        rng = np.random.default_rng(self.seed)
        indices = draw_stratified_indices(classes, MAX_SAMPLED_IMAGE_COUNT, rng).tolist()
        transforms = list_view_transforms(self.config.image)
        descriptors = {
            name: channel.descriptor
            for name, channel in self.config.channels.items()
            if channel.needs_samples
        }

        def sample_task(rows: slice) -> list[dict[str, DescriptorSamples]]:
            pairs = [
                (self.loader.load(images[i], i, self.image_cache), transforms[i % len(transforms)])
                for i in indices[rows]
            ]
            views = create_views(pairs, self.config, self.backbone)
            return [
                {
                    name: self._sample_view(descriptor, view, i, classes[i], count / len(indices))
                    for name, descriptor in descriptors.items()
                }
                for i, view in zip(indices[rows], views, strict=True)
            ]

        tasks = make_slices(len(indices), get_task_size(self.config))
        results = map_in_threads(sample_task, tasks, self.n_jobs)
        by_image = [
            samples
            for task_samples in track_progress(results, len(tasks), "Sampling descriptors")
            for samples in task_samples
        ]
        # `pop` frees each channel's pieces before the next channel is concatenated.
        return {
            name: _concatenate([samples.pop(name) for samples in by_image], count)
            for name in descriptors
        }

    def _sample_view(
        self,
        descriptor: DescriptorSpec,
        view: ImageView,
        image_index: int,
        class_index: int,
        count: float,
    ) -> DescriptorSamples:
        rng = np.random.default_rng([self.seed, image_index, 1])
        resolution_count = self.sampling.resolution_count
        # Coarse resolutions have few patches, but they have the same weight in the kernel.
        quota = math.ceil(count / (resolution_count * len(descriptor.scale_factors)))
        pieces = []
        for resolution in range(resolution_count):
            for grid in descriptor.iterate_grids(view, resolution):
                patches = np.sort(rng.choice(len(grid), min(quota, len(grid)), replace=False))
                values = np.empty((len(patches), descriptor.dimension), np.float32)
                grid.compute_descriptors(patches, values)
                classes = np.full(len(patches), class_index)
                pieces.append(DescriptorSamples(values, grid.get_positions()[patches], classes))
        return _concatenate(pieces)._replace(applicable_fraction=descriptor.applies_to(view))


def draw_stratified_indices(classes: Array, count: int, rng: np.random.Generator) -> Array:
    """Return `count` random indices into the (n,) `classes`, drawn from the classes in rotation.

    There are more if that is needed to include every class, and fewer if n is smaller.
    """
    order = rng.permutation(len(classes))
    ranks = np.empty(len(order), np.intp)
    for class_index in np.unique(classes):
        is_member = classes[order] == class_index
        ranks[is_member] = np.arange(is_member.sum())
    return order[np.argsort(ranks, kind="stable")[: max(count, (ranks == 0).sum())]]


def _concatenate(
    pieces: Sequence[DescriptorSamples], max_count: int | None = None
) -> DescriptorSamples:
    return DescriptorSamples(
        np.concatenate([piece.descriptors for piece in pieces])[:max_count],
        np.concatenate([piece.positions for piece in pieces])[:max_count],
        np.concatenate([piece.classes for piece in pieces])[:max_count],
        sum(piece.applicable_fraction for piece in pieces) / len(pieces),
    )
