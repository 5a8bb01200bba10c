"""Unsharp masking, which increases the weight of fine detail in image gradients."""

import numpy as np

from pyramatch._runtime.arrays import Array


def sharpen_image(image: Array, amount: float) -> Array:
    """Return `image` + `amount` · (`image` - blurred), for an H×W grayscale `image`.

    The blur is the filter (1, 2, 1)/4 along both axes, with replicated edges. The result is not
    clipped to [0, 1], because that would erase gradients.
    """
    if amount == 0:
        return image
    padded = np.pad(image, 1, mode="edge")
    vertical_sums = padded[:-2] + 2 * padded[1:-1] + padded[2:]
    blurred = (vertical_sums[:, :-2] + 2 * vertical_sums[:, 1:-1] + vertical_sums[:, 2:]) / 16
    sharpened: Array = image + amount * (image - blurred)
    return sharpened
