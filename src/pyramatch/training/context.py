"""The two arguments of every training step: the data, and everything else."""

import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pyramatch._runtime.arrays import Array
from pyramatch.config.overrides import resolve_settings
from pyramatch.config.pipeline import PipelineConfig
from pyramatch.config.resolve import build_config
from pyramatch.config.settings import Settings
from pyramatch.config.validation import check_references_are_used
from pyramatch.datasets.targets import Labels
from pyramatch.features.cache import NO_CACHE, Cache
from pyramatch.heads.base import HeadContext
from pyramatch.images.load import ImageSource
from pyramatch.references.reference_set import ReferenceSet, check_references_fit


class TrainingData(NamedTuple):
    """n images with what is known about them."""

    images: Sequence[ImageSource]
    #: Only an `ImageEncoder` can do without them.
    labels: Labels | None
    #: The (n,) `METADATA_DTYPE` records, after screening. The intensity ranges are fitted to them.
    metadata: Array | None = None

    def subset(self, indices: Array) -> TrainingData:
        """Return the images at `indices`, with all the classes."""
        return TrainingData(
            [self.images[index] for index in indices.tolist()],
            self.labels.subset(indices) if self.labels else None,
            None if self.metadata is None else self.metadata[indices],
        )

    def get_labels(self) -> Labels:
        """Return `labels`, for a step that only a classifier takes."""
        assert self.labels, "a classifier needs labels"
        return self.labels


@dataclass(frozen=True, eq=False)
class TrainingContext:
    """What to train, and with which resources."""

    method: str
    settings: Settings
    seed: int = 0
    n_jobs: int | None = -1
    #: Without them, a pipeline that needs references uses the training images.
    references: ReferenceSet | None = None
    cache: Cache = NO_CACHE
    #: For out-of-core training: the number of images that the pipeline and C are fitted to, and
    #: the number in a shard. None means `get_subsample_size` and `get_batch_size`.
    subsample_size: int | None = None
    shard_size: int | None = None

    def __post_init__(self) -> None:
        if self.references:
            check_references_fit(self.references, self.config)

    @staticmethod
    def from_options(
        method: str,
        overrides: Mapping[str, Any],
        references: ReferenceSet | str | os.PathLike[str] | None,
        seed: int,
        n_jobs: int | None,
    ) -> TrainingContext:
        """Return the context for a user's options, from the command line or from an estimator."""
        settings = resolve_settings(method, overrides)
        if references is not None and not isinstance(references, ReferenceSet):
            check_references_are_used(build_config(settings))  # Loading the file can be slow.
            references = ReferenceSet.load(references)
        cache = NO_CACHE.with_image_cache()
        return TrainingContext(method, settings, seed, n_jobs, references, cache)

    @functools.cached_property
    def config(self) -> PipelineConfig:
        """The configuration of the stages."""
        return build_config(self.settings)

    @property
    def head_context(self) -> HeadContext:
        """The part that a head receives."""
        return HeadContext(self.config.head, self.seed, self.n_jobs)
