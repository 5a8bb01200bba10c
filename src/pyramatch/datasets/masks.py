"""Finds the segmentation masks among the image files of a directory tree.

A name such as `mask` can also be that of a class, so where the names are ambiguous, the pixels of
a few files are checked.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch.datasets.listing import get_stem
from pyramatch.datasets.names import (
    is_container_name,
    is_mask_name,
    mentions_mask,
)
from pyramatch.errors import ImageError
lazy from pyramatch.images.load import read_image

_MASK_AFFIX = r"(?:masks?|seg|segmentation|gt|ground[_ -]?truth|trimap|annotation|label)"
_MASK_STEM = re.compile(rf"(?i)(.+?)[_. -]{_MASK_AFFIX}(?:[_. -]?\d+)?|{_MASK_AFFIX}[_. -](.+)")
_SAMPLE_SIZE = 6
_MAX_SAMPLED_SIDE = 256
# A mask has few values, or mostly two if it was resampled or compressed.
_MAX_MASK_VALUE_COUNT = 32
_MIN_BINARY_FRACTION = 0.9
_BINARY_TOLERANCE = 0.03
# Two files that differ by less than this on average are one image in two formats.
_MAX_DUPLICATE_DIFFERENCE = 0.03


def find_masks(root: Path, images: Sequence[str]) -> set[str]:
    """Return the masks among `images`, which are POSIX paths relative to `root`."""
    files_by_directory: dict[str, list[str]] = defaultdict(list)
    for path in images:
        files_by_directory[path.rpartition("/")[0]].append(path)
    masks, candidate_batches = _find_mask_directories(files_by_directory)

    named_candidates: list[str] = []
    same_stem_files: list[list[str]] = []
    for paths in files_by_directory.values():
        files_by_stem: dict[str, list[str]] = defaultdict(list)
        for path in paths:
            files_by_stem[get_stem(path)].append(path)
        for stem, files in files_by_stem.items():
            if match := _MASK_STEM.fullmatch(stem):
                if (match[1] or match[2]) in files_by_stem:
                    masks.update(files)
                else:
                    named_candidates += files
            elif len(files) > 1:
                same_stem_files.append(files)

    if named_candidates or candidate_batches:
        candidates = masks.union(named_candidates, *candidate_batches)
        is_mask = functools.cache(functools.partial(_is_mask_file, root))
        others = _sample_evenly([path for path in images if path not in candidates])
        # Silhouettes and line drawings all look like masks.
        if not all(map(is_mask, others)):
            for batch in candidate_batches:
                masks.update(batch if all(map(is_mask, _sample_evenly(batch))) else ())
            masks.update(_filter_by_sample(named_candidates, is_mask))
    return masks | find_same_stem_masks(root, same_stem_files)


def find_same_stem_masks(root: Path, file_sets: Collection[Sequence[str]]) -> set[str]:
    """Return the files that are the mask of another in their set, like 1.png beside 1.jpg."""
    pairs_by_suffixes: dict[tuple[str, str], list[tuple[str, str]]] = defaultdict(list)
    for files in file_sets:
        for mask in files:
            image = files[1] if mask == files[0] else files[0]
            suffixes = (mask.rpartition(".")[2], image.rpartition(".")[2])
            pairs_by_suffixes[suffixes].append((mask, image))
    return {
        mask
        for pairs in pairs_by_suffixes.values()
        for mask, _ in _filter_by_sample(pairs, lambda pair: _is_mask_of(root, *pair))
    }


def _find_mask_directories(
    files_by_directory: dict[str, list[str]],
) -> tuple[set[str], list[list[str]]]:
    """Return the files that the directory names identify as masks, and batches of candidates."""
    child_names: dict[str, set[str]] = defaultdict(set)
    candidates: dict[tuple[str, str], list[str]] = defaultdict(list)
    for directory, files in files_by_directory.items():
        parts = directory.split("/")
        for depth, name in enumerate(parts):
            parent = "/".join(parts[:depth])
            child_names[parent].add(name)
            if mentions_mask(name):
                candidates[parent, name] += files
    masks: set[str] = set()
    batches = []
    for (parent, name), files in candidates.items():
        siblings = child_names[parent] - {name}
        parent_stems = {get_stem(path) for path in files_by_directory.get(parent, ())}
        has_image_sibling = any(map(is_container_name, siblings))
        has_images_in_parent = all(get_stem(path) in parent_stems for path in files)
        if is_mask_name(name) and (has_image_sibling or has_images_in_parent):
            masks.update(files)
        else:
            batches.append(files)
    return masks, batches


def _sample_evenly[Item](items: Sequence[Item]) -> Sequence[Item]:
    return items[:: max(1, len(items) // _SAMPLE_SIZE)]


def _filter_by_sample[Item](items: Sequence[Item], predicate: Callable[[Item], bool]) -> list[Item]:
    """Return the `items` that satisfy `predicate`. If a sample agrees, it applies to all."""
    outcomes = set(map(predicate, _sample_evenly(items)))
    if len(outcomes) > 1:
        return list(filter(predicate, items))
    return list(items) if True in outcomes else []


def _read_pixels(path: Path) -> Array | None:
    """Return a subsample of the grayscale pixels of `path`, or None if it is unreadable."""
    try:
        pixels = read_image(path)
    except ImageError:
        return None
    # Interpolation would add values.
    stride = max(1, max(pixels.shape) // _MAX_SAMPLED_SIDE)
    return pixels[::stride, ::stride]


def _has_mask_histogram(pixels: Array) -> bool:
    is_binary = np.minimum(pixels, 1 - pixels) <= _BINARY_TOLERANCE
    value_count = len(np.unique(pixels))
    has_few_values = value_count <= min(_MAX_MASK_VALUE_COUNT, pixels.size // 8)
    return bool(has_few_values or is_binary.mean() >= _MIN_BINARY_FRACTION)


def _is_mask_file(root: Path, path: str) -> bool:
    pixels = _read_pixels(root / path)
    return pixels is not None and _has_mask_histogram(pixels)


def _is_mask_of(root: Path, mask_path: str, image_path: str) -> bool:
    mask = _read_pixels(root / mask_path)
    if mask is None or not _has_mask_histogram(mask):
        return False
    image = _read_pixels(root / image_path)
    if image is None or image.shape != mask.shape or _has_mask_histogram(image):
        return False
    return bool(np.abs(image - mask).mean() > _MAX_DUPLICATE_DIFFERENCE)
