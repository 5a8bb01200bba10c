"""The interface of the last stage, which turns normalized features into class scores."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch.config.pipeline import HeadConfig, PipelineConfig
from pyramatch.datasets.folds import Fold
from pyramatch.datasets.targets import Labels
from pyramatch.heads.training_features import TrainingFeatures
from pyramatch.kernels.block_matrix import BlockMatrix
from pyramatch.kernels.pyramid_kernel import PyramidKernel
from pyramatch.storage.state import State

#: A large C on a nearly constant kernel gives large weights. Their float32 sums stay finite.
WEIGHT_BOUNDS = (-1e28, 1e28)
_MAX_LOGIT_SCALE = 1e15


class HeadContext(NamedTuple):
    """The arguments of `Head.fit` besides the data."""

    config: HeadConfig
    seed: int
    n_jobs: int | None


@dataclass(frozen=True, eq=False, kw_only=True)
class Head(ABC):
    """A fitted classifier, whose probabilities are softmax(`logit_scale` · scores).

    For multi-label data, each class has the logistic function of its own scaled score instead.
    """

    #: Its key in `HEADS`, which is also its value of the setting `head` and its tag in the file.
    type_name: ClassVar[str]

    #: The kernel of the features that it was fitted to.
    kernel: PyramidKernel
    #: The (classes,) float64 constant terms of the scores.
    bias: Array
    logit_scale: float = 1.0
    is_multilabel: bool = False
    #: An SVM's C, as given or as selected.
    penalty: float | None = None

    @classmethod
    def supports(cls, config: PipelineConfig, *, is_out_of_core: bool) -> bool:
        """Return whether it can be trained with `config`, on features in memory or on disk."""
        return not is_out_of_core

    @classmethod
    @abstractmethod
    def fit(cls, features: TrainingFeatures, labels: Labels, context: HeadContext) -> Self:
        """Return the head for `features` and their `labels`. It may `release` the features."""

    @classmethod
    def score_fold(
        cls, features: TrainingFeatures, labels: Labels, fold: Fold, context: HeadContext
    ) -> Array:
        """Return the (n, classes) scores of `fold.testing`, from a head of `fold.training`."""
        head = cls.fit(features.subset(fold.training), labels.subset(fold.training), context)
        return head.compute_scores(features.subset(fold.testing).blocks, context.n_jobs)

    @abstractmethod
    def compute_scores(self, blocks: list[BlockMatrix], n_jobs: int | None) -> Array:
        """Return the (n, classes) float64 scores of n images' normalized features `blocks`."""

    @abstractmethod
    def compute_attribution(self, blocks: list[BlockMatrix], class_index: int) -> list[Array]:
        """Return a (cells, width) array of terms for each part of one image's `blocks`.

        The terms sum to the score of `class_index` minus its `bias`.
        """

    @abstractmethod
    def get_arrays(self) -> dict[str, Array]:
        """Return the arrays of the subclass's own fields by name, for the model file."""

    @classmethod
    @abstractmethod
    def read_fields(cls, state: State, kernel: PyramidKernel, class_count: int) -> dict[str, Any]:
        """Return the subclass's own fields, from the validated `get_arrays` in `state`."""

    @property
    def support_vector_count(self) -> int:
        """The number of training images whose features it stores."""
        return 0

    def compute_probabilities(self, scores: Array) -> Array:
        """Return the class probabilities along the last axis of `scores`."""
        return compute_probabilities(self.logit_scale * scores, self.is_multilabel)

    def detect_labels(self, scores: Array) -> Array:
        """Return for multi-label `scores` whether each class is more likely present than absent."""
        return scores > 0

    def to_state(self) -> State:
        """Return the serialized head."""
        header = {
            "type": self.type_name,
            "logit_scale": self.logit_scale,
            "is_multilabel": self.is_multilabel,
            "penalty": self.penalty,
        }
        return State(header, {"bias": self.bias, **self.get_arrays()})

    @classmethod
    def from_state(cls, state: State, kernel: PyramidKernel, class_count: int) -> Self:
        """Return the head that `to_state` serialized, for features of `kernel`."""
        logit_scale = state.get_field(
            "logit_scale",
            f"a positive number below {_MAX_LOGIT_SCALE:g}",
            lambda value: 0 < value < _MAX_LOGIT_SCALE,
        )
        penalty = state.get_field(
            "penalty",
            "a positive number or null",
            lambda value: value is None or 0 < value < math.inf,
        )
        return cls(
            kernel=kernel,
            bias=state.get_array("bias", (class_count,), np.float64, bounds=WEIGHT_BOUNDS),
            logit_scale=float(logit_scale),
            is_multilabel=state.get_flag("is_multilabel"),
            penalty=None if penalty is None else float(penalty),
            **cls.read_fields(state, kernel, class_count),
        )


def compute_probabilities(logits: Array, is_multilabel: bool) -> Array:
    """Return the softmax along the last axis of `logits`, or if `is_multilabel`, their logistic."""
    if is_multilabel:
        probabilities: Array = np.exp(-np.logaddexp(0, -logits))
    else:
        odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
        probabilities = odds / odds.sum(axis=-1, keepdims=True)
    return probabilities
