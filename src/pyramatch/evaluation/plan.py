"""From a user's options to an `Evaluation`.

`plan_method_evaluation` and `plan_model_evaluation` make every check that needs no decoded image.
`run_evaluation` then screens the images and does the work.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from pyramatch.config.overrides import resolve_settings
from pyramatch.config.presets import get_default_method
from pyramatch.config.resolve import build_config
from pyramatch.config.settings import Settings
from pyramatch.config.validation import check_references_are_used
from pyramatch.datasets.dataset import Dataset
from pyramatch.evaluation.evaluate import Evaluation, evaluate_methods, evaluate_model
from pyramatch.evaluation.screening import DatasetScreening, screen_dataset_and_run
from pyramatch.evaluation.splits import SplitProtocol
from pyramatch.features.cache import NO_CACHE, Cache
from pyramatch.features.loader import ImageLoader
from pyramatch.model import Model
from pyramatch.references.reference_set import ReferenceSet, check_references_fit
from pyramatch.training.resources import check_resources


class EvaluationPlan(NamedTuple):
    """An evaluation that has passed its checks: how to screen its images, and what follows."""

    dataset: Dataset
    loader: ImageLoader
    n_jobs: int | None
    cache: Cache
    evaluate: Callable[[DatasetScreening], Evaluation]


def resolve_presets(
    methods: Sequence[str], overrides: Mapping[str, Any], *, has_references: bool
) -> dict[str, Settings]:
    """Return by name the settings of `methods`, or of the default method, with `overrides`.

    `has_references` says that references are given or drawn, in which case a method must use them.
    """
    methods = methods or [get_default_method(has_references=has_references)]
    presets = {method: resolve_settings(method, overrides) for method in methods}
    if has_references:
        check_references_are_used(*map(build_config, presets.values()))
    return presets


def plan_method_evaluation(
    dataset: Dataset,
    presets: Mapping[str, Settings],
    protocol: SplitProtocol,
    *,
    references: ReferenceSet | None = None,
    n_jobs: int | None,
    cache: Cache = NO_CACHE,
) -> EvaluationPlan:
    """Return the plan to train and score `presets` on the splits of `dataset` by `protocol`.

    It raises if the splits are impossible, or if a preset exceeds the machine's resources or cannot
    use `references`.
    """
    training_count = max(len(split.training) for split in protocol.create_splits(dataset))
    class_count = len(dataset.encode_labels().classes)
    configs = [build_config(settings) for settings in presets.values()]
    for settings, config in zip(presets.values(), configs, strict=True):
        check_resources(training_count, class_count, settings)
        if references and config.uses_references:
            check_references_fit(references, config)
    cache = cache.with_image_cache()

    def evaluate(screening: DatasetScreening) -> Evaluation:
        return evaluate_methods(screening, presets, protocol, references, n_jobs, cache)

    loader = ImageLoader.from_config(configs[0].extractor)
    return EvaluationPlan(dataset, loader, n_jobs, cache, evaluate)


def plan_model_evaluation(
    dataset: Dataset, model: Model, model_name: str, *, n_jobs: int | None, needs_neighbors: bool
) -> EvaluationPlan:
    """Return the plan to score `model`, which the output calls `model_name`, on `dataset`.

    The images outside a test split are screened only if the data set has groups, or if the caller
    `needs_neighbors` from `find_nearest_training_images`.
    """
    if dataset.is_test.any() and dataset.groups is None and not needs_neighbors:
        dataset = dataset.subset(dataset.is_test)

    def evaluate(screening: DatasetScreening) -> Evaluation:
        return evaluate_model(screening, model, model_name, n_jobs)

    return EvaluationPlan(dataset, model.extractor.loader, n_jobs, NO_CACHE, evaluate)


def run_evaluation[Result](
    plan: EvaluationPlan, postprocess: Callable[[Evaluation], Result], *, strict: bool
) -> Result:
    """Screen the images of `plan`, evaluate, and return what `postprocess` makes of the result.

    An unusable image raises `ImageError` if `strict`, and is skipped with a warning otherwise. That
    includes a file that becomes unreadable as late as in `postprocess`, which may render a report.
    """
    return screen_dataset_and_run(
        plan.dataset,
        plan.loader,
        plan.n_jobs,
        plan.cache,
        lambda screening: postprocess(plan.evaluate(screening)),
        strict=strict,
    )
