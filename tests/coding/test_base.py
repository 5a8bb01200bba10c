"""The contract that all public coding functions share."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from pyramatch import lasso, llc, omp

CODING_FUNCTIONS = {
    "lasso": partial(lasso, alpha=0.15),
    "omp": partial(omp, n_nonzero=2),
    "llc": partial(llc, k=2),
    "full llc": partial(llc, k=None),
}
pytestmark = pytest.mark.parametrize("encode", CODING_FUNCTIONS.values(), ids=CODING_FUNCTIONS)

X, ATOMS = np.random.default_rng(0).random((2, 20, 6))


@pytest.mark.parametrize(
    ("sample_dtype", "expected_dtype"),
    [("f4", "f4"), ("f8", "f8"), (">f4", "f4"), ("u1", "f4"), ("i8", "f8")],
)
def test_codes_are_canonical_csr_in_sample_precision(encode, sample_dtype, expected_dtype):
    codes = encode((9 * X).astype(sample_dtype), ATOMS[:15])
    assert isinstance(codes, sparse.csr_array)
    assert codes.shape == (20, 15)
    assert codes.dtype == expected_dtype
    assert codes.indices.dtype == np.int32
    # A new array recomputes the flag, which `codes` can have cached.
    assert sparse.csr_array((codes.data, codes.indices, codes.indptr)).has_canonical_format
    assert codes.data.all()


def test_empty_input_gives_empty_codes(encode):
    assert encode(X[:0], ATOMS).shape == (0, 20)


def test_codes_are_independent_of_memory_layout(encode, tmp_path):
    np.save(tmp_path / "X.npy", X)
    memory_map = np.load(tmp_path / "X.npy", mmap_mode="r")
    strided_view = X.repeat(2, axis=1)[:, ::2]
    expected = encode(X, ATOMS).toarray()
    for samples in (memory_map, strided_view, X.tolist()):
        assert_array_equal(encode(samples, np.asfortranarray(ATOMS)).toarray(), expected)


def test_codes_are_independent_of_thread_count(encode, sift_samples):
    descriptors, atoms = sift_samples
    serial_codes = encode(descriptors, atoms[:30], n_jobs=1)
    parallel_codes = encode(descriptors, atoms[:30], n_jobs=2)
    assert (serial_codes != parallel_codes).nnz == 0


def test_peak_memory_is_far_below_dense_code_size(encode):
    rng = np.random.default_rng(0)
    samples = rng.random((20_000, 2), np.float32)
    atoms = rng.random((500, 2), np.float32)
    if encode is CODING_FUNCTIONS["full llc"]:
        encode = partial(encode, sigma=0.005)
    encode(samples[:1], atoms)  # Compile before measuring.
    tracemalloc.start()
    encode(samples, atoms, n_jobs=1)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    dense_bytes = len(samples) * len(atoms) * samples.itemsize
    assert peak_bytes < dense_bytes / 5


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("argument_name", ["X", "atoms"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rejects_non_finite_values(encode, value, argument_name, dtype):
    arguments = {"X": X.repeat(150, axis=0).astype(dtype), "atoms": ATOMS.copy()}
    arguments[argument_name][-2, 3] = value
    with pytest.raises(ValueError, match=r"NaN.* infinity"):
        encode(**arguments)


@pytest.mark.parametrize(
    ("samples", "atoms", "message"),
    [
        (X, ATOMS[:, :5], "X has 6 and atoms has 5"),
        (X[0], ATOMS, "X must be a dense 2-D"),
        (sparse.csr_array(X), ATOMS, "X must be a dense 2-D"),
        (X, ATOMS[:0], r"atoms has shape \(0, 6\); expected at least 1 row"),
    ],
)
def test_error_names_argument_with_invalid_shape(encode, samples, atoms, message):
    with pytest.raises(ValueError, match=message):
        encode(samples, atoms)
