"""Fisher vectors, VLAD and the Gaussian mixture on one thread, and prediction against the probe."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import faiss
import numpy as np
import skimage.feature
import threadpoolctl
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

import pyramatch
from benchmarks import vlfeat
from benchmarks.inputs import read_images, sample_sift
from benchmarks.timing import Comparison, Timing, measure_times, time_against_baseline
from pyramatch import Dataset, GaussianDictionary
from pyramatch._runtime.parallel import get_thread_count

GAUSSIAN_COUNT = 256
PCA_DIMENSION = 64
EM_ITERATIONS = 10

#: Returns the vector of one image's (n, d) descriptors.
type Aggregator = Callable[[np.ndarray], np.ndarray]


def compare_fisher(paths: list[Path]) -> Iterator[Comparison]:
    """Yield `compare_vectors` for the SIFT descriptors of `paths`, at step 4 and after PCA."""
    test_images, training_images = read_images(paths)
    samples = sample_sift(training_images)
    pca = PCA(PCA_DIMENSION).fit(samples)

    def project_descriptors(descriptors: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(pca.transform(descriptors), np.float32)

    X_train = project_descriptors(samples)
    test_sets = [
        project_descriptors(pyramatch.dense_sift(image, step=4)[0]) for image in test_images
    ]
    yield from compare_vectors("SIFT", X_train, test_sets, GAUSSIAN_COUNT)


def compare_vectors(
    name: str, X_train: np.ndarray, test_sets: list[np.ndarray], gaussian_count: int
) -> Iterator[Comparison]:
    """Yield comparisons of encoding each of `test_sets`, and of fitting a mixture to `X_train`."""
    mixture = GaussianDictionary(gaussian_count, max_iter=EM_ITERATIONS, n_jobs=1).fit(X_train)
    means, variances, weights = mixture.components_, mixture.variances_, mixture.weights_
    vlfeat_name = "VLFeat" if vlfeat.has_sse2() else "VLFeat without SSE2"

    def compute_our_fisher(X: np.ndarray) -> np.ndarray:
        return pyramatch.fisher_vector(X, means, variances, weights, n_jobs=1)

    def compare_aggregators(
        stage: str, run_ours: Aggregator, baseline: str, run_baseline: Aggregator
    ) -> Comparison:
        max_distance = max(np.linalg.norm(run_ours(X) - run_baseline(X)) for X in test_sets)
        timing = time_against_baseline(
            lambda: list(map(run_ours, test_sets)),
            lambda: list(map(run_baseline, test_sets)),
            rounds=5,
            item_count=len(test_sets),
        )
        summary = f"unit vectors at most {max_distance:.1e} apart"
        return Comparison(f"{stage}, {name}", baseline, timing, summary, bool(max_distance < 1e-3))

    yield compare_aggregators(
        "`fisher_vector`",
        compute_our_fisher,
        vlfeat_name,
        lambda X: vlfeat.fisher_vector(X, means, variances, weights),
    )
    yield compare_aggregators(
        "`fisher_vector`",
        compute_our_fisher,
        "scikit-image",
        partial(_compute_skimage_fisher, _convert_to_sklearn(mixture)),
    )
    yield compare_aggregators(
        "`vlad_vector`",
        lambda X: pyramatch.vlad_vector(X, means, n_jobs=1),
        f"faiss and {vlfeat_name}",
        lambda X: vlfeat.vlad_vector(X, means, faiss.knn(X, means, 1)[1][:, 0]),
    )
    yield _compare_mixture(name, mixture, X_train, np.concatenate(test_sets))


def _convert_to_sklearn(mixture: GaussianDictionary) -> GaussianMixture:
    """Return a `GaussianMixture` with the fitted parameters of `mixture`."""
    converted = GaussianMixture(len(mixture.components_), covariance_type="diag")
    converted.means_ = mixture.components_
    converted.covariances_ = mixture.variances_
    converted.weights_ = mixture.weights_
    converted.precisions_cholesky_ = mixture.variances_**-0.5
    return converted


def _compute_skimage_fisher(mixture: GaussianMixture, X: np.ndarray) -> np.ndarray:
    """Return scikit-image's Fisher vector of `X`, converted to VLFeat's layout."""
    # It begins with the gradient for the weights, and negates the gradient for the variances.
    vector = skimage.feature.fisher_vector(X, mixture, improved=True)[len(mixture.means_) :]
    vector[len(vector) // 2 :] *= -1
    return vector / np.linalg.norm(vector)


def _compare_mixture(
    name: str, our_mixture: GaussianDictionary, X_train: np.ndarray, X_test: np.ndarray
) -> Comparison:
    """Compare fitting to `X_train` with scikit-learn, by the log-likelihood of `X_test`."""
    baseline_mixture = GaussianMixture(
        len(our_mixture.components_),
        covariance_type="diag",
        max_iter=EM_ITERATIONS,
        tol=0,
        random_state=0,
        # Its fastest initialization, and a regularization equal to our variance floor.
        init_params="random_from_data",
        reg_covar=0.01 * X_train.var(axis=0).min(),
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        timing = time_against_baseline(
            lambda: our_mixture.fit(X_train), lambda: baseline_mixture.fit(X_train), rounds=3
        )
    our_score = _convert_to_sklearn(our_mixture).score(X_test)
    baseline_score = baseline_mixture.score(X_test)
    return Comparison(
        f"`GaussianDictionary`, {len(X_train):,} {name} × {EM_ITERATIONS} iterations",
        "scikit-learn",
        timing,
        f"log-likelihood on other images {our_score:.2f} and {baseline_score:.2f}",
        our_score > baseline_score - 0.01 * X_train.shape[1],
    )


def compare_with_probe(training_set: Dataset, test_set: Dataset) -> Iterator[Comparison]:
    """Yield comparisons of predicting `test_set` from its files, on all cores, with warm models."""
    import torch

    from benchmarks.probe import compute_probe_features, fit_probe

    thread_count = get_thread_count(-1)
    torch.set_num_threads(thread_count)
    methods = ("auto", "fisher", "deep")
    accuracies = {}
    with threadpoolctl.threadpool_limits(thread_count, "openmp"):
        probe = fit_probe(compute_probe_features(training_set.paths), training_set.labels)
        predictors = {
            method: pyramatch.ImageClassifier(method)
            .fit(training_set.paths, training_set.labels)
            .predict
            for method in methods
        } | {"probe": lambda paths: probe.predict(compute_probe_features(paths))}

        def predict_test_set(name: str) -> None:
            accuracies[name] = np.mean(predictors[name](test_set.paths) == test_set.labels)

        times = measure_times(*(partial(predict_test_set, name) for name in predictors), rounds=3)
    seconds_per_image = dict(zip(predictors, np.divide(times, len(test_set.paths)), strict=True))
    for method in methods:
        yield Comparison(
            f"`{method}`, predicting an image on {thread_count} threads",
            "DINOv2-small probe",
            Timing(seconds_per_image[method], seconds_per_image["probe"]),
            f"accuracy {accuracies[method]:.1%} and {accuracies['probe']:.1%}",
            None,
        )
