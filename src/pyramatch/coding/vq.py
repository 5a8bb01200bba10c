"""Vector quantization (VQ): the code of a sample is 1 at its nearest codeword, and 0 elsewhere.

`VqCoder` uses the Euclidean distance. Between SIFT descriptors, a few coarse patterns dominate that
distance, so the nearest codeword carries little information about the finer ones. `WhitenedVqCoder`
therefore uses a partially whitened distance, which it derives from the codewords alone:

    d(x, y)² = Σ_i (v_i · (x - y))² / (λ_i + 10⁻⁴)^(2 · power),

where λ_i and v_i are the variances and directions of the codewords' first 63 principal components.
"""

import numpy as np

from pyramatch._runtime.arrays import Array, as_readonly_contiguous
from pyramatch._runtime.blas import limit_blas_threads
from pyramatch.coding.base import Coder, Codes, make_fixed_length_codes
from pyramatch.coding.neighbors.index import AtomIndex
from pyramatch.coding.neighbors.lower_bound import (
    IDENTITY,
    Embedding,
    allocate_embedded_samples,
    compute_principal_components,
    embed_samples,
    make_linear_embedding,
)

# An `Embedding` of width 64 reserves one coordinate. Fewer components lose accuracy, and more gain
# little.
_COMPONENT_COUNT = 63
MIN_WHITENING_DIMENSION = _COMPONENT_COUNT
# Both variances assume codewords of about unit norm.
_VARIANCE_FLOOR = 1e-4
_WITHIN_CLUSTER_VARIANCE = 1e-3
# With few codewords, some directions are arbitrary and have no variance. They are ignored.
_MIN_VARIANCE = 1e-7
# Samples have a wider range than codewords, and those outside the index's integer grid are slow to
# search. The grid extends by this many standard deviations, or by this factor of the range.
_GRID_RADIUS_IN_DEVIATIONS = 6
_GRID_RANGE_FACTOR = 3


class VqCoder(Coder):
    """Encodes a sample as a 1 at the nearest of the (m, d) `codewords`.

    `samples`, `input_transform` and `check_scale` are passed to `AtomIndex`.
    """

    block_size = 8192
    has_integer_values = True

    def __init__(
        self,
        codewords: Array,
        samples: Array | None = None,
        input_transform: Embedding = IDENTITY,
        *,
        check_scale: bool = False,
    ) -> None:
        super().__init__(codewords)
        self._index = AtomIndex(codewords, 1, samples, input_transform, check_scale=check_scale)

    def encode_block(self, samples: Array) -> Codes:
        """Return the codes of (n, d) `samples`."""
        nearest, _ = self._index.search(samples)
        return make_fixed_length_codes(np.ones(nearest.shape, samples.dtype), nearest)


def create_unbounded_vq_coder(codewords: Array) -> VqCoder:
    """Return a coder on `codewords` for high-dimensional samples of unbounded range (after PCA)."""
    center = codewords.mean(axis=0)
    corners = np.stack([codewords.min(axis=0), codewords.max(axis=0)])
    return VqCoder(codewords, center + _GRID_RANGE_FACTOR * (corners - center))


class WhitenedVqCoder(VqCoder):
    """Encodes a float32 sample as a 1 at the nearest of `codewords` after whitening by `power`.

    Its `atoms` are the whitened codewords.
    """

    def __init__(self, codewords: Array, power: float) -> None:
        self.whitener = Whitener(codewords, power)
        whitened = self.whitener(as_readonly_contiguous(codewords))
        corner = np.full_like(whitened[0], _GRID_RADIUS_IN_DEVIATIONS * self.whitener.deviation)
        super().__init__(whitened, np.stack([-corner, corner]), self.whitener.embedding)


class Whitener:
    """The whitening transform of (m, d) float32 `codewords` with d ≥ 63.

    A `power` of ½ whitens the principal components fully.
    """

    def __init__(self, codewords: Array, power: float) -> None:
        mean = codewords.mean(axis=0)
        with limit_blas_threads():
            variances, directions = compute_principal_components(codewords - mean)
            gains = (variances > _MIN_VARIANCE) * (1 + variances / _VARIANCE_FLOOR) ** -power
            axes = (gains * directions)[:, -_COMPONENT_COUNT:].T
            self.embedding = make_linear_embedding(mean, axes)
        whitened_variances = (gains**2 * (variances + _WITHIN_CLUSTER_VARIANCE))[-_COMPONENT_COUNT:]
        #: The estimated standard deviation of one coordinate of a whitened SIFT descriptor.
        self.deviation = float(np.sqrt(whitened_variances.mean()))

    def get_mean_and_axes(self) -> tuple[Array, Array]:
        """Return the float32 (d,) mean and (64, d) axes of the map x ↦ axes · (x - mean)."""
        embedding = self.embedding
        padded_axes = embedding.directions.swapaxes(0, 1).reshape(embedding.width, -1)
        return embedding.mean, padded_axes[:, : len(embedding.mean)] / np.float32(embedding.scale)

    def __call__(self, samples: Array) -> Array:
        """Return (n, 64) points whose Euclidean distances are proportional to d of `samples`."""
        embedded = allocate_embedded_samples(self.embedding, len(samples))
        embed_samples(samples, self.embedding, embedded)
        return embedded.points
