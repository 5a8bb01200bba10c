"""Conversions between grayscale, RGB, CMYK and 8-bit Pillow images."""

import numpy as np
from PIL import Image

from pyramatch._runtime.arrays import Array, as_readonly_contiguous
from pyramatch._simd.jit import jit_strict

_RED_WEIGHT = np.float32(0.299)
_BLUE_WEIGHT = np.float32(0.114)


def to_grayscale(image: Array, white: float = 1) -> Array:
    """Return an H×W `image` unchanged, or the float32 luma of an H×W×3 one divided by `white`."""
    if image.ndim == 2:
        return image
    luma = np.empty(image.shape[:2], np.float32)
    _compute_luma(as_readonly_contiguous(image).ravel(), np.float32(white), luma.ravel())
    return luma


def to_color(image: Array) -> Array:
    """Return an H×W×3 `image` unchanged, or an H×W one repeated in three channels."""
    return image if image.ndim == 3 else np.stack([image] * 3, axis=-1)


def to_pillow(image: Array) -> Image.Image:
    """Quantize an H×W or H×W×3 `image` in [0, 1] to an 8-bit Pillow image."""
    return Image.fromarray(np.rint(image.clip(0, 1) * 255).astype(np.uint8))


def convert_cmyk_to_rgb(pixels: Array, max_value: float) -> Array:
    """Convert H×W×C `pixels` with inks up to `max_value`. Channels after the fourth are kept."""
    rgb = (max_value - pixels[..., :3]) * (1 - pixels[..., 3:4] / np.float32(max_value))
    rgb = rgb if pixels.dtype.kind == "f" else np.rint(rgb)
    return np.dstack([rgb.astype(pixels.dtype), pixels[..., 4:]])


@jit_strict
def _compute_luma(rgb: Array, white: np.float32, luma: Array) -> None:
    for i in range(len(luma)):
        red = np.float32(rgb[np.uintp(3 * i)]) / white
        green = np.float32(rgb[np.uintp(3 * i + 1)]) / white
        blue = np.float32(rgb[np.uintp(3 * i + 2)]) / white
        # In this form, three equal channels give exactly their value.
        luma[i] = green + (_RED_WEIGHT * (red - green) + _BLUE_WEIGHT * (blue - green))
