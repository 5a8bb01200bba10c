"""`ReferenceSet`: the labeled images that the reference scheme compares other images with."""

import io
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch._runtime.parallel import map_in_threads
from pyramatch._runtime.progress import track_progress
from pyramatch.config.pipeline import PipelineConfig
from pyramatch.config.resolve import build_config
from pyramatch.config.settings import Settings
from pyramatch.config.validation import check_references_are_used
from pyramatch.datasets.targets import Labels
from pyramatch.datasets.validation import validate_images
from pyramatch.errors import SettingError
from pyramatch.features.loader import ImageLoader
from pyramatch.features.scan import scan_images
from pyramatch.images.color import to_grayscale, to_pillow
from pyramatch.images.convert import convert_raster
from pyramatch.images.intensity import IntensityRanges
from pyramatch.images.load import ImageSource, read_raster
from pyramatch.images.metadata import list_statistics
from pyramatch.images.perceptual_hash import compute_perceptual_hashes, has_duplicate
from pyramatch.references.reference_file import (
    ReferenceArchive,
    read_reference_file,
    write_reference_file,
)


@dataclass(frozen=True, eq=False, repr=False)
class ReferenceSet:
    """Labeled reference images, which can serve any number of tasks.

    `sample_references` and `ReferenceSet.load` create one, for an estimator's `references`.
    `len` returns its number of images.

    Attributes
    ----------
    images : sequence
        The n images, as the bytes of PNG files.
    labels : Labels
        Their encoded labels.
    perceptual_hashes : ndarray of shape (n, 576)
        The hashes by which `contains` recognizes duplicates.
    max_side : int or None
        The longest side that the images were downscaled to, or None if none was.
    """

    images: Sequence[ImageSource]
    labels: Labels
    perceptual_hashes: Array
    max_side: int | None = None

    def __len__(self) -> int:
        return len(self.images)

    def __repr__(self) -> str:
        return f"<ReferenceSet of {len(self)} images in {len(self.classes)} classes>"

    @property
    def classes(self) -> Array:
        """The class names, which are the columns of the reference descriptor."""
        return self.labels.classes

    @staticmethod
    def load(path: str | os.PathLike[str]) -> ReferenceSet:
        """Load a reference set.

        Parameters
        ----------
        path : str or path-like
            A file from `save` or `pyramatch reference-set`.

        Returns
        -------
        ReferenceSet

        Raises
        ------
        ModelFileError
            If the file is missing, damaged, of another kind or from a newer version.
        """
        return ReferenceSet(**read_reference_file(Path(path))._asdict())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the set to one file, atomically.

        Parameters
        ----------
        path : str or path-like
            The file to create or replace.
        """
        contents = ReferenceArchive(self.images, self.labels, self.perceptual_hashes, self.max_side)
        write_reference_file(Path(path), contents)

    def contains(self, images: Iterable[ImageSource], *, n_jobs: int | None = -1) -> Array:
        """Test whether images duplicate a reference, even if resized, recompressed or grayscale.

        Parameters
        ----------
        images : iterable of n images
            In any form that `ImageClassifier.fit` accepts.
        n_jobs : int or None, default=-1
            The number of threads. -1 means all cores, and None means 1.

        Returns
        -------
        ndarray of bool, of shape (n,)
        """
        hashes = compute_perceptual_hashes(validate_images(images), n_jobs)
        return has_duplicate(hashes, self.perceptual_hashes)


def embed_images(references: ReferenceSet, max_side: int, n_jobs: int | None) -> ReferenceSet:
    """Return `references` with their images in memory, as 8-bit PNG files within `max_side`."""
    # The descriptors are not known yet, so this rejects only what no channel could describe.
    loader = ImageLoader.from_config(build_config(Settings(channels="pixels")).extractor)
    metadata, _ = scan_images(references.images, loader, n_jobs, strict=True)
    intensity_ranges = IntensityRanges.fit(list_statistics(metadata))

    def encode_image(source: ImageSource) -> tuple[bytes, bool]:
        raster = read_raster(source, max_side)
        intensity_range = intensity_ranges.select_range(raster)
        pixels = convert_raster(raster, intensity_range, color=True, max_side=max_side)
        return _encode_png(pixels), max(pixels.shape[:2]) == max_side

    results = map_in_threads(encode_image, references.images, n_jobs)
    results = track_progress(results, len(references), "Downscaling images")
    files, is_at_limit = zip(*results, strict=True)
    limit = max_side if any(is_at_limit) else None
    return ReferenceSet(files, references.labels, references.perceptual_hashes, limit)


def concatenate_references(first: ReferenceSet, second: ReferenceSet) -> ReferenceSet:
    """Return `first` and `second` as one set, in which classes of the same name are merged."""
    labels = [references.classes[references.labels.targets] for references in (first, second)]
    return ReferenceSet(
        [*first.images, *second.images],
        Labels.from_values(np.concatenate(labels)),
        np.concatenate([first.perceptual_hashes, second.perceptual_hashes]),
        min(filter(None, [first.max_side, second.max_side]), default=None),
    )


def check_references_fit(references: ReferenceSet, config: PipelineConfig) -> None:
    """Raise `SettingError` unless a pipeline with `config` can use `references`."""
    check_references_are_used(config)
    max_side = config.extractor.image.max_side
    if references.max_side and references.max_side < max_side:
        raise SettingError(
            f"the references were downscaled to {references.max_side} pixels, but max_side is "
            f"{max_side}; create the reference set again at that size"
        )


def _encode_png(pixels: Array) -> bytes:
    grayscale = to_grayscale(pixels)
    is_grayscale = pixels.ndim == 2 or (pixels == grayscale[..., None]).all()
    buffer = io.BytesIO()
    to_pillow(grayscale if is_grayscale else pixels).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()
