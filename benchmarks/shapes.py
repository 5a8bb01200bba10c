"""The stage functions on one thread, on data and shapes that they were not tuned for."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

import pyramatch
from benchmarks.coding import compare_lasso, compare_llc, compare_omp
from benchmarks.fisher import compare_vectors
from benchmarks.inputs import generate_embeddings, read_images, sample_raw_patches
from benchmarks.references import compare_chi2
from benchmarks.stages import compare_intersection, compare_kmeans, compare_nearest
from benchmarks.timing import Comparison

DICTIONARY_SIZE = 256
TEST_SAMPLE_COUNT = 10_000
SAMPLE_COUNT = 3 * TEST_SAMPLE_COUNT


def compare_shapes(paths: list[Path], seed: int) -> Iterator[Comparison]:
    """Yield comparisons on raw patches of `paths`, and on random data from `seed`.

    The dictionaries are fitted on other samples than those that are encoded.
    """
    rng = np.random.default_rng(seed)
    _, images = read_images(paths)
    samples_by_name = {
        "8×8 patches": sample_raw_patches(images, SAMPLE_COUNT),
        "16-d noise": rng.standard_normal((SAMPLE_COUNT, 16), np.float32) / 4,
        "768-d embeddings": generate_embeddings(SAMPLE_COUNT, 768, rng),
    }
    for name, samples in samples_by_name.items():
        X_test, X_train = np.split(samples, [TEST_SAMPLE_COUNT])
        codewords = pyramatch.KMeansDictionary(DICTIONARY_SIZE).fit(X_train).components_
        atoms = pyramatch.KSVD(DICTIONARY_SIZE, max_iter=2).fit(X_train).components_
        yield compare_kmeans(name, X_train, DICTIONARY_SIZE)
        yield from compare_vectors(name, X_train, np.split(X_test, 5), DICTIONARY_SIZE // 4)
        for row_name, X in ((name, X_test), (f"{name}, 100 samples per call", X_test[:100])):
            yield compare_nearest(row_name, [X], codewords)
            yield compare_llc(row_name, X, codewords)
            yield compare_omp(row_name, X, atoms)
            yield compare_lasso(row_name, X, atoms)

    for x_count, y_count, dimension in ((1000, 1000, 1000), (3000, 3000, 16), (1, 3000, 4096)):
        x, y = np.split(rng.random((x_count + y_count, dimension), np.float32), [x_count])
        yield compare_intersection("noise", x, y)
        yield compare_chi2("noise", x, y)
