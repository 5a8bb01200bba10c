"""The views of loaded images that the descriptors read, with their backbone tokens."""

import itertools
from collections.abc import Iterable

import numpy as np

from pyramatch._runtime.context import get_execution_context
from pyramatch.config.pipeline import ExtractorConfig, ImageConfig
from pyramatch.descriptors.backbone.base import Backbone
from pyramatch.descriptors.image_view import ImageView, LoadedImage, ViewTransform
from pyramatch.features.working_size import compute_upscale_factor
from pyramatch.images.color import to_color
from pyramatch.images.resize import resize

# Larger batches of the backbone are no faster on a CPU, and they leave threads idle.
_BACKBONE_BATCH_SIZE = 4
_MAX_DEVICE_BATCH_SIZE = 32
_DEVICE_BATCH_PIXELS = 3_000_000


def list_view_transforms(config: ImageConfig) -> list[ViewTransform]:
    """Return the identity, and then the flips and rotations that `config` pools with it."""
    flips = [False, True] if config.pools_flips else [False]
    turns = range(4 if config.pools_rotations else 1)
    return list(itertools.starmap(ViewTransform, itertools.product(flips, turns)))


def get_task_size(config: ExtractorConfig) -> int:
    """Return the number of images that one thread processes together."""
    if get_execution_context().device:
        count = _DEVICE_BATCH_PIXELS // config.image.max_side**2
        return int(np.clip(count, 1, _MAX_DEVICE_BATCH_SIZE))
    return _BACKBONE_BATCH_SIZE if config.backbone else 1


def create_views(
    pairs: Iterable[tuple[LoadedImage, ViewTransform]],
    config: ExtractorConfig,
    backbone: Backbone | None,
) -> list[ImageView]:
    """Return a view for each of the `pairs`. Any `backbone` reads each view resized to a square."""
    views = [
        ImageView(image, transform, compute_upscale_factor(image.pixels.shape[:2], config.image))
        for image, transform in pairs
    ]
    if backbone and config.backbone:
        shape = (config.backbone.side, config.backbone.side)
        for batch in itertools.batched(views, get_task_size(config), strict=False):
            squares = [to_color(resize(view.pixels, shape)) for view in batch]
            batch_tokens = backbone.compute_tokens(squares, config.backbone.precision)
            for view, tokens in zip(batch, batch_tokens, strict=True):
                view.tokens = tokens
    return views
