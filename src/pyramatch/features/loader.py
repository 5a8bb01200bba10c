"""Loading of images in the form that a model's descriptors need."""

from pathlib import Path
from typing import NamedTuple

from pyramatch.config.pipeline import ExtractorConfig, ImageConfig
from pyramatch.descriptors.full_resolution import build_detail_mosaics
from pyramatch.descriptors.image_view import LoadedImage
from pyramatch.descriptors.spec import DescriptorSpec
from pyramatch.errors import ImageError
from pyramatch.features.working_size import check_patch_fits
from pyramatch.images.convert import convert_raster
from pyramatch.images.intensity import IntensityRanges, Range
from pyramatch.images.load import (
    ImageSource,
    add_index_to_errors,
    get_source_name,
    read_full_resolution,
    read_raster,
)
from pyramatch.images.raster import Raster


class DecodedImageCache:
    """Holds a run's first large image files, up to `max_bytes`. Training loads each repeatedly."""

    def __init__(self, max_bytes: int = 10**9) -> None:
        self._images: dict[object, LoadedImage] = {}
        self._free_bytes = max_bytes

    def get(self, key: object) -> LoadedImage | None:
        """Return the image that was stored under `key`, or None."""
        return self._images.get(key) if self._images else None

    def put(self, key: object, image: LoadedImage) -> None:
        """Store `image` under `key` if it fits."""
        # There is no lock for a fork to inherit. A lost update overshoots by one image.
        self._free_bytes -= sum(array.nbytes for array in (image.pixels, *image.detail_mosaics))
        if not self.is_full:
            self._images[key] = image

    @property
    def is_full(self) -> bool:
        """Whether no further image is stored."""
        return self._free_bytes < 0


class ImageLoader(NamedTuple):
    """Decodes, normalizes and downscales images. No cache changes the result."""

    config: ImageConfig
    descriptors: tuple[DescriptorSpec, ...]
    intensity_ranges: IntensityRanges = IntensityRanges()
    #: Whether `descriptors` are those of a fitted model. If not, training may still omit some.
    is_fitted: bool = False

    @staticmethod
    def from_config(config: ExtractorConfig) -> ImageLoader:
        """Return the loader for all channels of `config`, before anything is fitted."""
        descriptors = tuple(channel.descriptor for channel in config.channels.values())
        return ImageLoader(config.image, descriptors)

    def load(
        self, source: ImageSource, index: int, cache: DecodedImageCache | None = None
    ) -> LoadedImage:
        """Return the image `source`, or raise an `ImageError` that names its `index`."""
        cached = cache.get(self._get_key(source)) if cache and _is_path(source) else None
        # Methods share the cache, so an entry can have other mosaics than this loader needs.
        if cached and self._detail_side is None:
            return LoadedImage(cached.pixels, cached.is_detail_lost)
        if cached and cached.detail_side == self._detail_side:
            return cached
        with add_index_to_errors(source, index):
            raster = read_raster(source, self.config.max_side)
            try:
                intensity_range = self._validate_raster(raster)
            except ValueError as error:
                raise create_unusable_error(source, error) from error
            return self._convert(source, raster, intensity_range, cache)

    def preload(self, source: ImageSource, raster: Raster, cache: DecodedImageCache | None) -> None:
        """Add the decoded `raster` of `source` to `cache`, if that will save time."""
        # Other types need the intensity range that is fitted to all the images.
        if raster.pixels.dtype.char != "B" or not self._should_cache(source, raster, cache):
            return
        try:
            intensity_range = self._validate_raster(raster)
        except ValueError:
            return  # `load` reports the cause.
        self._convert(source, raster, intensity_range, cache)

    @property
    def _detail_side(self) -> int | None:
        """The setting `detail_side`, or None if training omitted the descriptors that read it."""
        is_needed = any(descriptor.needs_full_resolution for descriptor in self.descriptors)
        return self.config.detail_side if is_needed else None

    def _validate_raster(self, raster: Raster) -> Range:
        """Return the range that normalizes `raster`, or raise `ValueError` if it is unusable."""
        check_patch_fits(
            raster.shape, self.config, self.descriptors, requires_primary=self.is_fitted
        )
        return self.intensity_ranges.select_range(raster)

    def _convert(
        self,
        source: ImageSource,
        raster: Raster,
        intensity_range: Range,
        cache: DecodedImageCache | None,
    ) -> LoadedImage:
        config = self.config
        pixels = convert_raster(
            raster, intensity_range, color=config.is_color, max_side=config.max_side
        )
        image = LoadedImage(pixels, config.loses_detail(max(raster.shape)))
        if detail_side := self._detail_side:
            full_resolution = read_full_resolution(source, raster, intensity_range, detail_side)
            mosaics = build_detail_mosaics(full_resolution, config.max_side)
            image = image._replace(detail_mosaics=mosaics, detail_side=detail_side)
        if cache and self._should_cache(source, raster, cache):
            cache.put(self._get_key(source), image)
        return image

    def _should_cache(
        self, source: ImageSource, raster: Raster, cache: DecodedImageCache | None
    ) -> bool:
        has_space = cache is not None and not cache.is_full
        return has_space and _is_path(source) and self.config.loses_detail(max(raster.shape))

    def _get_key(self, source: ImageSource) -> object:
        return source, self.config.max_side, self.config.is_color, self.intensity_ranges


def create_unusable_error(source: ImageSource, cause: ValueError) -> ImageError:
    """Return the error for an image `source` that was decoded but that a model cannot use."""
    return ImageError(f"cannot use {get_source_name(source)}: {cause}")


def _is_path(source: ImageSource) -> bool:
    return isinstance(source, str | Path)
