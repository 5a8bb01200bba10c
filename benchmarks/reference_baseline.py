"""The reference scheme as a user would assemble it, with no calibration and no leakage checks."""

from pathlib import Path
from typing import Self

import dictlearn
import faiss
import numpy as np
from scipy.special import gammaincc
from sklearn.svm import LinearSVC

from benchmarks import vlfeat
from benchmarks.coding import encode_faiss_llc
from benchmarks.hsmk_baseline import build_pyramid, iterate_descriptors
from pyramatch.config.presets import METHODS

_SETTINGS = METHODS["reference"].settings


class ReferenceBaseline:
    """A classifier whose references are its training images.

    R-KSVD then differs from K-SVD only in its initialization, so this uses K-SVD.
    """

    library_names = "VLFeat, dictlearn, faiss, SciPy and liblinear"

    def fit(self, paths: list[Path], labels: np.ndarray) -> Self:
        """Learn the atoms, the reference features and the SVMs from `paths` and `labels`."""
        rng = np.random.default_rng(0)
        samples_per_image = _SETTINGS.dictionary_samples // len(paths)
        samples = np.concatenate(
            [
                rng.choice(descriptors, samples_per_image)
                for path in paths
                for descriptors, _ in iterate_descriptors(path, _SETTINGS)
            ]
        )
        learner = dictlearn.DictionaryLearning(
            _SETTINGS.dictionary_size,
            n_nonzero_coefs=_SETTINGS.n_nonzero,
            max_iter=_SETTINGS.dictionary_iterations,
            fit_algorithm="aksvd",
            transform_algorithm="batch_omp",
            dict_init=rng.permutation(np.unique(samples, axis=0)[1:])[: _SETTINGS.dictionary_size],
            random_state=0,
        )
        self._atoms = np.ascontiguousarray(learner.fit(samples).components_, np.float32)
        self._index = faiss.IndexFlatL2(128)
        self._index.add(self._atoms)
        self._reference_features = self._compute_features(paths)
        self._class_indicators = labels[:, None] == np.unique(labels)
        distances = vlfeat.chi2_distance(self._reference_features)
        self._dof = np.quantile(distances, 0.1)
        descriptors = self._compute_reference_descriptors(distances)
        self._svm = LinearSVC(C=30 / descriptors.var(axis=0).sum()).fit(descriptors, labels)
        return self

    def predict(self, paths: list[Path]) -> np.ndarray:
        """Return the labels of the images in `paths`."""
        distances = vlfeat.chi2_distance(self._compute_features(paths), self._reference_features)
        return self._svm.predict(self._compute_reference_descriptors(distances))

    def _compute_reference_descriptors(self, distances: np.ndarray) -> np.ndarray:
        """Return the normalized mean similarity to each class, from (n, references) `distances`."""
        similarities = gammaincc(self._dof / 2, distances / 2)
        means = similarities @ self._class_indicators / self._class_indicators.sum(axis=0)
        return means / np.linalg.norm(means, axis=1, keepdims=True)

    def _compute_features(self, paths: list[Path]) -> np.ndarray:
        """Return the normalized (images, 21 · atoms) max-pooled LLC pyramids of `paths`."""
        atom_count = len(self._atoms)
        features = np.empty((len(paths), 21 * atom_count), np.float32)
        for row, path in zip(features, paths, strict=True):
            [(descriptors, cells)] = iterate_descriptors(path, _SETTINGS)
            atom_indices, values = encode_faiss_llc(descriptors, self._atoms, self._index)
            flat_indices = cells[:, None] * atom_count + atom_indices
            maxima = np.zeros(16 * atom_count, np.float32)
            np.maximum.at(maxima, flat_indices.ravel(), values.ravel())
            row[:] = build_pyramid(maxima, np.maximum).ravel()
        return features / np.linalg.norm(features, axis=1, keepdims=True)
