"""Writes small directory trees, and lists datasets in a form that is easy to compare."""

import zlib

import numpy as np
from PIL import Image

from pyramatch import load_dataset


def create_files(root, *paths):
    """Create empty files at `paths`, and return `root`."""
    for path in paths:
        write_file(root / path, b"")
    return root


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_photographs(root, paths):
    for path in paths:
        rng = np.random.default_rng(zlib.crc32(path.encode()))
        write_pixels(root / path, rng.integers(20, 236, (32, 32), np.uint8))


def write_masks(root, paths, value=255):
    for index, path in enumerate(paths):
        pixels = np.zeros((32, 32), np.uint8)
        pixels[8:16, 8 : 16 + 8 * (index % 2)] = value
        write_pixels(root / path, pixels)


def write_pixels(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def list_samples(path, **options):
    """Return {relative path: label}, with " (test)" after the labels of the test split."""
    dataset = load_dataset(path, **options)
    rows = zip(dataset.paths, dataset.labels, dataset.is_test, strict=True)
    return {
        image.relative_to(dataset.root).as_posix(): f"{label} (test)" if is_test else label
        for image, label, is_test in rows
    }
