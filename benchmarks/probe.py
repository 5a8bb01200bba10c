"""python -m benchmarks.probe DATA --train-per-class N: the accuracy of `deep` and a linear probe.

The probe is the usual baseline: the backbone in float32 through transformers, with its own image
processor, and a linear SVM on the class token and the mean patch token.
"""

import argparse
import functools
import itertools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC
from transformers import AutoImageProcessor, AutoModel

from pyramatch import load_dataset
from pyramatch.config.presets import METHODS
from pyramatch.evaluation.plan import plan_method_evaluation, run_evaluation
from pyramatch.evaluation.splits import SplitProtocol
from pyramatch.features.cache import open_user_cache
from pyramatch.reports.formatting import format_mean_and_std

BACKBONE = "facebook/dinov2-small"
_BATCH_SIZE = 16


@functools.cache
def _load_backbone() -> tuple[Callable, Callable]:
    """Return the image processor and the model of BACKBONE."""
    return AutoImageProcessor.from_pretrained(BACKBONE), AutoModel.from_pretrained(BACKBONE).eval()


def compute_probe_features(paths: list[Path]) -> np.ndarray:
    """Return for each of `paths` its class token and its mean patch token, each with unit norm."""
    processor, model = _load_backbone()
    features = []
    for batch in itertools.batched(paths, _BATCH_SIZE, strict=False):
        images = [Image.open(path).convert("RGB") for path in batch]
        with torch.inference_mode():
            tokens = model(**processor(images, return_tensors="pt")).last_hidden_state.numpy()
        features.append(np.hstack([normalize(tokens[:, 0]), normalize(tokens[:, 1:].mean(axis=1))]))
    return np.vstack(features)


def fit_probe(features: np.ndarray, labels: np.ndarray) -> GridSearchCV:
    """Return one-vs-rest linear SVMs for `features` and `labels`, with C from five folds."""
    svm = LinearSVC(dual=True, max_iter=10_000, random_state=0)
    return GridSearchCV(svm, {"C": [10, 1, 0.1]}).fit(features, labels)


def main() -> None:
    """Print both mean class accuracies, on the splits that `pyramatch evaluate` would draw."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.probe")
    parser.add_argument("data", type=Path, help="a directory with a subdirectory for each class")
    parser.add_argument("--train-per-class", type=int, required=True)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--features", type=Path, help="a .npy file to cache the probe's features")
    arguments = parser.parse_args()

    protocol = SplitProtocol(
        train_per_class=arguments.train_per_class,
        repeat_count=arguments.repeats,
        seed=arguments.seed,
    )
    presets = {"deep": METHODS["deep"].settings}
    plan = plan_method_evaluation(
        load_dataset(arguments.data), presets, protocol, n_jobs=-1, cache=open_user_cache()
    )
    evaluation = run_evaluation(plan, lambda evaluation: evaluation, strict=True)
    deep_accuracies = evaluation.results[0].metrics.repeats

    dataset = evaluation.screening.dataset
    features = _load_or_compute_features(dataset.paths, arguments.features)
    probe_accuracies = []
    for split in evaluation.splits:
        probe = fit_probe(features[split.training], dataset.labels[split.training])
        predictions = probe.predict(features[split.testing])
        probe_accuracies.append(balanced_accuracy_score(dataset.labels[split.testing], predictions))

    print(
        f"probe {format_mean_and_std(probe_accuracies, '%')}, "
        f"deep {format_mean_and_std(deep_accuracies, '%')}"
    )
    win_count = (np.array(deep_accuracies) > probe_accuracies).sum()
    print(f"deep is ahead in {win_count} of {len(evaluation.splits)} repeat(s)")


def _load_or_compute_features(paths: list[Path], cache_path: Path | None) -> np.ndarray:
    """Return the probe's features of `paths`, through the file `cache_path` if that is given."""
    if cache_path and cache_path.exists():
        return np.load(cache_path)
    features = compute_probe_features(paths)
    if cache_path:
        np.save(cache_path, features)
    return features


if __name__ == "__main__":
    main()
