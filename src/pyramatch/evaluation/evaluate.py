"""Evaluation on screened images: of methods, which are trained for each split, or of one model."""

import math
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch._runtime.progress import track_progress
from pyramatch.config.resolve import build_config
from pyramatch.config.settings import Settings
from pyramatch.datasets.dataset import Dataset
from pyramatch.datasets.targets import Labels
from pyramatch.errors import DataError
from pyramatch.evaluation.leakage import (
    Trial,
    check_remaining_images,
    create_guarded_trials,
    warn_of_unscored_classes,
)
from pyramatch.evaluation.metrics import (
    MethodResult,
    ScoredImages,
    compute_metrics,
    concatenate_scores,
)
from pyramatch.evaluation.screening import DatasetScreening
from pyramatch.evaluation.significance import Comparison, compare_methods
from pyramatch.evaluation.splits import Split, SplitProtocol, describe_groups
from pyramatch.features.cache import NO_CACHE, Cache
from pyramatch.images.perceptual_hash import compute_perceptual_hashes, has_duplicate
from pyramatch.model import FeaturePipeline, Model
from pyramatch.references.reference_set import ReferenceSet
from pyramatch.training.context import TrainingContext, TrainingData
from pyramatch.training.resources import check_resources
from pyramatch.training.screening import log_lost_detail
from pyramatch.training.train import fit_model

_DEFAULT_MAX_TIMED_IMAGES = 64


class Evaluation(NamedTuple):
    """The results of one or more methods on the same test images."""

    screening: DatasetScreening
    protocol_description: str
    #: Their indices, like those in `results`, refer to `screening.dataset`.
    splits: list[Split]
    results: list[MethodResult]
    #: Each further method, compared with the first.
    comparisons: list[Comparison]
    #: Whether test images that duplicate a reference were excluded.
    excludes_references: bool
    #: The cache that the models used, from which error analysis can read their features.
    cache: Cache

    def describe_exclusions(self) -> str:
        """Return a sentence on the test images that were not scored, or "" if there are none."""
        if not (count := self.results[0].metrics.left_out):
            return ""
        reasons = ["were trained on, or are exact duplicates of a training image"]
        if self.screening.dataset.groups is not None:
            reasons.append("share a group with one")
        if self.excludes_references:
            reasons.append("are in the reference set")
        return f"Left out {count} more that {', or '.join(reasons)}."


def evaluate_methods(
    screening: DatasetScreening,
    presets: Mapping[str, Settings],
    protocol: SplitProtocol,
    references: ReferenceSet | None,
    n_jobs: int | None,
    cache: Cache,
) -> Evaluation:
    """Train and score `presets`, the settings by method name, on the splits of `protocol`."""
    dataset = screening.dataset
    labels = screening.labels
    assert dataset.metadata is not None
    splits = protocol.create_splits(dataset)
    _warn_of_untested_classes(dataset, labels, splits)
    configs = {method: build_config(settings) for method, settings in presets.items()}
    for method, config in configs.items():
        log_lost_detail(dataset.metadata, method, config.extractor.image)

    # The same images are excluded for every method, so that the results stay comparable.
    excludes_references = bool(references or protocol.references_per_class) or any(
        config.reference for config in configs.values()
    )
    if excludes_references:
        trials = create_guarded_trials(
            dataset,
            labels,
            splits,
            references=references,
            references_per_class=protocol.references_per_class,
            n_jobs=n_jobs,
        )
    else:
        trials = [Trial(split) for split in splits]
    results = run_trials(dataset, labels, trials, presets, n_jobs, cache)
    comparisons = [compare_methods(result, results[0], labels.groups) for result in results[1:]]
    return Evaluation(
        screening=screening,
        protocol_description=protocol.describe_splits(dataset),
        splits=splits,
        results=results,
        comparisons=comparisons,
        excludes_references=excludes_references,
        cache=cache,
    )


def run_trials(
    dataset: Dataset,
    labels: Labels,
    trials: Sequence[Trial],
    presets: Mapping[str, Settings],
    n_jobs: int | None,
    cache: Cache = NO_CACHE,
    *,
    max_timed_images: int = _DEFAULT_MAX_TIMED_IMAGES,
) -> list[MethodResult]:
    """Train a new model for each of `trials` and `presets`, and score the trial's test images.

    `labels` encodes `dataset`. Each method is timed once, on up to `max_timed_images` images.
    """
    scores_by_repeat: dict[str, dict[int, list[ScoredImages]]] = {method: {} for method in presets}
    seconds = dict.fromkeys(presets, 0.0)
    seconds_per_image: dict[str, float] = {}
    pipelines: dict[str, FeaturePipeline] = {}
    # In this order, the features that methods share are still cached when the next one needs them.
    runs = [(trial, method) for trial in trials for method in presets]
    for trial, method in track_progress(runs, len(runs), "Evaluating"):
        start = time.perf_counter()
        split = trial.split
        model = train_trial(dataset, trial, method, presets[method], n_jobs, cache)
        paths = dataset.subset(split.testing).paths
        if paths and method not in seconds_per_image:
            scores, seconds_per_image[method] = _compute_timed_scores(
                model, paths, n_jobs, cache, max_timed_images
            )
        else:
            scores = model.compute_scores(paths, n_jobs, cache)
        scored = ScoredImages(
            split.testing,
            labels.subset(split.testing).indicator_matrix,
            model.head.logit_scale * scores,
            split.excluded_count,
        )
        scores_by_repeat[method].setdefault(split.repeat, []).append(scored)
        pipelines[method] = FeaturePipeline(model.extractor, model.reference)
        del model  # Otherwise its head would stay in memory while the next model trains.
        seconds[method] += time.perf_counter() - start

    results = []
    for method in presets:
        repeats = [concatenate_scores(folds) for folds in scores_by_repeat[method].values()]
        result = MethodResult(
            method=method,
            metrics=compute_metrics(labels.classes, repeats, is_multilabel=labels.is_multilabel),
            repeats=repeats,
            seconds=seconds[method],
            seconds_per_image=seconds_per_image[method],
            classes=labels.classes,
            pipeline=pipelines[method],
        )
        results.append(result)
    return results


def train_trial(
    dataset: Dataset,
    trial: Trial,
    method: str,
    settings: Settings,
    n_jobs: int | None,
    cache: Cache,
) -> Model:
    """Return a model of the training images of `trial`, and of its references if it reads any."""
    training = dataset.subset(trial.split.training)
    # Encoded again, so that no image outside the subset can join two of its groups.
    labels = training.encode_labels()
    check_resources(len(training.paths), len(labels.classes), settings)
    references = trial.get_references(build_config(settings))
    context = TrainingContext(method, settings, trial.split.seed, n_jobs, references, cache)
    model, _ = fit_model(TrainingData(training.paths, labels, training.metadata), context)
    return model


def evaluate_model(
    screening: DatasetScreening, model: Model, model_name: str, n_jobs: int | None
) -> Evaluation:
    """Score `model` on the test split of `screening`, or on all its images if it has none.

    An image is excluded if it is a reference, or if it or an image of its group was trained on.
    """
    start = time.perf_counter()
    dataset = screening.dataset
    assert dataset.metadata is not None
    if screening.labels.is_multilabel and not model.head.is_multilabel:
        raise DataError("these images are multi-label, but the model predicts a single label")
    training = np.flatnonzero(
        np.isin(dataset.metadata["content_hash"], model.record.content_hashes)
    )
    candidates = np.flatnonzero(dataset.is_test | ~dataset.is_test.any())
    candidate_labels = screening.labels.subset(candidates).drop_empty_classes()
    indicators = candidate_labels.get_indicator_matrix_for(model.classes)

    groups = screening.labels.group_indices
    unseen_rows = np.flatnonzero(~np.isin(groups[candidates], groups[training]))
    reason = "was trained on"
    if dataset.groups is not None:
        reason += " or is in the group of one that was"
    check_remaining_images(model.classes, indicators, indicators[unseen_rows], reason)
    rows = unseen_rows
    if model.reference:
        hashes = compute_perceptual_hashes(dataset.subset(candidates[rows]).paths, n_jobs)
        rows = unseen_rows[~has_duplicate(hashes, model.reference.perceptual_hashes)]
        check_remaining_images(
            model.classes, indicators[unseen_rows], indicators[rows], "is in the reference set"
        )

    split = Split(0, training, candidates[rows], model.record.seed, len(candidates) - len(rows))
    scores, seconds_per_image = _compute_timed_scores(
        model, dataset.subset(split.testing).paths, n_jobs, NO_CACHE, _DEFAULT_MAX_TIMED_IMAGES
    )
    logits = model.head.logit_scale * scores
    repeats = [ScoredImages(split.testing, indicators[rows], logits, split.excluded_count)]
    result = MethodResult(
        method=model.record.method,
        metrics=compute_metrics(model.classes, repeats, is_multilabel=model.head.is_multilabel),
        repeats=repeats,
        seconds=time.perf_counter() - start,
        seconds_per_image=seconds_per_image,
        classes=model.classes,
        pipeline=model,
    )
    return Evaluation(
        screening=screening,
        protocol_description=f"scored with {model_name}",
        splits=[split],
        results=[result],
        comparisons=[],
        excludes_references=model.reference is not None,
        cache=NO_CACHE,
    )


def _warn_of_untested_classes(dataset: Dataset, labels: Labels, splits: Sequence[Split]) -> None:
    indicators = labels.indicator_matrix
    warn_of_unscored_classes(
        labels.classes,
        indicators[dataset.is_test] if dataset.is_test.any() else indicators,
        indicators[np.concatenate([split.testing for split in splits])],
        f"they have too few different images or groups{describe_groups(dataset)}",
    )


def _compute_timed_scores(
    model: Model, images: Sequence[Path], n_jobs: int | None, cache: Cache, max_timed_images: int
) -> tuple[Array, float]:
    """Return the (n, classes) scores of `images`, and the seconds per image.

    Up to `max_timed_images` evenly spaced images bypass `cache`, and only those are timed.
    """
    stride = math.ceil(len(images) / max_timed_images)
    timed_images = images[::stride]
    untimed_indices = [index for index in range(len(images)) if index % stride]
    untimed_images = [images[index] for index in untimed_indices]
    scores = np.empty((len(images), len(model.classes)))
    scores[untimed_indices] = model.compute_scores(untimed_images, n_jobs, cache)
    model.compute_scores(images[:1], n_jobs)  # The warm-up initializes the coders.
    start = time.perf_counter()
    scores[::stride] = model.compute_scores(timed_images, n_jobs)
    return scores, (time.perf_counter() - start) / len(timed_images)
