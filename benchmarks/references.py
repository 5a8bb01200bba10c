"""The reference scheme: its distance, its pipeline, and a model of the paper's size."""

import tempfile
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.metrics.pairwise import additive_chi2_kernel

import pyramatch
from benchmarks import vlfeat
from benchmarks.reference_baseline import ReferenceBaseline
from benchmarks.timing import Comparison, format_duration, measure_times, time_against_baseline
from pyramatch import Dataset, ImageClassifier, ImageEncoder
from pyramatch.datasets.targets import Labels
from pyramatch.features.batching import extract_features, get_batch_size
from pyramatch.images.perceptual_hash import compute_perceptual_hashes
from pyramatch.persistence.model_file import load_model

PAPER_CLASS_COUNT = 392
PAPER_REFERENCES_PER_CLASS = 30
VLFEAT_NAME = f"VLFeat {'with' if vlfeat.has_sse2() else 'without'} SSE2"


def compare_references(
    paths: list[Path], training_set: Dataset, test_set: Dataset
) -> Iterator[Comparison]:
    """Yield comparisons of the χ² distance on pyramids of `paths`, and then of fit and predict."""
    llc_x, llc_y = np.array_split(ImageEncoder("llc", step=8).fit_transform(paths[:1200]), 2)
    spm_x, spm_y = np.array_split(ImageEncoder("spm").fit_transform(paths[:1200]), 2)
    small_x, small_y = np.array_split(llc_x, 2)
    yield compare_chi2("LLC pyramids", llc_x, llc_y)
    yield compare_chi2("LLC pyramids", small_x, small_y)
    yield compare_chi2(
        "LLC pyramids", small_x, small_y, "scikit-learn", lambda x, y: -additive_chi2_kernel(x, y)
    )
    yield compare_chi2("`spm` pyramids", spm_x, spm_y)
    yield _compare_pipeline(training_set, test_set)


def compare_chi2(
    name: str,
    x: np.ndarray,
    y: np.ndarray,
    baseline: str = VLFEAT_NAME,
    compute_baseline_distances: Callable[
        [np.ndarray, np.ndarray], np.ndarray
    ] = vlfeat.chi2_distance,
) -> Comparison:
    """Compare the χ² distance between all pairs of rows of `x` and `y` with that of `baseline`."""

    def run_ours() -> np.ndarray:
        return pyramatch.chi2_distance(x, y, n_jobs=1)

    def run_baseline() -> np.ndarray:
        return compute_baseline_distances(x, y)

    relative_error = np.abs(run_ours() - run_baseline()).max() / run_ours().max()
    return Comparison(
        f"`chi2_distance`, {name}, {len(x)} × {len(y)} × {x.shape[1]:,}",
        baseline,
        time_against_baseline(run_ours, run_baseline, rounds=3),
        f"differ by at most {relative_error:.0e} of the largest",
        relative_error < 1e-3,
    )


def _compare_pipeline(training_set: Dataset, test_set: Dataset) -> Comparison:
    """Compare fit and predict of the method `reference` with `ReferenceBaseline`."""
    our_model = ImageClassifier("reference", n_jobs=1)
    baseline_model = ReferenceBaseline()
    accuracies = {}

    def fit_and_predict(model: ImageClassifier | ReferenceBaseline) -> None:
        predictions = model.fit(training_set.paths, training_set.labels).predict(test_set.paths)
        accuracies[model] = np.mean(predictions == test_set.labels)

    fit_and_predict(our_model)  # Warm up.
    timing = time_against_baseline(
        lambda: fit_and_predict(our_model), lambda: fit_and_predict(baseline_model), rounds=1
    )
    return Comparison(
        f"`reference`, fit and predict, {len(training_set.paths)} + {len(test_set.paths)} images",
        ReferenceBaseline.library_names,
        timing,
        f"accuracy {accuracies[our_model]:.1%} and {accuracies[baseline_model]:.1%}",
        accuracies[our_model] > accuracies[baseline_model] - 0.05,
    )


def measure_paper_size_model(paths: list[Path], training_set: Dataset) -> Iterator[str]:
    """Yield Markdown lines with the memory and times of a model that has 11,760 references.

    The references are the images in `paths`, which repeat if there are fewer.
    """
    reference_count = PAPER_CLASS_COUNT * PAPER_REFERENCES_PER_CLASS
    path_indices = np.arange(reference_count) % len(paths)
    references = pyramatch.ReferenceSet(
        [paths[index] for index in path_indices],
        Labels.from_values(np.arange(reference_count) // PAPER_REFERENCES_PER_CLASS),
        compute_perceptual_hashes(paths[:reference_count], -1)[path_indices],
    )
    classifier = ImageClassifier("reference", references=references)
    with tempfile.TemporaryDirectory() as directory:
        model_path = Path(directory, "model")
        classifier.fit(training_set.paths, training_set.labels).save(model_path)
        tracemalloc.start()
        model = load_model(model_path)
        model.compute_scores(paths[:1], 1)
        memory_bytes, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        file_bytes = model_path.stat().st_size
    yield (
        f"\nWith {reference_count:,} references, a model takes {memory_bytes / 1e6:.0f} MB in "
        f"memory after a prediction, {file_bytes / 1e6:.0f} MB as a file.\n"
    )
    yield "| Images per call | Decoding and features | Descriptor | SVM |\n|---|---|---|---|"
    for batch in (paths[: get_batch_size(model.extractor)], paths[:1]):
        features = extract_features(model.extractor, batch, 1)
        descriptors = model.transform_features(features, 1)
        times = measure_times(
            partial(extract_features, model.extractor, batch, 1),
            partial(model.transform_features, features, 1),
            partial(model.head.compute_scores, descriptors, 1),
            rounds=5,
        )
        cells = [format_duration(seconds / len(batch)) for seconds in times]
        yield f"| {len(batch)} | {' | '.join(cells)} |"
