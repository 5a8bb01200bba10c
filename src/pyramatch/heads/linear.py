"""SVMs in the primal form: score_c = weights[c] · z + bias[c], for an image's feature vector z."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, override

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch._runtime.blas import limit_blas_threads
from pyramatch._runtime.parallel import make_slices, map_in_threads
from pyramatch.config.pipeline import PipelineConfig
from pyramatch.datasets.targets import Labels
from pyramatch.heads.base import WEIGHT_BOUNDS, HeadContext
from pyramatch.heads.svm import (
    SvmHead,
    SvmSolution,
    compute_linear_scores,
    fit_centered_svm,
    fit_dual_svm,
)
from pyramatch.heads.training_features import TrainingFeatures
from pyramatch.kernels.block_matrix import BlockMatrix
from pyramatch.kernels.feature_map import FEATURE_MAP_TERM_COUNTS, apply_feature_map
from pyramatch.kernels.pyramid_kernel import PyramidKernel
from pyramatch.pooling.quantization import quantize_rows
from pyramatch.storage.state import State

_TILE_ROWS = 512
_TILE_COLUMNS = 2048


class PrimalSvmHead(SvmHead):
    """A head with a weight for each feature, which out-of-core training can also produce."""

    @classmethod
    @abstractmethod
    def from_solution(cls, kernel: PyramidKernel, solution: SvmSolution) -> Self:
        """Return the head of a primal `solution` on the feature map of `kernel`."""

    @classmethod
    @override
    def fit(cls, features: TrainingFeatures, labels: Labels, context: HeadContext) -> Self:
        if context.config.centers_features:
            return cls.from_solution(features.kernel, fit_centered_svm(features, labels, context))
        support, solution = fit_dual_svm(features.get_gram(context.n_jobs), labels, context)
        duals = np.zeros((len(labels.classes), len(labels.targets)))
        duals[:, support] = solution.weights
        weights = compute_primal_weights(duals, features.release(), context.n_jobs)
        return cls.from_solution(features.kernel, solution._replace(weights=weights))


@dataclass(frozen=True, eq=False, kw_only=True)
class LinearHead(PrimalSvmHead):
    """The head of the linear kernel on pooled codes, and of reference descriptors."""

    type_name = "linear"

    #: (classes, features): float32, or float64 on reference descriptors.
    weights: Array

    @classmethod
    @override
    def supports(cls, config: PipelineConfig, *, is_out_of_core: bool) -> bool:
        return config.extractor.kernel.base == "linear" or config.head.centers_features

    @classmethod
    @override
    def from_solution(cls, kernel: PyramidKernel, solution: SvmSolution) -> Self:
        return cls._create(kernel, solution, weights=solution.weights)

    @override
    def compute_scores(self, blocks: list[BlockMatrix], n_jobs: int | None) -> Array:
        return compute_linear_scores(self.kernel.compute_vectors(blocks), self.weights, self.bias)

    @override
    def compute_attribution(self, blocks: list[BlockMatrix], class_index: int) -> list[Array]:
        terms = self.weights[class_index].astype(np.float64) * self.kernel.compute_vectors(blocks)
        return [part_terms[0] for part_terms in self.kernel.split_by_part(terms)]

    @override
    def get_arrays(self) -> dict[str, Array]:
        return {"weights": self.weights}

    @classmethod
    @override
    def read_fields(cls, state: State, kernel: PyramidKernel, class_count: int) -> dict[str, Any]:
        shape = (class_count, kernel.feature_count)
        # Only the kernel of reference descriptors has no normalization.
        dtype = np.float64 if kernel.normalization == "none" else np.float32
        return {"weights": state.get_array("weights", shape, dtype, bounds=WEIGHT_BOUNDS)}


@dataclass(frozen=True, eq=False, kw_only=True)
class QuantizedLinearHead(PrimalSvmHead):
    """The head with int8 weights, on dense cells or on the feature map of a nonlinear kernel."""

    type_name = "quantized_linear"

    #: For each part of the kernel, a row for each class, with a quantization scale for each cell.
    quantized_weights: list[BlockMatrix]

    @classmethod
    @override
    def supports(cls, config: PipelineConfig, *, is_out_of_core: bool) -> bool:
        uses_feature_map = is_out_of_core and config.extractor.kernel.base != "linear"
        return (config.extractor.is_dense or uses_feature_map) and not config.head.centers_features

    @classmethod
    @override
    def from_solution(cls, kernel: PyramidKernel, solution: SvmSolution) -> Self:
        weights = [quantize_blocks(part) for part in kernel.split_by_part(solution.weights)]
        return cls._create(kernel, solution, quantized_weights=weights)

    @override
    def compute_scores(self, blocks: list[BlockMatrix], n_jobs: int | None) -> Array:
        features = self._quantize_features(blocks)
        products = self.kernel.compute_local_gram(features, self.quantized_weights, n_jobs)
        scores: Array = products + self.bias
        return scores

    @override
    def compute_attribution(self, blocks: list[BlockMatrix], class_index: int) -> list[Array]:
        class_weights = [
            part.select_rows(np.array([class_index])) for part in self.quantized_weights
        ]
        terms = replace(self.kernel, base="linear").compute_attribution(
            self._quantize_features(blocks), class_weights, np.ones(1)
        )
        # The feature map gives each feature several adjacent terms.
        return [
            part_terms.reshape(part.cell_count, part.width, -1).sum(axis=2)
            for part, part_terms in zip(self.kernel.parts, terms, strict=True)
        ]

    @override
    def get_arrays(self) -> dict[str, Array]:
        arrays = {}
        for part, weights in zip(self.kernel.parts, self.quantized_weights, strict=True):
            arrays[f"quantized_weights.{part.name}"] = weights.values
            arrays[f"quantization_scales.{part.name}"] = weights.outer_scales
        return arrays

    @classmethod
    @override
    def read_fields(cls, state: State, kernel: PyramidKernel, class_count: int) -> dict[str, Any]:
        weights = []
        for part in kernel.parts:
            width = FEATURE_MAP_TERM_COUNTS[kernel.base] * part.width
            values = state.get_array(
                f"quantized_weights.{part.name}", (class_count, part.cell_count * width), np.int8
            )
            scales = state.get_array(
                f"quantization_scales.{part.name}",
                (class_count, part.cell_count),
                np.float64,
                bounds=(0, WEIGHT_BOUNDS[1]),
            )
            weights.append(BlockMatrix(values, width, np.ones(class_count), scales))
        return {"quantized_weights": weights}

    def _quantize_features(self, blocks: list[BlockMatrix]) -> list[BlockMatrix]:
        if self.kernel.base == "linear":  # Dense cells are int8 already.
            return blocks
        return [quantize_blocks(apply_feature_map(self.kernel.base, part)) for part in blocks]


def compute_primal_weights(
    duals: Array, blocks: Sequence[BlockMatrix], n_jobs: int | None
) -> Array:
    """Return the (classes, features) float32 Σ_i duals[c, i] · z_i over the rows z of `blocks`."""

    def sum_cell(task: tuple[BlockMatrix, int]) -> Array:
        part, cell = task
        factors = (duals * (part.inner_scales * part.outer_scales[:, cell])).astype(np.float32)
        values = part.values[:, cell * part.width : (cell + 1) * part.width]
        sums = np.zeros((len(duals), part.width), np.float32)
        for columns in make_slices(part.width, _TILE_COLUMNS):
            for rows in make_slices(len(values), _TILE_ROWS):
                sums[:, columns] += factors[:, rows] @ values[rows, columns].astype(np.float32)
        return sums

    tasks = [(part, cell) for part in blocks for cell in range(part.outer_scales.shape[1])]
    with limit_blas_threads():
        return np.hstack(list(map_in_threads(sum_cell, tasks, n_jobs)))


def quantize_blocks(values: Array) -> BlockMatrix:
    """Return the (n, cells, width) `values` as int8, with a scale for each row and cell."""
    row_count, cell_count, width = values.shape
    quantized, scales = quantize_rows(values.reshape(-1, width))
    return BlockMatrix(
        quantized.reshape(row_count, -1),
        width,
        np.ones(row_count),
        scales.reshape(row_count, cell_count),
    )
