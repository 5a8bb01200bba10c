"""Gaussian classes, and the context in which to fit a head to them."""

import numpy as np

from pyramatch.config.resolve import build_config
from pyramatch.config.settings import Settings
from pyramatch.datasets.targets import encode_indicators
from pyramatch.heads.base import HeadContext


def draw_classes(class_sizes, seed, separation=2.5, dimension=30):
    """Return unit-variance points with class c at `separation` along axis c, and their targets."""
    targets = np.repeat(np.arange(len(class_sizes)), class_sizes)
    noise = np.random.default_rng(seed).normal(size=(len(targets), dimension))
    return noise + separation * np.eye(dimension)[targets], targets


def draw_multilabel_classes(count, seed, separation=2.0):
    """Return points that are shifted along the axis of each of their labels, and the indicators."""
    rng = np.random.default_rng(seed)
    is_present = rng.random((count, 3)) < [0.5, 0.2, 0.1]
    points = rng.normal(size=(count, 10)) + separation * is_present @ np.eye(3, 10)
    return points, encode_indicators(is_present)


def create_head_context(n_jobs=1, **overrides):
    """Return the context with seed 0 for the default settings with `overrides`."""
    return HeadContext(build_config(Settings(**overrides)).head, 0, n_jobs)
