"""Seeded random combinations of settings, with values at the edges of their ranges."""

import warnings

import numpy as np

from pyramatch import ImageClassifier, SettingError
from pyramatch.config.overrides import apply_overrides
from pyramatch.config.presets import METHODS
from pyramatch.config.resolve import build_config
from pyramatch.config.settings import CONSTRAINTS
from pyramatch.descriptors.registry import DESCRIPTORS
from pyramatch.heads.registry import select_head_type
from tests.synthetic_images import make_labeled_stripes, tint_images

IMAGES, LABELS = make_labeled_stripes(3)
IMAGES = tint_images(IMAGES, np.random.default_rng(0).uniform(0.3, 1, (len(IMAGES), 3)))

_POSITIVE_VALUES = [1e-300, 1e-12, 1e-3, 0.3, 7, 1e12, 1e300]
#: Values that are small enough to train on `IMAGES` in a fraction of a second.
SETTING_VALUES = {name: list(constraint.choices) for name, constraint in CONSTRAINTS.items()} | {
    "max_side": [16, 17, 33, 48],
    "min_side": [0, 1, 40, 20_000],
    "detail_side": [16, 40, 20_000],
    "channels": [*DESCRIPTORS, "sift,color", "pixels,tone,detail", "coarse,global"],
    "scales": [1, 2, 12],
    "sharpen": [0, 3, 100],
    "step": [2, 5, 1000],
    "bin_size": [1, 2, 5, 11],
    "backbone_side": [16, 28, 56],
    "components": [0, 1, 2, 9, 4096],
    "position": [0, 1e-300, 1e-6, 1, 100],
    "dictionary_size": [1, 2, 3, 16, 18, 70],
    "dictionary_samples": [1, 2, 30, 500, 100_000_000],
    "dictionary_resolutions": ["auto", 1, 2, 8],
    "dictionary_iterations": [1, 3],
    "mu": _POSITIVE_VALUES,
    "variance_floor": [1e-6, 0.3, 1],
    "whitening": [0, 0.2, 0.5],
    "alpha": _POSITIVE_VALUES,
    "n_nonzero": [1, 2, 3, 16],
    "k": [1, 2, 17],
    "sigma": ["auto", *_POSITIVE_VALUES],
    "evening": [0, 0.5, 1],
    "levels": [1, 2, 4],
    "resolutions": [1, 2, 8],
    "dof": ["auto", 1, 30, 1_000_000],
    "head": ["auto", "kernel_svm", "linear", "quantized_linear"],
    "C": ["auto", *_POSITIVE_VALUES],
    "exact_limit": [0, 10**9],
}
_BASE_OVERRIDES = {
    "max_side": 48,
    "min_side": 0,
    "step": 4,
    "dictionary_size": 16,
    "dictionary_samples": 500,
    "dictionary_iterations": 2,
    "backbone_side": 28,
}


def draw_overrides(rng, backbone_directory):
    """Return a random method, and overrides that it accepts after many random changes."""
    method = str(rng.choice(list(METHODS)))
    overrides = _BASE_OVERRIDES | {"backbone": str(backbone_directory)}
    names = [name for name, values in SETTING_VALUES.items() if values]
    for name in rng.choice(names, rng.integers(5, 80)).tolist():
        change = {name: SETTING_VALUES[name][rng.integers(len(SETTING_VALUES[name]))]}
        if is_accepted(method, overrides | change):
            overrides |= change
    return method, overrides


def is_accepted(method, overrides):
    """Return whether `method` with `overrides` passes the checks that precede reading `IMAGES`."""
    try:
        select_head_type(build_config(apply_overrides(method, overrides)), len(IMAGES))
    except SettingError:
        return False
    return True


def fit_classifier(method, overrides):
    """Return the classifier of `IMAGES`. Extreme `overrides` may keep its SVM from converging."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "an SVM did not converge")
        return ImageClassifier(method, n_jobs=1, **overrides).fit(IMAGES, LABELS)
