"""The equation numbers, and the symbols X, Y, L and R, are those of the HSMK paper."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skimage import data

from pyramatch import ImageEncoder, lasso, llc, read_image
from pyramatch.images.filters import sharpen_image
from pyramatch.images.resize import resize
from pyramatch.kernels.additive import BASE_KERNELS
from pyramatch.kernels.pyramid_kernel import PyramidKernel
from pyramatch.pooling.pyramid import FeaturePart, compute_grid_cells
from tests import reference_implementations

pytestmark = pytest.mark.compiled

STEP = 2
CODEWORD_COUNT = 12
# Whitening uses integer arithmetic, which would change the assignment of a few near ties.
SETTINGS = {"step": STEP, "dictionary_size": CODEWORD_COUNT, "min_side": 0, "whitening": 0}


class QuantizedDescriptors(NamedTuple):
    """X(r): the n descriptors of an image at one resolution."""

    #: (n,) codeword indices.
    codewords: np.ndarray
    #: (n, 2) coordinates x and y in (0, 1).
    positions: np.ndarray


@pytest.fixture(scope="module")
def images():
    max_sides = {data.camera: 96, data.coins: 83, data.chelsea: 110, data.brick: 32, data.text: 100}
    return [read_image(load(), max_side=max_side) for load, max_side in max_sides.items()]


def downsample_image(image, resolution):
    return resize(image, tuple(round(side / 2**resolution) for side in image.shape))


def quantize_descriptors(image, resolution, codebook):
    downsampled = downsample_image(image, resolution)
    descriptors, centers = reference_implementations.dense_sift(downsampled, STEP, 4)
    distances = reference_implementations.compute_squared_distances(descriptors, codebook)
    # The cells tile the area that the patch centers cover.
    offsets = centers - centers[:1] + STEP / 2
    return QuantizedDescriptors(distances.argmin(axis=1), offsets / (offsets[-1:] + STEP / 2))


def get_cell_codewords(quantized, level, cell):
    columns, rows = np.floor(quantized.positions * 2**level).T
    return quantized.codewords[rows * 2**level + columns == cell].tolist()


def evaluate_equation_2(X, Y):
    """Return the histogram intersection of the codeword lists `X` and `Y`."""
    return sum(min(X.count(j), Y.count(j)) for j in range(CODEWORD_COUNT))


def evaluate_equation_5(X, Y):
    """Return the normalized histogram intersection of the codeword lists `X` and `Y`."""
    return evaluate_equation_2(X, Y) / np.sqrt(len(X) * len(Y)) if X and Y else 0


def evaluate_equation_8(X, Y, level, cell, R):
    """Return the mean of equation 5 in one `cell`, over the resolutions 0 to `R`."""
    total = sum(
        evaluate_equation_5(
            get_cell_codewords(X[r], level, cell), get_cell_codewords(Y[r], level, cell)
        )
        for r in range(R + 1)
    )
    return total / (R + 1)


def evaluate_equation_9(X, Y, L, R):
    """Return the weighted sum of equation 8 over the cells of the levels 0 to `L`."""
    F = [
        sum(evaluate_equation_8(X, Y, level, cell, R) for cell in range(4**level))
        for level in range(L + 1)
    ]
    return F[0] / 2**L + sum(F[level] / 2 ** (L - level + 1) for level in range(1, L + 1))


def pool_pyramid(image, encode, dictionary, rule):
    """Return the (cells, atoms) codes of `image`, pooled by `rule`, for each of 3 levels."""
    descriptors, centers = reference_implementations.dense_sift(image, STEP, 4)
    codes = encode(descriptors, dictionary).toarray()
    column_count, row_count = (len(set(coordinates)) for coordinates in centers.T)
    return [
        reference_implementations.pool_codes(
            codes, compute_grid_cells(row_count, column_count, level + 1), 4**level, rule
        )
        for level in range(3)
    ]


def compute_gram(kernel, features):
    return kernel.compute_gram(kernel.normalize_features(features), None, 1)


def draw_features(parts, image_count):
    rng = np.random.default_rng(0)
    return [rng.random((image_count, part.cell_count, part.width)) for part in parts]


@pytest.mark.parametrize(("L", "R"), [(2, 2), (1, 0), (3, 1)])
def test_hsmk_matches_equation_9(images, L, R):
    encoder = ImageEncoder("hsmk", levels=L + 1, resolutions=R + 1, **SETTINGS).fit(images)
    quantized = [
        [quantize_descriptors(image, r, encoder.components_) for r in range(R + 1)]
        for image in images
    ]
    expected = [[evaluate_equation_9(X, Y, L, R) for Y in quantized] for X in quantized]
    assert_allclose(encoder.gram(images), expected, rtol=1e-12)
    assert_allclose(encoder.gram(images[:2], images), expected[:2], rtol=1e-12)


@pytest.mark.parametrize(
    ("method", "level_weights"), [("spm", [1 / 4, 1 / 4, 1 / 2]), ("bof", [1])]
)
def test_spm_and_bof_match_equation_3_on_normalized_histograms(images, method, level_weights):
    encoder = ImageEncoder(method, **SETTINGS).fit(images)
    histograms = []
    for image in images:
        X = quantize_descriptors(image, 0, encoder.components_)
        histograms.append(
            [
                weight * get_cell_codewords(X, level, cell).count(j) / len(X.codewords)
                for level, weight in enumerate(level_weights)
                for cell in range(4**level)
                for j in range(CODEWORD_COUNT)
            ]
        )
    assert_allclose(encoder.transform(images), histograms, rtol=1e-6)
    expected_gram = reference_implementations.compute_additive_kernel(
        "intersection", histograms, histograms
    )
    assert_allclose(encoder.gram(images), expected_gram, rtol=1e-5)


def test_default_quantization_assigns_nearest_codeword_after_whitening(images):
    encoder = ImageEncoder("bof", **SETTINGS | {"whitening": None}).fit(images)
    codebook = encoder.components_
    whitened_codebook = reference_implementations.whiten_points(codebook, codebook, 0.4)
    for image, histogram in zip(images, encoder.transform(images), strict=True):
        descriptors, _ = reference_implementations.dense_sift(image, STEP, 4)
        whitened = reference_implementations.whiten_points(descriptors, codebook, 0.4)
        distances = reference_implementations.compute_squared_distances(whitened, whitened_codebook)
        expected_counts = np.bincount(distances.argmin(axis=1), minlength=len(histogram))
        assert_allclose(histogram * len(descriptors), expected_counts, atol=2)


@pytest.mark.parametrize(
    ("method", "encode", "rule"),
    [("scspm", partial(lasso, alpha=0.15), "max"), ("llc", llc, "signed-max")],
)
def test_linear_pyramid_is_l2_normalized_max_pooling(images, method, encode, rule):
    encoder = ImageEncoder(method, **SETTINGS).fit(images)
    for image, vector in zip(images, encoder.transform(images), strict=True):
        maxima = np.vstack(pool_pyramid(image, encode, encoder.components_, rule)).ravel()
        assert_allclose(vector, maxima / np.linalg.norm(maxima), atol=1e-5)


@pytest.mark.parametrize(("cells", "reduce_cells"), [("sum", np.sum), ("mean", np.mean)])
@pytest.mark.parametrize("method", ["hsmk-sc", "hsmk-sc-linear"])
def test_hsmk_on_sparse_codes_matches_equations_4_and_9(images, method, cells, reduce_cells):
    encoder = ImageEncoder(method, cells=cells, **SETTINGS).fit(images)
    settings = encoder.settings_
    encode = partial(lasso, alpha=settings["alpha"])
    expected = 0
    for resolution in range(3):
        pyramids = []
        for image in images:
            sharpened = sharpen_image(downsample_image(image, resolution), settings["sharpen"])
            pyramids.append(pool_pyramid(sharpened, encode, encoder.components_, "max"))
        for level, weight in enumerate([1 / 4, 1 / 4, 1 / 2]):
            cell_grams = []
            for codes in np.stack([pyramid[level] for pyramid in pyramids], axis=1):
                K = reference_implementations.compute_additive_kernel(
                    settings["kernel"], codes, codes
                )
                cell_grams.append(K / np.sqrt(np.outer(K.diagonal(), K.diagonal()) + 1e-300))
            expected += weight * reduce_cells(cell_grams, axis=0) / 3
    assert_allclose(encoder.gram(images), expected, rtol=1e-4)


@pytest.mark.parametrize("normalization", ["cell", "image", "none"])
def test_gram_is_weighted_sum_of_group_grams_as_in_equation_6(normalization):
    parts = [FeaturePart("sift", r, level, "", 6, 0.5) for r in range(3) for level in range(2)]
    features = draw_features(parts, 5)
    theta = (0.25, 0.0, 0.75)
    kernel = PyramidKernel("intersection", normalization, parts, (0, 0, 1, 1, 2, 2), theta)
    group_kernel = PyramidKernel("intersection", normalization, parts[:2], (0, 0), (1.0,))
    group_grams = np.array(
        [compute_gram(group_kernel, features[start : start + 2]) for start in (0, 2, 4)]
    )
    rows = np.array([0, 3, 4])
    assert_allclose(kernel.compute_group_grams(features, rows, 1), group_grams[:, rows][..., rows])
    assert_allclose(compute_gram(kernel, features), np.tensordot(theta, group_grams, 1))


def test_cell_normalization_is_applied_outside_minimum():
    part = FeaturePart("sift", 0, 0, "", 2, 1.0)
    kernel = PyramidKernel("intersection", "cell", (part,), (0,), (1.0,))
    counts = np.array([[[4, 0]], [[4, 12]], [[0, 0]]], np.uint16)
    assert compute_gram(kernel, [counts]).tolist() == [[1, 0.5, 0], [0.5, 1, 0], [0, 0, 0]]


@pytest.mark.parametrize("base", BASE_KERNELS)
def test_no_normalization_applies_only_part_and_group_weights(base):
    parts = (FeaturePart("sift", 0, 0, "", 6, 0.5), FeaturePart("sift", 0, 1, "", 6, 2.0))
    features = draw_features(parts, 5)
    kernel = PyramidKernel(base, "none", parts, (0, 1), (0.25, 0.75))
    level_0, level_1 = (values.reshape(5, -1) for values in features)
    expected = (
        0.25 * 0.5 * reference_implementations.compute_additive_kernel(base, level_0, level_0)
    )
    expected += 0.75 * 2 * reference_implementations.compute_additive_kernel(base, level_1, level_1)
    assert_allclose(compute_gram(kernel, features), expected)
    vectors = kernel.compute_vectors(kernel.normalize_features(features))
    vector_gram = reference_implementations.compute_additive_kernel(base, vectors, vectors)
    assert_allclose(vector_gram, expected, rtol=1e-6)


@pytest.mark.parametrize("normalization", ["cell", "image"])
@pytest.mark.parametrize("base", BASE_KERNELS)
def test_gram_is_positive_semidefinite_and_matches_feature_vectors(base, normalization):
    camera = data.camera()
    crops = [camera[y : y + 110, x : x + 120] for y in range(0, 400, 50) for x in (0, 9, 250)]
    encoder = ImageEncoder("hsmk", kernel=base, normalization=normalization, **SETTINGS).fit(crops)
    # The duplicate makes the Gram matrix singular.
    crops.append(crops[0])
    gram = encoder.gram(crops)
    assert_array_equal(gram, gram.T)
    assert np.linalg.eigvalsh(gram).min() > -1e-6
    vectors = encoder.transform(crops)
    vector_gram = reference_implementations.compute_additive_kernel(base, vectors, vectors)
    assert_allclose(vector_gram.diagonal(), gram.diagonal(), rtol=1e-5)
    if normalization == "image":
        assert_allclose(gram.diagonal(), 1, rtol=1e-5)
    if normalization == "image" or base == "linear":
        assert_allclose(vector_gram, gram, rtol=1e-5)
