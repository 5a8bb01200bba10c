"""SVMs in the dual form: score_c = Σ_i weights[c, i] · K(x, support vector i) + bias[c]."""

from dataclasses import dataclass
from typing import Any, Self, override

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch.config.pipeline import PipelineConfig
from pyramatch.datasets.targets import Labels
from pyramatch.heads.base import WEIGHT_BOUNDS, HeadContext
from pyramatch.heads.svm import SvmHead, compute_linear_scores, fit_dual_svm
from pyramatch.heads.training_features import TrainingFeatures
from pyramatch.kernels.block_matrix import BlockMatrix
from pyramatch.kernels.pyramid_kernel import PyramidKernel
from pyramatch.kernels.serialization import get_sparse_arrays, read_sparse_matrix
from pyramatch.kernels.sparse_block_matrix import SparseBlockMatrix
from pyramatch.storage.state import MAX_MAGNITUDE, State


@dataclass(frozen=True, eq=False, kw_only=True)
class KernelSvmHead(SvmHead):
    """The head of the nonlinear kernels, on non-negative pooled codes."""

    type_name = "kernel_svm"

    #: (classes, support vectors) float64 dual coefficients.
    weights: Array
    #: A matrix for each part of the kernel.
    support_vectors: list[SparseBlockMatrix]

    @classmethod
    @override
    def supports(cls, config: PipelineConfig, *, is_out_of_core: bool) -> bool:
        return not (is_out_of_core or config.extractor.is_signed or config.head.centers_features)

    @classmethod
    @override
    def fit(cls, features: TrainingFeatures, labels: Labels, context: HeadContext) -> Self:
        support, solution = fit_dual_svm(features.get_gram(context.n_jobs), labels, context)
        blocks = features.release()
        support_vectors = []
        while blocks:  # Each part is freed in turn, so the features are never held twice.
            support_vectors.append(SparseBlockMatrix.from_dense(blocks.pop(0).select_rows(support)))
        return cls._create(
            features.kernel, solution, weights=solution.weights, support_vectors=support_vectors
        )

    @override
    def compute_scores(self, blocks: list[BlockMatrix], n_jobs: int | None) -> Array:
        kernel_values = self.kernel.compute_local_gram(blocks, self.support_vectors, n_jobs)
        return compute_linear_scores(kernel_values, self.weights, self.bias)

    @override
    def compute_attribution(self, blocks: list[BlockMatrix], class_index: int) -> list[Array]:
        weights = self.weights[class_index]
        return self.kernel.compute_attribution(blocks, self.support_vectors, weights)

    @property
    @override
    def support_vector_count(self) -> int:
        return int(self.weights.shape[1])

    @override
    def get_arrays(self) -> dict[str, Array]:
        arrays = {"weights": self.weights}
        for part, matrix in zip(self.kernel.parts, self.support_vectors, strict=True):
            name = f"support_vectors.{part.name}"
            arrays |= get_sparse_arrays(name, matrix) | {f"{name}.scales": matrix.outer_scales}
        return arrays

    @classmethod
    @override
    def read_fields(cls, state: State, kernel: PyramidKernel, class_count: int) -> dict[str, Any]:
        weights = state.get_array("weights", (class_count, None), np.float64, bounds=WEIGHT_BOUNDS)
        support_vectors = []
        for part in kernel.parts:
            name = f"support_vectors.{part.name}"
            scale_shape = (weights.shape[1], part.cell_count)
            scales = state.get_array(f"{name}.scales", scale_shape, np.float64, bounds=(0, 1e30))
            matrix = read_sparse_matrix(
                state,
                name,
                np.uint16,
                np.float32,
                column_count=part.cell_count * part.width,
                block_width=part.width,
                outer_scales=scales,
                bounds=(0, MAX_MAGNITUDE),
            )
            support_vectors.append(matrix)
        return {"weights": weights, "support_vectors": support_vectors}
