"""The input normalization of a backbone, measured from its image processor.

Processors rescale, offset, normalize and reorder channels, each with different options. Each
output channel is an affine map of one input channel, so that map is measured on uniform images. It
then applies to float pixels of any bit depth, without the processor's cropping and 8-bit rounding.
"""

from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from transformers import AutoConfig, AutoImageProcessor
from transformers.models.auto.image_processing_auto import IMAGE_PROCESSOR_MAPPING
lazy from transformers import ViTImageProcessorPil

from pyramatch._runtime.arrays import Array
from pyramatch.descriptors.backbone.hub import BackboneFiles

# Black and the three primaries determine the map. The other colors verify it.
_PROBE_COLORS = ((0, 0, 0), (255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 255), (40, 130, 210))
_PROBE_SIZE = (224, 224)
# As a fraction of a channel's range: a fortieth of an 8-bit level.
_TOLERANCE = 1e-4
_CLASS_KEYS = {"image_processor_type", "feature_extractor_type", "auto_map", "pretrained_cfg"}


class PixelTransform(NamedTuple):
    """Output channel c is (input channel `channel_order[c]` - `mean[c]`) / `std[c]`."""

    channel_order: Array
    mean: Array
    std: Array

    def apply(self, images: Array) -> Array:
        """Return the backbone's input for (..., 3) float32 RGB `images` in [0, 1]."""
        is_reordered = (self.channel_order != np.arange(3)).any()
        channels = images[..., self.channel_order] if is_reordered else images
        normalized: Array = (channels - self.mean) / self.std
        return normalized


def load_pixel_transform(files: BackboneFiles) -> PixelTransform:
    """Return the transform of the processor in `files`. Raise `ValueError` unless it is affine."""
    settings = files.read_processor_settings()
    declared_mean = np.array(settings.get("image_mean"), np.float32)
    declared_std = np.array(settings.get("image_std"), np.float32)
    if not files.uses_processor:
        return PixelTransform(np.arange(3), declared_mean, declared_std)
    outputs = _probe_processor(_load_processor(files, settings))
    gains = outputs[1:4] - outputs[0]
    channel_order = np.abs(gains).argmax(axis=0)
    with np.errstate(all="ignore"):
        std = 1 / gains[channel_order, np.arange(3)]
        mean = -outputs[0] * std
        errors = outputs * std + mean - np.array(_PROBE_COLORS)[:, channel_order] / 255
    if not np.abs(errors).max() < _TOLERANCE:
        raise ValueError(
            "its image processor is not an affine map of each color channel; for the colors "
            f"{list(_PROBE_COLORS)} it gives {outputs.round(3).tolist()}"
        )
    # The measurement has rounding errors, which the declared constants do not.
    if np.allclose(declared_mean, mean) and np.allclose(declared_std, std):
        return PixelTransform(channel_order, declared_mean, declared_std)
    return PixelTransform(channel_order, mean.astype(np.float32), std.astype(np.float32))


def _load_processor(files: BackboneFiles, settings: dict[str, Any]) -> Any:
    """Return the image processor of the backbone in `files`, configured with `settings`."""
    options = {"local_files_only": True, "trust_remote_code": False}
    config = AutoConfig.from_pretrained(files.directory, **options)
    if not _CLASS_KEYS & settings.keys():
        # The defaults of a class that is guessed from the architecture are not those of training.
        if not any(key.startswith(("do_", "image_")) for key in settings):
            raise ValueError(f"{files.processor_file} lacks 'image_mean' and 'image_std'")
        if type(config) not in IMAGE_PROCESSOR_MAPPING:
            return ViTImageProcessorPil.from_dict(settings)
    return AutoImageProcessor.from_pretrained(
        files.directory, config=config, processor_config=settings, backend="pil", **options
    )


def _probe_processor(processor: Any) -> Array:
    """Return the (len(_PROBE_COLORS), 3) float64 values that `processor` gives for the colors."""
    images = [Image.new("RGB", _PROBE_SIZE, color) for color in _PROBE_COLORS]
    outputs: Array = processor(images, return_tensors="pt")["pixel_values"].double().numpy()
    if outputs.ndim != 4 or outputs.shape[:2] != (len(images), 3):
        raise ValueError(
            f"its image processor gives the shape {outputs.shape} for {len(images)} images; "
            f"expected ({len(images)}, 3, height, width)"
        )
    outputs = outputs.reshape(len(images), 3, -1)
    # Padding does not depend on the color, so the pixel that varies most is inside the image.
    pixel_index = np.ptp(outputs[:, 0], axis=0).argmax()
    return outputs[:, :, pixel_index]
