"""The methods, which are named presets of settings."""

from typing import Any, NamedTuple

lazy from pyramatch.config.settings import Settings


class Method(NamedTuple):
    """A preset, given by the settings that differ from the defaults of `Settings`."""

    summary: str
    overrides: dict[str, Any]

    @property
    def settings(self) -> Settings:
        """The values of all settings."""
        return Settings(**self.overrides)


# These share the dictionary and the first resolution of hsmk, so only the kernels differ.
_SINGLE_RESOLUTION = {"dictionary_resolutions": 3, "resolutions": 1, "normalization": "image"}
_SPARSE_CODES = {
    "dictionary": "l1",
    "dictionary_iterations": 10,
    "coder": "lasso",
    "pooling": "max",
}
_LINEAR_PYRAMID = {
    "dictionary_size": 1024,
    "resolutions": 1,
    "level_weights": "equal",
    "kernel": "linear",
    "normalization": "image",
}
_LLC = {
    **_LINEAR_PYRAMID,
    # With the paper's step of 6, our SIFT does not reach the paper's accuracy.
    "step": 4,
    "coder": "llc",
    "pooling": "signed-max",
    "C": 10,
}
_HSMK_SC = {
    **_SPARSE_CODES,
    # At step 1, the default α would activate nearly every atom in every cell.
    "alpha": 0.3,
    "sharpen": 2,
    # Summed, the normalized cells of the finest level would make up 86% of the kernel.
    "cells": "mean",
}
_DENSE_CELLS = {
    "resolutions": 1,
    "levels": 2,
    "level_weights": "equal",
    "cells": "mean",
    "kernel": "linear",
}
_FISHER = {
    **_DENSE_CELLS,
    "min_side": 256,
    "channels": "sift,color",
    "flips": "auto",
    "scales": 5,
    "sharpen": 4,
    "step": 8,
    "root_sift": "on",
    "components": 62,
    "position": 1.5,
    "dictionary": "gmm",
    "dictionary_size": 256,
    "dictionary_iterations": 10,
    "coder": "fisher",
    "whitening": 0.25,
}

METHODS = {
    "auto": Method(
        "Fisher vectors of shape, texture and color, with validated kernel weights",
        {
            **_FISHER,
            "channels": "sift,coarse,pixels,color,tone,detail",
            "scales": 4,
            "step": 4,
            "kernel_weights": "validated",
        },
    ),
    "fisher": Method("Improved Fisher vectors of RootSIFT and color", _FISHER),
    "vlad": Method(
        "VLAD: sums of the residuals from the nearest codewords",
        {**_FISHER, "position": 0.5, "dictionary": "kmeans", "coder": "vlad"},
    ),
    "deep": Method(
        "The tokens of a pretrained network (needs the extra deep)",
        {
            **_DENSE_CELLS,
            "max_side": 448,
            "channels": "global,patches",
            "coder": "moments",
            "kernel_weights": "validated",
        },
    ),
    "bof": Method(
        "Bag of features: one histogram of codewords", {**_SINGLE_RESOLUTION, "levels": 1}
    ),
    "spm": Method("Spatial pyramid matching: histograms in nested cells", _SINGLE_RESOLUTION),
    "hsmk": Method("Hierarchical spatial matching kernel: the pyramid at several resolutions", {}),
    "hsmk-sc": Method("HSMK on max-pooled sparse codes", _HSMK_SC),
    "hsmk-sc-linear": Method(
        "hsmk-sc with a linear kernel, which gives a small model", {**_HSMK_SC, "kernel": "linear"}
    ),
    "scspm": Method(
        "A linear pyramid of sparse codes", {**_SPARSE_CODES, **_LINEAR_PYRAMID, "step": 6}
    ),
    "llc": Method("A linear pyramid of locality-constrained linear codes", _LLC),
    "reference": Method(
        "Similarity to classes of reference images, on LLC with an R-KSVD dictionary",
        {
            **_LLC,
            "step": 8,
            "dictionary": "rksvd",
            "dictionary_iterations": 10,
            "n_nonzero": 5,
            "reference_descriptor": "mean",
            "C": "auto",
        },
    ),
}
DEFAULT_METHOD = "auto"


def get_default_method(*, has_references: bool) -> str:
    """Return the method to use if none is named, which depends on whether references are given."""
    return "reference" if has_references else DEFAULT_METHOD
