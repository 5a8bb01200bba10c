"""Perceptual hashes, which match an image after resizing, recompression or grayscale conversion.

A hash is a unit vector of the 24×24 lowest DCT coefficients of a 32×32 thumbnail, without the mean.
Each coefficient is multiplied by its frequency and then compressed to c / √(c² + mean c²), so that
neither the lighting nor one strong pattern outweighs the detail that distinguishes two textures.

The distance between two hashes a and b is ½‖a - b‖², which is 1 minus their correlation.
"""

from collections.abc import Sequence

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch._runtime.blas import limit_blas_threads
from pyramatch._runtime.parallel import make_slices, map_in_threads
from pyramatch._runtime.progress import track_progress
from pyramatch.images.load import ImageSource, add_index_to_errors, read_thumbnail
from pyramatch.images.resize import resize

_MAX_DECODED_SIDE = 300
_THUMBNAIL_SIDE = 32
_FREQUENCY_COUNT = 24
HASH_LENGTH = _FREQUENCY_COUNT**2
_DCT_BASIS = np.cos(
    np.outer(np.arange(_FREQUENCY_COUNT), np.arange(_THUMBNAIL_SIDE) + 0.5)
    * np.pi
    / _THUMBNAIL_SIDE
)
_FREQUENCY_WEIGHTS = np.hypot(*np.mgrid[:_FREQUENCY_COUNT, :_FREQUENCY_COUNT])
# A thumbnail with a lower standard deviation is constant up to rounding.
_MIN_CONTRAST = 1e-6

# All images from a fixed camera are close to each other, so the distance threshold of a duplicate
# is a fraction of the distance to the neighbor of this rank, clipped to the range below.
_NEIGHBOR_RANK = 10
_NEIGHBOR_DISTANCE_FRACTION = 0.25
_MIN_THRESHOLD = 1e-5
_MAX_THRESHOLD = 0.07
_QUERY_BATCH_SIZE = 512


def compute_perceptual_hashes(images: Sequence[ImageSource], n_jobs: int | None) -> Array:
    """Return the (n, `HASH_LENGTH`) float16 hashes of n `images`, computed by `n_jobs` threads.

    An unreadable image raises `ImageError`.
    """

    def hash_image(index: int) -> Array:
        with add_index_to_errors(images[index], index):
            image = read_thumbnail(images[index], _MAX_DECODED_SIDE, color=False)
            return compute_perceptual_hash(image)

    hashes = track_progress(
        map_in_threads(hash_image, range(len(images)), n_jobs), len(images), "Finding duplicates"
    )
    return np.array(list(hashes), np.float16).reshape(len(images), HASH_LENGTH)


def compute_perceptual_hash(image: Array) -> Array:
    """Return the (`HASH_LENGTH`,) hash of an H×W grayscale `image`. A constant one gives zeros."""
    thumbnail = resize(image, (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE)).astype(np.float64)
    if thumbnail.std() < _MIN_CONTRAST:
        return np.zeros(HASH_LENGTH)
    coefficients = _DCT_BASIS @ (thumbnail - thumbnail.mean()) @ _DCT_BASIS.T
    weighted = (_FREQUENCY_WEIGHTS * coefficients).ravel()
    compressed: Array = weighted / np.sqrt(weighted**2 + np.mean(weighted**2) + _MIN_CONTRAST**2)
    return compressed / max(float(np.linalg.norm(compressed)), 1.0)


def find_duplicate_pairs(query_hashes: Array, known_hashes: Array) -> tuple[Array, Array]:
    """Return the row indices in `query_hashes` and in `known_hashes` of all pairs of duplicates."""
    queries = query_hashes.astype(np.float32)
    known = known_hashes.astype(np.float32)
    query_half_squares = (queries**2).sum(axis=1) / 2
    known_half_squares = (known**2).sum(axis=1) / 2
    pairs = [np.empty((0, 2), np.intp)]
    for rows in make_slices(len(queries), _QUERY_BATCH_SIZE):
        with limit_blas_threads():
            distances = (
                query_half_squares[rows, None] + known_half_squares - queries[rows] @ known.T
            )
        thresholds = np.full(len(distances), _MAX_THRESHOLD)
        if len(known) >= _NEIGHBOR_RANK:
            has_candidate = distances.min(axis=1) < _MAX_THRESHOLD
            partitioned = np.partition(distances[has_candidate], _NEIGHBOR_RANK - 1, axis=1)
            neighbor_distances = partitioned[:, _NEIGHBOR_RANK - 1]
            thresholds[has_candidate] = np.clip(
                _NEIGHBOR_DISTANCE_FRACTION * neighbor_distances, _MIN_THRESHOLD, _MAX_THRESHOLD
            )
        pairs.append(np.argwhere(distances < thresholds[:, None]) + np.array([rows.start, 0]))
    query_indices, known_indices = np.concatenate(pairs).T
    return query_indices, known_indices


def has_duplicate(query_hashes: Array, known_hashes: Array) -> Array:
    """Return an (n,) mask of the n `query_hashes` that have a duplicate among `known_hashes`."""
    query_indices, _ = find_duplicate_pairs(query_hashes, known_hashes)
    return np.isin(np.arange(len(query_hashes)), query_indices)
