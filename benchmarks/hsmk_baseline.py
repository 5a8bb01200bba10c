"""HSMK as a user would assemble it from VLFeat, faiss, SPAMS and libsvm, with no calibration."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Self

import faiss
import numpy as np
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC

from benchmarks.coding import encode_spams_lasso, fit_spams_dictionary
from benchmarks.inputs import DICTIONARY_SIZE
from benchmarks.stages import compute_faiss_intersection, fit_faiss_kmeans
from benchmarks.vlfeat import DenseSift
from pyramatch.config.resolve import build_config
from pyramatch.config.settings import Settings
from pyramatch.descriptors.image_view import ViewTransform
from pyramatch.features.loader import ImageLoader
from pyramatch.features.views import create_views
from pyramatch.images.filters import sharpen_image

_RESOLUTION_COUNT = 3
_CELLS_PER_LEVEL = [1, 4, 16]
_WHITENED_DIMENSION = 63

# Caching these keeps their construction out of the baseline's time per image.
_get_sift_filter = functools.lru_cache(maxsize=32)(DenseSift)
_get_config = functools.cache(build_config)


def iterate_descriptors(path: Path, settings: Settings) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield VLFeat's descriptors and their 4×4 cell indices, for each resolution of `path`.

    The image is loaded and scaled by pyramatch under `settings`, so both see the same pixels.
    """
    config = _get_config(settings).extractor
    loaded_image = ImageLoader.from_config(config).load(path, 0)
    [view] = create_views([(loaded_image, ViewTransform())], config, None)
    for resolution in range(settings.resolutions):
        image = sharpen_image(view.get_grayscale(0.5**resolution), settings.sharpen)
        if min(image.shape) > 12:
            descriptors, xy = _get_sift_filter(image.shape, settings.step)(image)
            positions = (xy - xy[0] + settings.step / 2) / (xy[-1] - xy[0] + settings.step)
            yield descriptors, (4 * positions).astype(int) @ [1, 4]


def build_pyramid(finest_level: np.ndarray, merge: np.ufunc) -> np.ndarray:
    """Return the (21, atoms) cells of three levels, by applying `merge` to the 16 finest cells."""
    middle_level = merge.reduce(finest_level.reshape(2, 2, 2, 2, -1), axis=(1, 3)).reshape(4, -1)
    return np.vstack([merge.reduce(middle_level), middle_level, finest_level.reshape(16, -1)])


class HsmkBaseline:
    """A classifier on codeword counts, by equation 9 of the HSMK paper with L = R = 2."""

    library_names = "VLFeat, faiss and libsvm"
    _merge: np.ufunc = np.add
    _level_weights = (1 / 4, 1 / 4, 1 / 2)

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def fit(self, paths: list[Path], labels: np.ndarray) -> Self:
        """Learn `dictionary` and the SVMs from `paths` and `labels`, and store their `gram`."""
        rng = np.random.default_rng(0)
        samples_per_grid = 100_000 // (_RESOLUTION_COUNT * len(paths))
        # A large step is the cheapest way to sample descriptors with VLFeat.
        sampling_settings = replace(self.settings, step=4)
        samples = [
            rng.choice(descriptors, samples_per_grid)
            for path in paths
            for descriptors, _ in iterate_descriptors(path, sampling_settings)
        ]
        self._fit_dictionary(np.concatenate(samples))
        self._training_features = self._compute_features(paths)
        self.gram = self._compute_gram(self._training_features, self._training_features)
        svm = SVC(kernel="precomputed", C=10 / self.gram.diagonal().mean())
        self._svm = OneVsRestClassifier(svm).fit(self.gram, labels)
        return self

    def predict(self, paths: list[Path]) -> np.ndarray:
        """Return the labels of the images in `paths`."""
        gram = self._compute_gram(self._compute_features(paths), self._training_features)
        return self._svm.predict(gram)

    def _fit_dictionary(self, samples: np.ndarray) -> None:
        self.dictionary = fit_faiss_kmeans(samples)
        self._index = faiss.IndexFlatL2(128)
        self._whitening = None
        if power := self.settings.whitening:
            variances, directions = np.linalg.eigh(np.cov(self.dictionary.T, bias=True))
            whitening = (directions / (variances + 1e-4) ** power).astype(np.float32)
            self._whitening = whitening[:, -_WHITENED_DIMENSION:].copy()
            self._index = faiss.IndexFlatL2(_WHITENED_DIMENSION)
        self._index.add(self._whiten_points(self.dictionary))

    def _whiten_points(self, points: np.ndarray) -> np.ndarray:
        return points if self._whitening is None else points @ self._whitening

    def _pool_descriptors(self, descriptors: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """Return the 16 · DICTIONARY_SIZE pooled codes of `descriptors` in their `cells`."""
        nearest = self._index.search(self._whiten_points(descriptors), 1)[1][:, 0]
        return np.bincount(cells * DICTIONARY_SIZE + nearest, minlength=16 * DICTIONARY_SIZE)

    def _compute_features(self, paths: list[Path]) -> np.ndarray:
        """Return the (63 blocks, images, DICTIONARY_SIZE) features of `paths`."""
        shape = (_RESOLUTION_COUNT, sum(_CELLS_PER_LEVEL), len(paths), DICTIONARY_SIZE)
        features = np.zeros(shape, np.float32)
        for image_index, path in enumerate(paths):
            grids = iterate_descriptors(path, self.settings)
            for resolution, (descriptors, cells) in enumerate(grids):
                finest_level = self._pool_descriptors(descriptors, cells)
                features[resolution, :, image_index] = build_pyramid(finest_level, self._merge)
        return features.reshape(-1, len(paths), DICTIONARY_SIZE)

    def _compute_gram(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return the weighted sum of normalized intersections over the blocks of `x` and `y`."""
        gram = np.zeros((x.shape[1], y.shape[1]))
        cell_weights = np.repeat(self._level_weights, _CELLS_PER_LEVEL)
        block_weights = np.tile(cell_weights, _RESOLUTION_COUNT) / _RESOLUTION_COUNT
        for weight, x_block, y_block in zip(block_weights, x, y, strict=True):
            norms = np.sqrt(np.outer(x_block.sum(axis=1), y_block.sum(axis=1)))
            intersections = compute_faiss_intersection(x_block, y_block)
            gram += weight * intersections / np.where(norms, norms, np.inf)
        return gram


class SparseHsmkBaseline(HsmkBaseline):
    """`HsmkBaseline` on max-pooled sparse codes, with the cells of each level averaged."""

    library_names = "VLFeat, SPAMS, faiss and libsvm"
    _merge = np.maximum
    _level_weights = (1 / 4, 1 / 16, 1 / 32)

    def _fit_dictionary(self, samples: np.ndarray) -> None:
        shuffled_samples = np.random.default_rng(0).permutation(samples)
        atoms = fit_spams_dictionary(shuffled_samples, DICTIONARY_SIZE, self.settings.alpha)
        self.dictionary = np.ascontiguousarray(atoms)

    def _pool_descriptors(self, descriptors: np.ndarray, cells: np.ndarray) -> np.ndarray:
        codes = encode_spams_lasso(descriptors, self.dictionary, self.settings.alpha).tocoo()
        maxima = np.zeros(16 * DICTIONARY_SIZE, np.float32)
        np.maximum.at(maxima, cells[codes.row] * DICTIONARY_SIZE + codes.col, np.abs(codes.data))
        return maxima
