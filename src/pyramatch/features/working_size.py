"""The size at which the descriptors read an image, and whether their patches fit into it."""

import math
from collections.abc import Sequence

from pyramatch.config.pipeline import ImageConfig
from pyramatch.descriptors.spec import DescriptorSpec
from pyramatch.images.convert import compute_downscaled_shape
from pyramatch.images.resize import scale_shape

# Upscaling a thumbnail past both of these limits takes longer and adds no information.
_MAX_UPSCALE_FACTOR = 4
_ALWAYS_ALLOWED_SIDE = 128


def compute_upscale_factor(shape: tuple[int, ...], config: ImageConfig) -> float:
    """Return the factor, at least 1, that enlarges `shape` toward `min_side` within `max_side`."""
    side_limit = max(_MAX_UPSCALE_FACTOR * min(shape), _ALWAYS_ALLOWED_SIDE)
    target_side = min(config.min_side, side_limit)
    return max(1, min(target_side / min(shape), config.max_side / max(shape)))


def has_patch(shape: tuple[int, ...], config: ImageConfig, descriptor: DescriptorSpec) -> bool:
    """Return whether an image of the full-resolution `shape` holds a patch of `descriptor`."""
    if descriptor.needs_backbone:
        return True
    if descriptor.needs_full_resolution and config.detail_side:
        side = math.ceil(min(shape) / math.ceil(max(shape) / config.detail_side))
    else:
        side = min(_compute_working_shape(shape, config, descriptor.scale_factors[0]))
    return side >= descriptor.patch_side


def check_patch_fits(
    shape: tuple[int, ...],
    config: ImageConfig,
    descriptors: Sequence[DescriptorSpec],
    *,
    requires_primary: bool,
) -> None:
    """Raise `ValueError` if `descriptors` have no patch in an image of the full-resolution `shape`.

    With `requires_primary`, only a primary descriptor counts, if there is one, because a model
    relies on it. An auxiliary descriptor counts only if there is no other.
    """
    if any(descriptor.needs_backbone for descriptor in descriptors):
        return
    required = (
        [descriptor for descriptor in descriptors if requires_primary and descriptor.is_primary]
        or [descriptor for descriptor in descriptors if not descriptor.is_auxiliary]
        or descriptors
    )
    if any(has_patch(shape, config, descriptor) for descriptor in required):
        return
    height, width = _compute_working_shape(shape, config)
    min_side = min(math.ceil(spec.patch_side / spec.scale_factors[0]) for spec in required)
    is_downscaled = max(height, width) >= config.max_side
    remedy = "crop it or raise max_side" if is_downscaled else "enlarge it or raise min_side"
    raise ValueError(
        f"its {shape[1]}×{shape[0]} pixels are read at {width}×{height}, too narrow for one patch "
        f"of {min_side}×{min_side}; {remedy}"
    )


def _compute_working_shape(
    shape: tuple[int, ...], config: ImageConfig, scale: float = 1
) -> tuple[int, int]:
    downscaled_shape = compute_downscaled_shape(shape, config.max_side)
    return scale_shape(downscaled_shape, compute_upscale_factor(downscaled_shape, config) * scale)
