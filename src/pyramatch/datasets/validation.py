"""Validates the images, labels, groups and weights that a Python program passes."""

import contextlib
import os
import reprlib
import warnings
from collections.abc import KeysView, Set
from numbers import Real
from typing import Any

import numpy as np
from PIL import Image

from pyramatch._runtime.arrays import Array
from pyramatch.datasets.containers import (
    convert_to_list,
    convert_to_numpy,
    get_column_names,
    is_missing,
    is_tensor,
)
from pyramatch.datasets.label_validation import encode_labels
from pyramatch.datasets.targets import Labels
from pyramatch.errors import PACKAGE_PREFIXES, DataError
from pyramatch.images.load import ImageSource
from pyramatch.images.raster import check_pixel_count

_MAX_CHANNEL_COUNT = 4
_COLOR_CHANNEL_COUNTS = (3, 4)
_SINGLE_IMAGE_ADVICE = "to pass one image, write [image]"


def validate_images(X: Any, *, has_labels: bool = False) -> list[ImageSource]:
    """Return the images of `X` as a list that is not empty, with the channels of arrays last.

    `has_labels` says that the caller compares the image count with a label count, which
    distinguishes a stack of grayscale images from one channels-first image.
    """
    if isinstance(X, str | bytes | os.PathLike | Image.Image):
        raise DataError(f"expected a list of images; {_SINGLE_IMAGE_ADVICE}")
    if hasattr(X, "paths") and hasattr(X, "is_test"):
        raise DataError("expected a list of images, not a Dataset; pass dataset.paths")
    if len(getattr(X, "shape", ())) == 2:
        X = _get_image_column(X)
    elif len(getattr(X, "shape", ())) == 3:
        _check_stack(X, has_labels)
    # A set has no order that labels or predictions could follow.
    if not np.iterable(X) or (isinstance(X, Set) and not isinstance(X, KeysView)):
        raise DataError(f"X has the type {type(X).__name__}; expected a list of images")
    images = [validate_image(image, f"X[{index}]") for index, image in enumerate(X)]
    if not images:
        raise DataError("there are no images")
    return images


def validate_image(image: Any, name: str) -> ImageSource:
    """Return the image that errors call `name`, with a tensor or C×H×W array converted to H×W×C."""
    if is_missing(image):
        raise DataError(f"{name} is {image}, a missing value; expected an image or its path")
    source: ImageSource = image
    if isinstance(image, Image.Image):
        # Pillow decodes lazily, and two threads must not do so at once for an image listed twice.
        # The reader repeats a failure, and reports it with the image's name.
        with contextlib.suppress(Exception):
            check_pixel_count(*image.size)
            image.load()
    elif is_tensor(image) or isinstance(image, np.ndarray):
        source = pixels = convert_to_numpy(image)
        # Only torchvision's convention says that the last of 2 or 4 planes is alpha.
        channel_counts = (1, 2, 3, 4) if is_tensor(image) else (1, 3)
        if pixels.ndim == 3 and len(pixels) in channel_counts and not _is_channels_last(pixels):
            source = np.moveaxis(pixels, 0, -1)
    return source


def _is_channels_last(pixels: Any) -> bool:
    return bool(pixels.shape[2] <= _MAX_CHANNEL_COUNT)


def _get_image_column(table: Any) -> Array:
    """Return the only column of a data frame or a 2-D array of paths or image objects."""
    column_names = get_column_names(table)
    if column_names is not None and len(column_names) != 1:
        raise DataError(
            f"X is a data frame with the columns {reprlib.repr(column_names)}; expected one "
            "column of images, so pass X[name]"
        )
    if column_names is not None:
        return np.asarray(table)[:, 0]
    if isinstance(table, np.ndarray) and table.dtype.kind in "OUT" and table.shape[1] == 1:
        return table[:, 0]
    raise DataError(
        f"X has the shape {tuple(table.shape)}; expected one column of paths, or a stack of shape "
        f"(n, height, width); {_SINGLE_IMAGE_ADVICE}"
    )


def _check_stack(stack: Any, has_labels: bool) -> None:
    """Raise or warn if the 3-D `stack` can be a single image with several channels."""
    description = f"X has the shape {tuple(stack.shape)}"
    if _is_channels_last(stack):
        raise DataError(f"{description} of one channels-last image; {_SINGLE_IMAGE_ADVICE}")
    if has_labels or len(stack) not in _COLOR_CHANNEL_COUNTS:
        return
    advice = f"{_SINGLE_IMAGE_ADVICE}, and for {len(stack)} grayscale images, list(X)"
    # A batch of tensors conventionally has a channel axis, and a stack of arrays does not.
    if is_tensor(stack):
        raise DataError(f"{description} of one channels-first image; {advice}")
    warnings.warn(
        f"{description}, and is read as a stack, not as one channels-first image; {advice}",
        skip_file_prefixes=PACKAGE_PREFIXES,
    )


def validate_labels(y: Any, image_count: int, groups: Any = None) -> Labels:
    """Return the encoded labels `y` and the optional `groups` of `image_count` images."""
    labels = encode_labels(y)
    _check_length(len(labels.targets), image_count, "labels")
    return labels if groups is None else labels.grouped_by(_encode_groups(groups, image_count))


def validate_test_labels(y: Any, image_count: int, classes: Array, *, multilabel: bool) -> Labels:
    """Return the encoded labels `y`, if they are comparable with a model's `classes`."""
    labels = encode_labels(y, classes if multilabel else None)
    _check_length(len(labels.targets), image_count, "labels")
    if labels.is_multilabel != multilabel:
        kinds = {True: "multi-label", False: "single-label"}
        raise DataError(f"y is {kinds[labels.is_multilabel]}, but the model is {kinds[multilabel]}")
    if not multilabel:
        label = labels.classes.item(labels.targets[0])
        model_class = classes.item(0)
        if isinstance(label, str) != isinstance(model_class, str):
            raise DataError(
                f"y[0] is {label!r} of type {type(label).__name__}; expected the type "
                f"{type(model_class).__name__} of the model's classes, such as {model_class!r}"
            )
    return labels


def validate_sample_weight(sample_weight: Any, image_count: int) -> Array:
    """Return `sample_weight` as (image_count,) floats, which are all 1 if it is None."""
    if sample_weight is None:
        return np.ones(image_count)
    weights = _validate_column(sample_weight, image_count, "sample_weight")
    for index, weight in enumerate(weights):
        if not isinstance(weight, Real) or not np.isfinite(float(weight)):
            raise DataError(f"sample_weight[{index}] is {weight!r}; expected a finite number")
    return np.array(weights, np.float64)


def _encode_groups(groups: Any, image_count: int) -> Array:
    """Return (image_count,) group indices. A missing or blank value is a group of its own."""
    first_indices: dict[str, int] = {}
    group_indices = np.arange(image_count)
    for index, group in enumerate(_validate_column(groups, image_count, "groups")):
        # A column with missing values turns the integer 7 into 7.0.
        key = str(int(group) if isinstance(group, float) and group.is_integer() else group)
        if not is_missing(group) and key.strip():
            group_indices[index] = first_indices.setdefault(key, index)
    return group_indices


def _validate_column(values: Any, image_count: int, name: str) -> list[Any]:
    """Return the argument `name` as a list of `image_count` scalars."""
    rows = convert_to_list(convert_to_numpy(values), name)
    _check_length(len(rows), image_count, f"values in {name}")
    for index, row in enumerate(rows):
        if isinstance(row, list) and len(row) != 1:
            raise DataError(f"{name}[{index}] is {reprlib.repr(row)}; expected a single value")
    return [row[0] if isinstance(row, list) else row for row in rows]


def _check_length(length: int, image_count: int, description: str) -> None:
    if length != image_count:
        raise DataError(f"there are {image_count} images but {length} {description}")
