"""The decoded pixels of an image, upright and in their stored data type."""

import math
from typing import NamedTuple

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch.images.orientation import apply_orientation

MAX_MEGAPIXELS = 300
#: Pillow's own limit, which applies to the files that it decodes with libwebp or libtiff.
PILLOW_MAX_MEGAPIXELS = 178

_SAMPLE_SIZE = 50_000


class Raster(NamedTuple):
    """H×W×C finite numbers: gray, gray and alpha, RGB or RGBA."""

    pixels: Array
    #: The height and width at full resolution. A large JPEG's `pixels` may be downscaled.
    shape: tuple[int, ...]
    #: The compressed data of such a JPEG, which identifies it at any scale.
    scan_data: memoryview | None = None
    #: The value of white, if the file declares a bit depth that the data type does not imply.
    declared_white: int | None = None

    @staticmethod
    def from_array(
        pixels: Array, orientation: object = None, declared_white: int | None = None
    ) -> Raster:
        """Validate H×W or H×W×C `pixels` and apply `orientation`, or raise `ValueError`."""
        has_image_shape = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] <= 4)
        kind = pixels.dtype.kind
        if not has_image_shape or pixels.size == 0 or kind not in "biuf":
            raise ValueError(
                "expected numbers of shape H×W, or H×W×C with 1 to 4 channels, "
                f"not {pixels.dtype} of shape {pixels.shape}"
            )
        if kind == "f" and not np.isfinite([pixels.min(), pixels.max()]).all():
            raise ValueError("it has NaN or infinite pixels that are not declared as no-data")
        if kind == "b":
            pixels = pixels * np.uint8(255)
        if not pixels.dtype.isnative:
            pixels = pixels.astype(pixels.dtype.newbyteorder("="))
        pixels = apply_orientation(pixels[..., None] if pixels.ndim == 2 else pixels, orientation)
        return Raster(pixels, pixels.shape[:2], declared_white=declared_white)

    @staticmethod
    def from_bit_depth(pixels: Array, bit_depth: int, orientation: object = None) -> Raster:
        """Like `from_array`, but shift unsigned `pixels` of 9 to 15 bits left to fill 16 bits."""
        if not 8 < bit_depth < 16:
            return Raster.from_array(pixels, orientation)
        return Raster.from_array(pixels << (16 - bit_depth), orientation, 65535)

    @property
    def has_alpha(self) -> bool:
        """Whether the last channel is alpha."""
        return self.pixels.shape[2] in (2, 4)

    @property
    def colors(self) -> Array:
        """The H×W×1 or H×W×3 pixels without alpha."""
        return self.pixels[..., :-1] if self.has_alpha else self.pixels

    def subsample(self) -> Raster:
        """Return a strided view that has enough pixels to estimate their distribution."""
        # An odd stride does not lock onto one phase of a periodic pattern.
        stride = math.isqrt(self.colors.size // _SAMPLE_SIZE) | 1
        return self._replace(pixels=self.pixels[::stride, ::stride])


def check_pixel_count(width: int, height: int, max_megapixels: int = MAX_MEGAPIXELS) -> None:
    """Raise `ValueError` if the size that a file declares exceeds `max_megapixels`."""
    if width * height > max_megapixels * 10**6:
        raise ValueError(
            f"it has {width}×{height} pixels, and the limit is {max_megapixels} megapixels"
        )
