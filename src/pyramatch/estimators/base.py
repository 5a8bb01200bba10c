"""The parameters and fitted attributes that both image estimators have."""

import copy
import dataclasses
import functools
import os
from collections.abc import Callable, Sequence
from typing import Any, Literal, Never, Self, cast

from sklearn.base import BaseEstimator

from pyramatch._runtime.context import use_execution_context
from pyramatch._runtime.seeds import RandomState, resolve_seed
from pyramatch.config.presets import DEFAULT_METHOD
from pyramatch.config.settings import CONSTRAINTS, Settings, check_setting_names
from pyramatch.model import FeaturePipeline
from pyramatch.references.reference_set import ReferenceSet
from pyramatch.training.context import TrainingContext


def run_in_execution_context[Method: Callable[..., Any]](method: Method) -> Method:
    """Decorate an estimator's `method`, so that it uses the estimator's `client` and `device`."""

    @functools.wraps(method)
    def run(self: ImageEstimator, *args: Any, **kwargs: Any) -> Any:
        with use_execution_context(self.client, self.device):
            return method(self, *args, **kwargs)

    return cast(Method, run)


class ImageEstimator(BaseEstimator):
    """An estimator with a parameter for each setting. `ImageClassifier` documents them."""

    def __init__(
        self,
        method: str = DEFAULT_METHOD,
        *,
        references: ReferenceSet | str | os.PathLike[str] | None = None,
        n_jobs: int | None = -1,
        client: Any = None,
        device: str = "cpu",
        random_state: RandomState = 0,
        max_side: int | None = None,
        min_side: int | None = None,
        detail_side: int | None = None,
        channels: str | Sequence[str] | None = None,
        flips: bool | Literal["off", "on", "auto"] | None = None,
        turns: bool | Literal["off", "on"] | None = None,
        scales: int | None = None,
        sharpen: float | None = None,
        step: int | None = None,
        bin_size: int | None = None,
        root_sift: bool | Literal["off", "on"] | None = None,
        backbone: str | os.PathLike[str] | None = None,
        backbone_side: int | None = None,
        precision: Literal["auto", "float32"] | None = None,
        components: int | None = None,
        position: float | None = None,
        dictionary: str | None = None,
        dictionary_size: int | None = None,
        dictionary_samples: int | None = None,
        dictionary_resolutions: int | Literal["auto"] | None = None,
        dictionary_iterations: int | None = None,
        mu: float | None = None,
        variance_floor: float | None = None,
        coder: str | None = None,
        whitening: float | None = None,
        alpha: float | None = None,
        n_nonzero: int | None = None,
        k: int | None = None,
        sigma: float | Literal["auto"] | None = None,
        evening: float | None = None,
        pooling: Literal["sum", "max", "signed-sum", "signed-max"] | None = None,
        levels: int | None = None,
        resolutions: int | None = None,
        level_weights: Literal["halving", "equal"] | None = None,
        cells: Literal["sum", "mean"] | None = None,
        kernel_weights: Literal["uniform", "learned", "validated"] | None = None,
        kernel: Literal["intersection", "chi2", "linear"] | None = None,
        normalization: Literal["cell", "image"] | None = None,
        reference_descriptor: Literal["off", "mean", "fitted"] | None = None,
        dof: float | Literal["auto"] | None = None,
        self_match: Literal["keep", "omit"] | None = None,
        head: str | None = None,
        C: float | Literal["auto"] | None = None,
        calibration: Literal["matrix", "temperature"] | None = None,
        exact_limit: int | None = None,
        **unknown_settings: Never,
    ) -> None:
        # This raises `SettingError` with the nearest name, in place of a `TypeError`.
        check_setting_names(unknown_settings)
        self.method = method
        self.references = references
        self.n_jobs = n_jobs
        self.client = client
        self.device = device
        self.random_state = random_state
        self.max_side = max_side
        self.min_side = min_side
        self.detail_side = detail_side
        self.channels = channels
        self.flips = flips
        self.turns = turns
        self.scales = scales
        self.sharpen = sharpen
        self.step = step
        self.bin_size = bin_size
        self.root_sift = root_sift
        self.backbone = backbone
        self.backbone_side = backbone_side
        self.precision = precision
        self.components = components
        self.position = position
        self.dictionary = dictionary
        self.dictionary_size = dictionary_size
        self.dictionary_samples = dictionary_samples
        self.dictionary_resolutions = dictionary_resolutions
        self.dictionary_iterations = dictionary_iterations
        self.mu = mu
        self.variance_floor = variance_floor
        self.coder = coder
        self.whitening = whitening
        self.alpha = alpha
        self.n_nonzero = n_nonzero
        self.k = k
        self.sigma = sigma
        self.evening = evening
        self.pooling = pooling
        self.levels = levels
        self.resolutions = resolutions
        self.level_weights = level_weights
        self.cells = cells
        self.kernel_weights = kernel_weights
        self.kernel = kernel
        self.normalization = normalization
        self.reference_descriptor = reference_descriptor
        self.dof = dof
        self.self_match = self_match
        self.head = head
        self.C = C
        self.calibration = calibration
        self.exact_limit = exact_limit

    def __sklearn_clone__(self) -> Self:
        # A client cannot be copied, so clones share it.
        clone: Self = BaseEstimator.__sklearn_clone__(copy.copy(self))
        clone.client = self.client
        return clone

    def __getstate__(self) -> dict[str, Any]:
        # A pickle can outlive the cluster.
        return {**super().__getstate__(), "client": None}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        tags.input_tags.string = True
        return tags

    def _create_context(self) -> TrainingContext:
        overrides = {name: getattr(self, name) for name in CONSTRAINTS}
        seed = resolve_seed(self.random_state)
        return TrainingContext.from_options(
            self.method, overrides, self.references, seed, self.n_jobs
        )

    def _set_fitted_attributes(self, pipeline: FeaturePipeline, settings: Settings) -> None:
        reference = pipeline.reference
        self.settings_ = dataclasses.asdict(settings)
        self.channels_ = list(pipeline.extractor.parameters)
        self.kernel_weights_ = pipeline.extractor.compute_kernel_shares()
        self.reference_classes_ = reference.classes if reference else None
        self.dof_ = reference.similarity.dof if reference else None
