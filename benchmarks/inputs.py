"""The input data on which the stages are timed."""

from pathlib import Path

import numpy as np
from sklearn.feature_extraction.image import extract_patches_2d

import pyramatch
from pyramatch.config.resolve import build_config
from pyramatch.config.settings import Settings
from pyramatch.features.extractor import FeatureExtractor

DICTIONARY_SIZE = 800


def read_images(paths: list[Path]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return 10 test images from `paths`, and 200 training images for the dictionaries."""
    images = [pyramatch.read_image(path, max_side=300) for path in paths[:210]]
    return images[:10], images[10:]


def sample_sift(images: list[np.ndarray], count: int = 100_000, step: int = 6) -> np.ndarray:
    """Return up to `count` shuffled SIFT descriptors of `images`, from grids of this `step`."""
    samples = np.concatenate([pyramatch.dense_sift(image, step=step)[0] for image in images])
    return np.random.default_rng(0).permutation(samples)[:count]


def sample_raw_patches(images: list[np.ndarray], count: int = 100_000) -> np.ndarray:
    """Return up to `count` shuffled 8×8 patches of `images`, with mean 0 and norm 1 or 0."""
    per_image = count // len(images)
    patches = np.concatenate(
        [
            extract_patches_2d(image, (8, 8), max_patches=per_image, random_state=0)
            for image in images
        ]
    ).reshape(-1, 64)
    patches -= patches.mean(axis=1, keepdims=True)
    norms = np.linalg.norm(patches, axis=1, keepdims=True)
    return np.random.default_rng(0).permutation(patches / np.where(norms > 1e-4, norms, np.inf))


def generate_embeddings(count: int, dimension: int, rng: np.random.Generator) -> np.ndarray:
    """Return (count, dimension) unit vectors that imitate the embeddings of a neural network.

    Their variances along random orthogonal axes decay as 1 / rank.
    """
    axes = np.linalg.qr(rng.normal(size=(dimension, dimension)))[0]
    points = rng.normal(size=(count, dimension)) / np.sqrt(np.arange(1, dimension + 1)) @ axes
    return (points / np.linalg.norm(points, axis=1, keepdims=True)).astype(np.float32)


def create_sift_extractor(settings: Settings, dictionary: np.ndarray) -> FeatureExtractor:
    """Return the extractor for `settings` with a fixed `dictionary`, which no estimator accepts."""
    return FeatureExtractor(build_config(settings).extractor, {"sift": {"dictionary": dictionary}})
