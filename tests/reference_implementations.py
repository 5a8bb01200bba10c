"""Slow NumPy implementations of the compiled functions, written directly from the formulas."""

import numpy as np
from scipy.ndimage import correlate1d
from scipy.special import gammainc, softmax

EPSILON = 2.0**-23


def _compute_thresholded_sqrt(values):
    """Return the square roots of `values`, or 0 below 1e-8, as VLFeat does."""
    return np.where(values < 1e-8, 0, np.sqrt(values))


def _normalize_sift(descriptors):
    """Return the rows of `descriptors` divided by their L2 norms, as VLFeat does."""
    norms = _compute_thresholded_sqrt((descriptors**2).sum(axis=1, keepdims=True))
    return descriptors / (norms + EPSILON)


def dense_sift(image, step, bin_size):
    """Return the (n, 128) descriptors of a grayscale `image`, and their (n, 2) centers (x, y)."""
    height, width = image.shape
    origins = [
        (x, y)
        for y in range(0, height - 3 * bin_size, step)
        for x in range(0, width - 3 * bin_size, step)
    ]
    if not origins:
        return np.empty((0, 128)), np.empty((0, 2))

    # The gradient angle, by VLFeat's polynomial approximation of atan2.
    gy, gx = np.gradient(image.astype(np.float64))
    abs_gy = np.abs(gy) + EPSILON
    r = np.where(gx >= 0, gx - abs_gy, gx + abs_gy) / (np.abs(gx) + abs_gy)
    angles = np.where(gx >= 0, np.pi / 4, 3 * np.pi / 4) - 0.9675 * r + 0.1821 * r**3

    # Linear interpolation into 8 orientation bins, and then into the spatial bins.
    orientations = np.where(gy < 0, -angles, angles) * 4 / np.pi
    bin_distances = np.abs((orientations[..., None] - np.arange(8) + 4) % 8 - 4)
    magnitudes = _compute_thresholded_sqrt(gx**2 + gy**2)
    planes = magnitudes[..., None] * np.maximum(0, 1 - bin_distances)
    offsets = np.arange(1 - bin_size, bin_size)
    for axis in (0, 1):
        planes = correlate1d(planes, 1 - np.abs(offsets) / bin_size, axis=axis, mode="nearest")

    # Each spatial bin is weighted by the mean of a Gaussian window over that bin.
    window = [
        np.exp(-0.5 * ((offsets + (i - 1.5) * bin_size) / (2 * bin_size)) ** 2).mean()
        for i in range(4)
    ]
    weights = np.outer(window, window)[..., None]
    descriptors = np.array(
        [(planes[y::bin_size, x::bin_size][:4, :4] * weights).ravel() for x, y in origins]
    )
    clipped = np.minimum(_normalize_sift(descriptors), 0.2)
    return _normalize_sift(clipped), np.array(origins) + 1.5 * bin_size


def compute_squared_distances(X, atoms):
    """Return the (n, m) squared Euclidean distances between the rows of `X` and `atoms`."""
    X = np.asarray(X, np.float64)
    atoms = np.asarray(atoms, np.float64)
    return np.array([((x - atoms) ** 2).sum(axis=1) for x in X]).reshape(len(X), len(atoms))


def run_lloyd_step(X, codewords):
    """Return `codewords` after one k-means iteration on `X`."""
    assignments = compute_squared_distances(X, codewords).argmin(axis=1)
    return np.array(
        [X[assignments == j].mean(axis=0, dtype=np.float64) for j in range(len(codewords))]
    )


#: The elementwise term k(x_j, y_j) of each additive kernel.
BASE_KERNELS = {
    "intersection": np.minimum,
    "chi2": lambda x, y: 2 * x * y / np.where(x + y == 0, 1, x + y),
    "linear": np.multiply,
}


def compute_additive_kernel(kernel_name, X, Y):
    """Return the matrix Σ_j k(x_j, y_j) of the rows of `X` and `Y`, for k = `kernel_name`."""
    X = np.asarray(X, np.float64)
    Y = np.asarray(Y, np.float64)
    base_kernel = BASE_KERNELS[kernel_name]
    return np.array([base_kernel(x, Y).sum(axis=1) for x in X]).reshape(len(X), len(Y))


def omp(X, atoms, n_nonzero):
    """Return the dense (n, m) codes of `X` after `n_nonzero` steps of OMP over `atoms`."""
    atoms = np.asarray(atoms, np.float64)
    directions = atoms / np.linalg.norm(atoms, axis=1, keepdims=True)
    codes = np.zeros((len(X), len(atoms)))
    for x, code in zip(np.asarray(X, np.float64), codes, strict=True):
        support = []
        for _ in range(n_nonzero):
            support.append(np.abs(directions @ (x - code @ atoms)).argmax())
            code[support] = np.linalg.lstsq(atoms[support].T, x)[0]
    return codes


def _solve_llc_system(offsets, penalties):
    """Return c ∝ (ZZᵀ + diag(`penalties`))⁻¹ 1 for Z = `offsets`, scaled to sum to 1."""
    code = np.linalg.solve(offsets @ offsets.T + np.diag(penalties), np.ones(len(offsets)))
    return code / code.sum()


def llc(X, atoms, nearest, ridge=1e-4):
    """Return the dense (n, m) LLC codes of `X` over the (n, k) `nearest` indices into `atoms`."""
    codes = np.zeros((len(X), len(atoms)))
    for x, support, code in zip(np.asarray(X, np.float64), nearest, codes, strict=True):
        offsets = atoms[support] - x
        penalty = ridge * (offsets**2).sum() or 1.0
        code[support] = _solve_llc_system(offsets, np.full(len(support), penalty))
    return codes


def full_llc(x, atoms, ridge, sigma):
    """Return the (m,) LLC code of one sample `x` over all `atoms`, without a cutoff."""
    offsets = np.asarray(atoms, np.float64) - x
    return _solve_llc_system(offsets, ridge * np.exp(np.linalg.norm(offsets, axis=1) / sigma) ** 2)


def run_ksvd_sweep(X, codes, atoms, exact):
    """Return the dense `codes` and `atoms` after one K-SVD update of every atom that is in use.

    If `exact`, an update is a rank-1 SVD. Otherwise it is one power iteration.
    """
    codes = codes.astype(np.float64)
    atoms = atoms.astype(np.float64)
    for j in np.flatnonzero(codes.any(axis=0)):
        uses_atom = codes[:, j] != 0
        E = X[uses_atom] - codes[uses_atom] @ atoms + np.outer(codes[uses_atom, j], atoms[j])
        atom = np.linalg.svd(E, full_matrices=False)[2][0] if exact else codes[uses_atom, j] @ E
        atoms[j] = atom / np.linalg.norm(atom) * np.sign((E @ atom).sum())
        codes[uses_atom, j] = E @ atoms[j]
    return codes, atoms


def pool_codes(codes, cell_indices, cell_count, rule):
    """Return the (`cell_count`, m) result of the pooling `rule` on the dense (n, m) `codes`."""
    values = codes if rule.startswith("signed") else np.abs(codes)
    reduce = np.sum if rule.endswith("sum") else np.max
    return np.array(
        [reduce(values[cell_indices == cell], axis=0, initial=0) for cell in range(cell_count)]
    )


def chi2_distance(X, Y):
    """Return the matrix Σ_j (x_j - y_j)² / (x_j + y_j) of the rows of `X` and `Y`."""
    X = np.asarray(X, np.float64)
    Y = np.asarray(Y, np.float64)
    rows = [((x - Y) ** 2 / np.where(x + Y == 0, 1, x + Y)).sum(axis=1) for x in X]
    return np.array(rows).reshape(len(X), len(Y))


def compute_reference_descriptor(distances, labels, dof):
    """Return the L2-normalized mean similarity of each sample to the references of each class.

    The similarity is the χ² survival function, with `dof` degrees of freedom, of the `distances`
    to references that have the classes `labels`.
    """
    similarities = 1 - gammainc(dof / 2, distances / 2)
    means = np.transpose(
        [similarities[:, labels == label].mean(axis=1) for label in np.unique(labels)]
    )
    return means / np.linalg.norm(means, axis=1, keepdims=True)


def whiten_points(points, codewords, power):
    """Return `points` in the first 63 principal components of `codewords`, whitened by `power`."""
    centered = codewords.astype(np.float64) - codewords.mean(axis=0)
    _, singular_values, directions = np.linalg.svd(centered, full_matrices=False)
    variances = singular_values[:63] ** 2 / len(codewords)
    return points @ directions[:63].T / (variances + 1e-4) ** power


def compute_posteriors(X, weights, means, variances):
    """Return the (n, k) posteriors of `X` under a Gaussian mixture with diagonal covariances."""
    X = np.asarray(X, np.float64)
    means = np.asarray(means, np.float64)
    variances = np.asarray(variances, np.float64)
    squares = (X[:, None] - means) ** 2 / variances
    return softmax(np.log(weights) - (squares + np.log(variances)).sum(axis=2) / 2, axis=1)


def fisher_vector(X, weights, means, variances, posteriors=None):
    """Return the (2, k, d) gradients by the means and the deviations, averaged over `X`.

    No power or L2 normalization is applied. The default (n, k) `posteriors` are the exact ones.
    """
    if posteriors is None:
        posteriors = compute_posteriors(X, weights, means, variances)
    z = (np.asarray(X, np.float64)[:, None] - means) / np.sqrt(variances)
    mean_gradients = np.einsum("nk,nkd->kd", posteriors, z)
    deviation_gradients = np.einsum("nk,nkd->kd", posteriors, (z**2 - 1) / np.sqrt(2))
    gradients = np.stack([mean_gradients, deviation_gradients])
    return gradients / np.sqrt(weights)[:, None] / max(1, len(X))


def normalize_l2(x, axis=None):
    """Return `x` with unit L2 norm along `axis`. Zero vectors stay zero."""
    return x / np.maximum(np.sqrt((x**2).sum(axis=axis, keepdims=True)), 1e-300)


def compute_signed_root(x):
    """Return sign(`x`) · √|`x`|."""
    return np.sign(x) * np.sqrt(np.abs(x))


def extract_patches(image, step, size):
    """Return the float64 `size` × `size` patches of `image`, `step` apart, in row-major order."""
    height, width = image.shape[:2]
    return [
        image[y : y + size, x : x + size].astype(np.float64)
        for y in range(0, height - size + 1, step)
        for x in range(0, width - size + 1, step)
    ]


def compute_pixel_descriptor(patch, max_intensity):
    """Return the contrast-normalized `patch`, with a noise floor relative to `max_intensity`."""
    centered = (patch - patch.mean()).ravel()
    return centered / np.sqrt(centered @ centered + 25 * (0.01 * max_intensity) ** 2)


def compute_color_descriptor(patch):
    """Return the mean and √std / 2 of each opponent color in 4 × 4 bins of an RGB `patch`."""
    opponents = patch @ np.transpose([[1 / 3] * 3, [1 / 2, -1 / 2, 0], [1 / 4, 1 / 4, -1 / 2]])
    bins = opponents.reshape(4, len(patch) // 4, 4, len(patch) // 4, 3)
    return np.dstack([bins.mean(axis=(1, 3)), np.sqrt(bins.std(axis=(1, 3))) / 2]).ravel()
