"""ctypes bindings for VLFeat's dense SIFT, Fisher vector, VLAD and χ² distance.

The environment variable VLFEAT can give the path of a specific build of the library.
"""

import ctypes
import ctypes.util
import functools
import os
import weakref

import numpy as np

LIBRARY = os.environ.get("VLFEAT") or ctypes.util.find_library("vl")
_DISTANCE_CHI2 = 2
_TYPE_FLOAT = 1
# Signed square roots and unit norm. For VLAD, the part of each codeword also has unit norm.
_FLAGS_IMPROVED = 3
_FLAG_VLAD_UNNORMALIZED = 4


class _DsiftFilter(ctypes.Structure):
    """The leading fields of VlDsiftFilter, whose accessors are inline and thus not exported."""

    _fields_ = (
        ("geometry", ctypes.c_int * 13),
        ("flat_window", ctypes.c_int),
        ("window_size", ctypes.c_double),
        ("frame_count", ctypes.c_int),
        ("dimension", ctypes.c_int),
        ("frames", ctypes.POINTER(ctypes.c_double)),
        ("descriptors", ctypes.POINTER(ctypes.c_float)),
    )


@functools.cache
def _load_library() -> ctypes.CDLL:
    if LIBRARY is None:
        raise SystemExit("VLFeat is missing. On Debian or Ubuntu: apt-get install libvlfeat1")
    library = ctypes.CDLL(LIBRARY)
    library.vl_dsift_new_basic.restype = ctypes.POINTER(_DsiftFilter)
    library.vl_get_vector_comparison_function_f.restype = ctypes.c_void_p
    library.vl_set_num_threads(ctypes.c_uint64(1))
    return library


def _get_pointer(array: np.ndarray) -> ctypes.c_void_p:
    assert array.dtype == np.float32
    assert array.flags.c_contiguous
    return array.ctypes.data_as(ctypes.c_void_p)


def has_sse2() -> bool:
    """Return whether this build has the SSE2 code for the χ² distance. Debian's does not."""
    return hasattr(_load_library(), "_vl_distance_chi2_sse2_f")


def chi2_distance(x: np.ndarray, y: np.ndarray | None = None) -> np.ndarray:
    """Return the (n, m) float32 distances between C-ordered float32 rows. `y` defaults to `x`."""
    library = _load_library()
    distances = np.empty((len(x), len(x if y is None else y)), np.float32)
    function = ctypes.c_void_p(library.vl_get_vector_comparison_function_f(_DISTANCE_CHI2))
    # The result is in Fortran order, so the operands are swapped.
    first, second = (x, None) if y is None else (y, x)
    library.vl_eval_vector_comparison_on_all_pairs_f(
        _get_pointer(distances),
        ctypes.c_uint64(x.shape[1]),
        _get_pointer(first),
        ctypes.c_uint64(len(first)),
        None if second is None else _get_pointer(second),
        ctypes.c_uint64(len(x)),
        function,
    )
    return distances


def fisher_vector(
    X: np.ndarray,
    means: np.ndarray,
    variances: np.ndarray,
    weights: np.ndarray,
    improved: bool = True,
) -> np.ndarray:
    """Return `vl_fisher_encode` of the (n, d) samples `X`, for a mixture with (k, d) `means`."""
    vector = np.empty(2 * means.size, np.float32)
    component_count, dimension = map(ctypes.c_uint64, means.shape)
    _load_library().vl_fisher_encode(
        _get_pointer(vector),
        _TYPE_FLOAT,
        _get_pointer(means),
        dimension,
        component_count,
        _get_pointer(variances),
        _get_pointer(weights),
        _get_pointer(X),
        ctypes.c_uint64(len(X)),
        _FLAGS_IMPROVED if improved else 0,
    )
    return vector


def vlad_vector(
    X: np.ndarray, codewords: np.ndarray, nearest_indices: np.ndarray, improved: bool = True
) -> np.ndarray:
    """Return `vl_vlad_encode` of the (n, d) samples `X`, given their (n,) `nearest_indices`."""
    vector = np.empty(codewords.size, np.float32)
    codeword_count, dimension = map(ctypes.c_uint64, codewords.shape)
    assignments = np.zeros((len(X), len(codewords)), np.float32)
    assignments[np.arange(len(X)), nearest_indices] = 1
    _load_library().vl_vlad_encode(
        _get_pointer(vector),
        _TYPE_FLOAT,
        _get_pointer(codewords),
        dimension,
        codeword_count,
        _get_pointer(X),
        ctypes.c_uint64(len(X)),
        _get_pointer(assignments),
        _FLAGS_IMPROVED if improved else _FLAG_VLAD_UNNORMALIZED,
    )
    return vector


class DenseSift:
    """A dense SIFT filter for images of one `shape`. Each call overwrites the previous results."""

    def __init__(self, shape: tuple[int, int], step: int = 1, bin_size: int = 4) -> None:
        self._filter = _load_library().vl_dsift_new_basic(shape[1], shape[0], step, bin_size)
        self._filter.contents.flat_window = 1
        weakref.finalize(self, _load_library().vl_dsift_delete, self._filter)

    def __call__(self, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return views of the (n, 128) descriptors and the (n, 2) patch centers of `image`."""
        image = np.ascontiguousarray(image, np.float32)
        _load_library().vl_dsift_process(self._filter, _get_pointer(image))
        state = self._filter.contents
        descriptors = np.ctypeslib.as_array(state.descriptors, (state.frame_count, 128))
        return descriptors, np.ctypeslib.as_array(state.frames, (state.frame_count, 4))[:, :2]


def compute_sift_errors(
    image: np.ndarray, descriptors: np.ndarray, step: int, bin_size: int = 4
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (n,) maximum differences of `descriptors` from VLFeat's, and the rechecked ones.

    VLFeat filters with running sums along entire rows, so its descriptor of a nearly constant patch
    contains the rounding errors of distant pixels. A difference above 1e-3 is therefore rechecked
    against VLFeat's descriptor from a crop of `image` around that patch.
    """
    # The results are views of the filter's buffers, so the filter must stay referenced.
    sift_filter = DenseSift(image.shape, step, bin_size)
    expected, centers = sift_filter(image)
    errors = np.abs(descriptors - expected).max(axis=1)
    rechecked_errors = errors.copy()
    for index in np.flatnonzero(errors > 1e-3):
        origin = (centers[index] - 1.5 * bin_size).astype(int)
        left, top = np.maximum(origin - bin_size, 0)
        crop = image[top : origin[1] + 4 * bin_size + 1, left : origin[0] + 4 * bin_size + 1]
        crop_filter = DenseSift(crop.shape, 1, bin_size)
        crop_descriptors, crop_centers = crop_filter(crop)
        is_same_patch = (crop_centers + np.array([left, top]) == centers[index]).all(axis=1)
        rechecked_errors[index] = np.abs(descriptors[index] - crop_descriptors[is_same_patch]).max()
    return errors, rechecked_errors
