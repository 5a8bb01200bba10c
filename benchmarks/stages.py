"""SIFT, vector quantization, the intersection kernel and the SVM, each on one thread.

The outputs are compared before the timing, which also warms up both implementations.
"""

from collections.abc import Iterator
from pathlib import Path

import faiss
import numpy as np
from sklearn import config_context
from sklearn.svm import SVC

import pyramatch
from benchmarks.inputs import DICTIONARY_SIZE, create_sift_extractor, read_images, sample_sift
from benchmarks.timing import Comparison, time_against_baseline
from benchmarks.vlfeat import DenseSift, compute_sift_errors
from pyramatch.config.settings import Settings
from pyramatch.datasets.targets import compute_balanced_weights
from pyramatch.features.batching import extract_features
from pyramatch.solvers.one_vs_rest import fit_one_vs_rest

KMEANS_ITERATIONS = 20


def compare_stages(paths: list[Path]) -> Iterator[Comparison]:
    """Yield a comparison for each stage, on the images in `paths`."""
    test_images, training_images = read_images(paths)
    yield _compare_dense_sift(test_images, step=1)
    yield _compare_dense_sift(test_images, step=8)

    samples = sample_sift(training_images)
    codewords = pyramatch.KMeansDictionary(DICTIONARY_SIZE).fit(samples).components_
    descriptors_by_image = [pyramatch.dense_sift(image)[0] for image in test_images]
    yield compare_nearest("one image per call", descriptors_by_image, codewords)
    yield compare_nearest("shuffled descriptors", [samples], codewords)
    yield compare_nearest("1,000 descriptors per call", np.split(samples[:10_000], 10), codewords)
    yield compare_kmeans("SIFT", samples, DICTIONARY_SIZE)

    parts = extract_features(create_sift_extractor(Settings(), codewords), paths[:600], n_jobs=-1)
    counts = np.hstack([part.reshape(len(part), -1) for part in parts]).astype(np.float32)
    x, y = np.array_split(counts, 2)
    yield compare_intersection("pyramids", x, y)
    labels = np.array([path.parent.name for path in paths[:600]])
    yield _compare_svm(pyramatch.intersection_kernel(counts), labels)


def _compare_dense_sift(images: list[np.ndarray], step: int) -> Comparison:
    """Compare the time per image of dense SIFT with VLFeat's."""
    # VLFeat reuses its buffers between calls, while `dense_sift` allocates its result.
    filter_image_pairs = [(DenseSift(image.shape, step), image) for image in images]

    def run_ours(image: np.ndarray) -> np.ndarray:
        return pyramatch.dense_sift(image, step=step, n_jobs=1)[0]

    errors, rechecked_errors = np.hstack(
        [compute_sift_errors(image, run_ours(image), step) for image in images]
    )
    timing = time_against_baseline(
        lambda: [len(run_ours(image)) for image in images],
        lambda: [sift_filter(image) for sift_filter, image in filter_image_pairs],
        rounds=9,
        item_count=len(images),
    )
    summary = f"differ by at most {errors[errors <= 1e-3].max():.1e}"
    if outlier_count := (errors > 1e-3).sum():
        summary += f", but for {outlier_count} nearly constant patches of {len(errors):,}"
    outputs_agree = outlier_count < 0.002 * len(errors) and rechecked_errors.max() < 1e-2
    return Comparison(f"`dense_sift`, step {step}", "VLFeat", timing, summary, outputs_agree)


def compare_nearest(name: str, batches: list[np.ndarray], codewords: np.ndarray) -> Comparison:
    """Compare the search for the nearest of `codewords`, with one call for each of `batches`."""
    index = faiss.IndexFlatL2(codewords.shape[1])
    index.add(codewords)

    def run_ours() -> list[np.ndarray]:
        return [pyramatch.nearest_atoms(batch, codewords, n_jobs=1)[:, 0] for batch in batches]

    def run_baseline() -> list[np.ndarray]:
        return [index.search(batch, 1)[1][:, 0] for batch in batches]

    our_indices, baseline_indices = np.concatenate(run_ours()), np.concatenate(run_baseline())
    mismatches = np.flatnonzero(our_indices != baseline_indices)
    samples = np.concatenate(batches)[mismatches].astype(np.float64)
    our_distances, baseline_distances = (
        ((samples - codewords[indices[mismatches]]) ** 2).sum(axis=1)
        for indices in (our_indices, baseline_indices)
    )
    return Comparison(
        f"`nearest_atoms`, {name}",
        "faiss `IndexFlatL2`",
        time_against_baseline(run_ours, run_baseline, rounds=9, item_count=len(batches)),
        f"equal but for {len(mismatches)} float32 ties in {len(our_indices):,}",
        bool((np.abs(our_distances - baseline_distances) < 1e-5).all()),
    )


def fit_faiss_kmeans(samples: np.ndarray, cluster_count: int = DICTIONARY_SIZE) -> np.ndarray:
    """Return faiss's (cluster_count, d) centers of `samples`, without its subsampling."""
    kmeans = faiss.Kmeans(
        samples.shape[1],
        cluster_count,
        niter=KMEANS_ITERATIONS,
        min_points_per_centroid=1,
        max_points_per_centroid=10**6,
    )
    kmeans.train(samples)
    return kmeans.centroids


def compare_kmeans(name: str, samples: np.ndarray, cluster_count: int) -> Comparison:
    """Compare k-means on `samples`. The comparison fails if ours converges early."""
    kmeans = pyramatch.KMeansDictionary(cluster_count, max_iter=KMEANS_ITERATIONS, n_jobs=1)

    def run_ours() -> np.ndarray:
        return kmeans.fit(samples).components_

    def run_baseline() -> np.ndarray:
        return fit_faiss_kmeans(samples, cluster_count)

    our_inertia, baseline_inertia = (
        faiss.knn(samples, centers, 1)[0].sum(dtype=np.float64)
        for centers in (run_ours(), run_baseline())
    )
    return Comparison(
        f"`KMeansDictionary`, {len(samples):,} {name}",
        "faiss `Kmeans`",
        time_against_baseline(run_ours, run_baseline, rounds=5),
        f"inertia {our_inertia / baseline_inertia - 1:+.2%} after {kmeans.n_iter_} iterations",
        our_inertia < 1.01 * baseline_inertia and kmeans.n_iter_ == KMEANS_ITERATIONS,
    )


def compute_faiss_intersection(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return Σ min(x, y) = (Σx + Σy - Σ|x - y|) / 2 for all pairs of rows of `x` and `y`."""
    distances = faiss.pairwise_distances(x, y, faiss.METRIC_L1)
    return (x.sum(axis=1)[:, None] + y.sum(axis=1) - distances) / 2


def compare_intersection(name: str, x: np.ndarray, y: np.ndarray) -> Comparison:
    """Compare the intersection kernel between all pairs of rows of `x` and `y`."""

    def run_ours() -> np.ndarray:
        return pyramatch.intersection_kernel(x, y, n_jobs=1)

    def run_baseline() -> np.ndarray:
        return compute_faiss_intersection(x, y)

    max_error = np.abs(run_ours() - run_baseline()).max()
    # Sums of counts must be equal, and other float32 sums nearly equal.
    tolerance = min(0.5, 1e-4 * run_ours().max())
    return Comparison(
        f"`intersection_kernel`, {name}, {len(x)} × {len(y)} × {x.shape[1]:,}",
        "faiss L1",
        time_against_baseline(run_ours, run_baseline, rounds=5),
        f"differ by at most {max_error:g}",
        max_error < tolerance,
    )


def _compare_svm(gram: np.ndarray, labels: np.ndarray) -> Comparison:
    """Compare the training of one-vs-rest SVMs on the precomputed `gram` with libsvm's."""
    gram = gram / gram.diagonal().mean()
    classes, targets = np.unique(labels, return_inverse=True)
    sample_weights = compute_balanced_weights(targets)

    def run_ours() -> list[tuple[np.ndarray, np.ndarray]]:
        return list(fit_one_vs_rest(gram, targets, [10], 1))

    def run_baseline() -> list[SVC]:
        with config_context(assume_finite=True, skip_parameter_validation=True):
            return [
                SVC(kernel="precomputed", C=10).fit(gram, targets == target, sample_weights)
                for target in range(len(classes))
            ]

    max_error = max(
        np.abs(gram @ dual_coefficients[0] + bias - svm.decision_function(gram)).max()
        for (dual_coefficients, bias), svm in zip(run_ours(), run_baseline(), strict=True)
    )
    return Comparison(
        f"One-vs-rest SVMs, {len(gram)} images of {len(classes)} classes",
        "libsvm",
        time_against_baseline(run_ours, run_baseline, rounds=5),
        f"scores differ by at most {max_error:.0e}",
        max_error < 1e-2,
    )
