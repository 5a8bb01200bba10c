"""Training and prediction from image files: against the baselines, and on two threads."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.hsmk_baseline import HsmkBaseline, SparseHsmkBaseline
from benchmarks.inputs import create_sift_extractor
from benchmarks.timing import Comparison, time_against_baseline
from pyramatch import Dataset, ImageClassifier
from pyramatch.config.presets import METHODS
from pyramatch.features.batching import extract_features


def compare_pipelines(training_set: Dataset, test_set: Dataset) -> Iterator[Comparison]:
    """Yield comparisons of fit and predict. Only ours also selects C and calibrates."""
    yield from _compare_pipeline("hsmk", 1, HsmkBaseline, training_set, test_set)
    # At step 1, SPAMS would take two seconds per image.
    yield from _compare_pipeline("hsmk-sc", 4, SparseHsmkBaseline, training_set, test_set)


def _compare_pipeline(
    method: str,
    step: int,
    baseline_class: type[HsmkBaseline],
    training_set: Dataset,
    test_set: Dataset,
) -> Iterator[Comparison]:
    """Compare `method` at `step` with `baseline_class`, and then two threads with one."""
    settings = replace(METHODS[method].settings, step=step)
    serial_model = ImageClassifier(method, step=step, n_jobs=1)
    parallel_model = ImageClassifier(method, step=step, n_jobs=2)
    baseline_model = baseline_class(settings)
    accuracies = {}

    def fit_and_predict(model: ImageClassifier | HsmkBaseline) -> None:
        predictions = model.fit(training_set.paths, training_set.labels).predict(test_set.paths)
        accuracies[model] = np.mean(predictions == test_set.labels)

    fit_and_predict(parallel_model)  # Warm up.
    timing = time_against_baseline(
        lambda: fit_and_predict(serial_model), lambda: fit_and_predict(baseline_model), rounds=1
    )
    # The dictionaries are initialized differently, so the kernels are compared on the baseline's.
    extractor = create_sift_extractor(settings, baseline_model.dictionary)
    features = extract_features(extractor, training_set.paths, -1)
    gram = extractor.kernel.compute_gram(extractor.kernel.normalize_features(features), None, -1)
    relative_error = np.abs(gram - baseline_model.gram).max() / gram.diagonal().mean()
    image_counts = f"{len(training_set.paths)} + {len(test_set.paths)}"
    yield Comparison(
        f"`{method}` at step {step}, fit and predict, {image_counts} images",
        baseline_class.library_names,
        timing,
        f"accuracy {accuracies[serial_model]:.1%} and {accuracies[baseline_model]:.1%}; "
        f"on the same dictionary, kernels differ by at most {relative_error:.1e} of the diagonal",
        relative_error < 1e-2,
    )

    timing = time_against_baseline(
        lambda: fit_and_predict(parallel_model), lambda: fit_and_predict(serial_model), rounds=3
    )
    is_same = _serialize_model(serial_model) == _serialize_model(parallel_model)
    yield Comparison("The same on two threads", "one thread", timing, "same model file", is_same)


def _serialize_model(classifier: ImageClassifier) -> bytes:
    """Return the content of the model file of `classifier`."""
    with tempfile.TemporaryDirectory() as directory:
        classifier.save(path := Path(directory, "model"))
        return path.read_bytes()
