"""A `ReferenceTransform` as a section of a model's `State`."""

import math
import sys

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch.config.pipeline import ReferenceConfig
from pyramatch.features.extractor import FeatureExtractor
from pyramatch.images.perceptual_hash import HASH_LENGTH
from pyramatch.kernels.block_matrix import make_block_matrix
from pyramatch.kernels.distances import Gallery
from pyramatch.kernels.serialization import get_sparse_arrays, read_sparse_matrix
from pyramatch.persistence.labels import read_classes
from pyramatch.references.similarity import MIN_DISTANCE_UNIT, Similarity
from pyramatch.references.transform import ClassWeights, ReferenceTransform
from pyramatch.storage.format_checks import require
from pyramatch.storage.state import MAX_MAGNITUDE, State

_MAX_DOF = 1e9
# The features are normalized, so none is much above 1.
_MAX_FEATURE = 2


def serialize_reference(reference: ReferenceTransform) -> State:
    """Return the state of `reference`."""
    bias = reference.class_weights.bias
    header = {
        "type": "mean" if bias is None else "fitted",
        "classes": reference.classes.tolist(),
        "uses_training_images": reference.uses_training_images,
        "dof": reference.similarity.dof,
        "distance_unit": reference.similarity.distance_unit,
    }
    arrays = {
        **get_sparse_arrays("features", reference.gallery.rows),
        "self_kernels": reference.gallery.self_kernels,
        "perceptual_hashes": reference.perceptual_hashes,
        "weights": reference.class_weights.weights,
    }
    if bias is not None:
        arrays["bias"] = bias
    return State(header, arrays)


def deserialize_reference(
    state: State, config: ReferenceConfig, extractor: FeatureExtractor
) -> ReferenceTransform:
    """Return the transform in `state`, whose references have the features of `extractor`."""
    type_name = "fitted" if config.fits_weights else "mean"
    state.get_field("type", repr(type_name), lambda value: value == type_name)
    classes = read_classes(state)
    similarity = Similarity(
        state.get_number("dof", 1, _MAX_DOF),
        state.get_number("distance_unit", MIN_DISTANCE_UNIT, sys.float_info.max),
    )
    weights = state.get_array("weights", (len(classes), None), np.float32)
    reference_count = weights.shape[1]
    require(reference_count, f"array {state.prefix}weights has no column; expected one or more")
    bias = None
    if config.fits_weights:
        bias = state.get_array("bias", classes.shape, np.float64)
    else:
        _check_mean_weights(weights, f"{state.prefix}weights")
    return ReferenceTransform(
        classes,
        _read_gallery(state, config.metric, extractor, reference_count),
        similarity,
        ClassWeights(weights, bias),
        state.get_array("perceptual_hashes", (reference_count, HASH_LENGTH), np.float16),
        state.get_flag("uses_training_images"),
    )


def _read_gallery(
    state: State, metric: str, extractor: FeatureExtractor, reference_count: int
) -> Gallery:
    feature_count = extractor.kernel.feature_count
    layout = make_block_matrix(np.broadcast_to(0, (reference_count, feature_count)))
    rows = read_sparse_matrix(
        state,
        "features",
        np.float32,
        column_count=feature_count,
        block_width=layout.width,
        outer_scales=layout.outer_scales,
        bounds=(-_MAX_FEATURE if extractor.config.is_signed else 0, _MAX_FEATURE),
    )
    self_kernels = state.get_array(
        "self_kernels", (reference_count,), np.float64, bounds=(0, MAX_MAGNITUDE)
    )
    # The sum of all K(y, y) can be checked without unpacking the references.
    if metric == "chi2":
        expected = float(rows.values.sum(dtype=np.float64))
    else:
        expected = float(np.einsum("i,i->", rows.values, rows.values, dtype=np.float64))
    actual = float(self_kernels.sum())
    require(
        math.isclose(actual, expected, rel_tol=1e-2, abs_tol=1e-6),
        f"array {state.prefix}self_kernels sums to {actual:g}; expected {expected:g} from "
        f"{state.prefix}features.values",
    )
    return Gallery(metric, rows, self_kernels)


def _check_mean_weights(weights: Array, name: str) -> None:
    """Check that each row averages over its references. A multi-label class can have none."""
    is_member = weights != 0
    require(is_member.any(), f"array {name} is all 0; expected the weights of a mean")
    for class_index, (row, row_members) in enumerate(zip(weights, is_member, strict=True)):
        member_weights = row[row_members]
        require(
            (np.abs(member_weights * len(member_weights) - 1) < 1e-3).all(),
            f"row {class_index} of {name} sums to {row.sum():g}; expected equal weights that "
            "sum to 1",
        )
