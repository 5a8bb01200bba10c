"""The input of the descriptors: a loaded image, flipped or rotated, at any scale."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch.descriptors.backbone.base import Tokens
from pyramatch.images.color import to_color, to_grayscale
from pyramatch.images.resize import resize, scale_shape


class LoadedImage(NamedTuple):
    """A decoded image with normalized intensities."""

    #: H×W or H×W×3 float32, within `max_side`.
    pixels: Array
    #: Whether downscaling to `max_side` removed the finest texture.
    is_detail_lost: bool
    #: The result of `build_detail_mosaics`, if a descriptor needs the full resolution.
    detail_mosaics: Sequence[Array] = ()
    #: The limit on the longest side at which those were read.
    detail_side: int | None = None


class ViewTransform(NamedTuple):
    """A horizontal flip, followed by counterclockwise quarter turns."""

    is_flipped: bool = False
    quarter_turns: int = 0

    def apply(self, pixels: Array) -> Array:
        """Return the transformed `pixels` as a contiguous array."""
        flipped = pixels[:, ::-1] if self.is_flipped else pixels
        return np.ascontiguousarray(np.rot90(flipped, self.quarter_turns))

    def invert(self, pixels: Array) -> Array:
        """Return transformed `pixels` in their original orientation."""
        upright = np.rot90(pixels, -self.quarter_turns)
        return upright[:, ::-1] if self.is_flipped else upright


class ImageView:
    """An `image` under a `transform`. Its working size is `upscale_factor` times its size."""

    #: Set if the model has a backbone.
    tokens: Tokens

    def __init__(self, image: LoadedImage, transform: ViewTransform, upscale_factor: float) -> None:
        self.transform = transform
        self.pixels = transform.apply(image.pixels)
        self.is_detail_lost = image.is_detail_lost
        self.detail_mosaics = [transform.apply(mosaic) for mosaic in image.detail_mosaics]
        self._upscale_factor = upscale_factor
        self._grayscale = to_grayscale(self.pixels)
        self._grayscale_by_shape: dict[tuple[int, int], Array] = {}

    def get_grayscale(self, factor: float) -> Array:
        """Return the H×W image at `factor` times the working size. The channels share it."""
        shape = self._get_shape(factor)
        if shape not in self._grayscale_by_shape:
            self._grayscale_by_shape[shape] = resize(self._grayscale, shape)
        return self._grayscale_by_shape[shape]

    def get_rgb(self, factor: float) -> Array:
        """Return the H×W×3 image at `factor` times the working size."""
        return to_color(resize(self.pixels, self._get_shape(factor)))

    def _get_shape(self, factor: float) -> tuple[int, int]:
        return scale_shape(self.pixels.shape, self._upscale_factor * factor)
