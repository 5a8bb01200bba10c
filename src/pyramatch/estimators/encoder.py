"""`ImageEncoder`."""

from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from pyramatch._runtime.arrays import Array
from pyramatch.datasets.containers import convert_to_list
from pyramatch.datasets.label_validation import is_regression_target
from pyramatch.datasets.targets import Labels, get_stratification_labels
from pyramatch.datasets.validation import validate_images, validate_labels
from pyramatch.estimators.base import ImageEstimator, run_in_execution_context
from pyramatch.features.loader import ImageLoader
from pyramatch.heads.training_features import TrainingFeatures
from pyramatch.images.load import ImageSource
from pyramatch.training.context import TrainingContext, TrainingData
from pyramatch.training.fit_pipeline import draw_subsample, fit_pipeline, requires_labels
from pyramatch.training.resources import check_dictionary_memory
from pyramatch.training.screening import screen_images


class ImageEncoder(TransformerMixin, ImageEstimator):
    """A transformer from images to the features of a method.

    Parameters
    ----------
    method : str, default="auto"
        A preset of the settings. `pyramatch methods` lists the presets and their values.
    references : ReferenceSet, str or path-like, default=None
        The reference set or its file, for a method that uses references. With None, the training
        images are the references.
    n_jobs : int or None, default=-1
        The number of threads. -1 means all cores, and None means 1. No result depends on it.
    client : distributed.Client or str, default=None
        A Dask client or a scheduler's address, whose workers encode and compare the images.
    device : str, default="cpu"
        "cpu", or "cuda" to encode and compare the images on a GPU.
    random_state : int, RandomState, Generator or None, default=0
        The seed of the dictionaries and of the kernel weights.

    Attributes
    ----------
    components_ : ndarray of shape (dictionary_size, d) or None
        The codewords or atoms of the first channel, if it has a dictionary.
    settings_ : dict
        The value of every setting.
    channels_ : list of str
        The channels in use.
    kernel_weights_ : dict of str to float
        The share of each group of blocks in the kernel.
    reference_classes_ : ndarray of shape (n_reference_classes,) or None
        The columns of the reference descriptor.
    dof_ : float or None
        The degrees of freedom of the similarity to a reference.

    See Also
    --------
    ImageClassifier : It documents the remaining parameters, which are the settings.

    Examples
    --------
    >>> images = np.random.default_rng(0).random((5, 40, 40))
    >>> ImageEncoder("bof", step=8, dictionary_size=16).fit_transform(images).shape
    (5, 16)
    """

    @run_in_execution_context
    def fit(self, X: Iterable[ImageSource], y: Any = None, *, groups: Any = None) -> Self:
        """Learn the dictionaries, and any kernel weights and references.

        Parameters
        ----------
        X : iterable of n images
            The training images. An unusable one raises `ImageError`.
        y : array-like of length n, default=None
            Their labels, which only kernel weights and the reference scheme read. Regression
            targets are ignored.
        groups : array-like of length n, default=None
            The group of each image, which the validation of the kernel weights never splits.

        Returns
        -------
        self
        """
        self._fit(validate_images(X, has_labels=y is not None), y, groups, self._create_context())
        return self

    @run_in_execution_context
    def fit_transform(
        self, X: Iterable[ImageSource], y: Any = None, *, groups: Any = None
    ) -> Array:
        """Call `fit` and then `transform`, except that `self_match="omit"` applies only here.

        Parameters
        ----------
        X, y, groups
            As for `fit`.

        Returns
        -------
        ndarray of shape (n, n_features)
            As for `transform`.
        """
        images = validate_images(X, has_labels=y is not None)
        context = self._create_context()
        if features := self._fit(images, y, groups, context):
            return features.kernel.compute_vectors(features.blocks)
        return self._pipeline.compute_vectors(images, self.n_jobs, context.cache)

    @run_in_execution_context
    def transform(self, X: Iterable[ImageSource]) -> Array:
        """Compute the normalized pooled codes of images, or their reference descriptors.

        The base kernel on the rows equals the method's kernel, except that `hsmk` and `hsmk-sc`
        normalize outside the minimum. `gram` is exact for every method.

        Parameters
        ----------
        X : iterable of n images
            An unusable image raises `ImageError`.

        Returns
        -------
        ndarray of float32, of shape (n, n_features)
        """
        check_is_fitted(self)
        return self._pipeline.compute_vectors(validate_images(X), self.n_jobs)

    @run_in_execution_context
    def gram(self, X: Iterable[ImageSource], Y: Iterable[ImageSource] | None = None) -> Array:
        """Compute the method's kernel between two sets of images.

        Parameters
        ----------
        X : iterable of n images
            The images of the rows.
        Y : iterable of m images, default=None
            The images of the columns. None means `X`.

        Returns
        -------
        ndarray of float64, of shape (n, m)
        """
        check_is_fitted(self)
        pipeline = self._pipeline
        rows = pipeline.compute_blocks(validate_images(X), self.n_jobs)
        columns = None if Y is None else pipeline.compute_blocks(validate_images(Y), self.n_jobs)
        return pipeline.kernel.compute_gram(rows, columns, self.n_jobs)

    def get_feature_names_out(self, input_features: object = None) -> Array:
        """Return the names of the columns of `transform`.

        Parameters
        ----------
        input_features : object, default=None
            Ignored.

        Returns
        -------
        ndarray of str objects, of shape (n_features,)
            The reference classes, or each value's part, cell and index, as in sift_r0_l2_c15_799.
        """
        check_is_fitted(self)
        return np.array(self._pipeline.get_feature_names(), object)

    def _fit(
        self, images: list[ImageSource], y: Any, groups: Any, context: TrainingContext
    ) -> TrainingFeatures | None:
        """Fit the pipeline, and return the features of `images` if fitting has computed them."""
        config = context.config
        labels = _validate_class_labels(y, len(images), groups, context)
        check_dictionary_memory(len(images), context.settings)
        loader = ImageLoader.from_config(config.extractor)
        data = TrainingData(images, labels)
        data = screen_images(data, loader, self.n_jobs, context.cache, strict=True).data
        subsample = None
        if labels and config.head.is_out_of_core(len(images)):
            strata = get_stratification_labels(labels.targets)
            subsample = draw_subsample(strata, context, np.random.default_rng(context.seed))
        self._pipeline, features = fit_pipeline(data, context, subsample=subsample)
        self._set_fitted_attributes(self._pipeline, context.settings)
        self.components_ = self._pipeline.extractor.channels[0].parameters.get("dictionary")
        has_features = config.reference or self._pipeline.extractor.kernel_weights
        return features if has_features and subsample is None else None


def _validate_class_labels(
    y: Any, image_count: int, groups: Any, context: TrainingContext
) -> Labels | None:
    """Return the encoded `y`, or None if no stage reads it or it is a regression target."""
    if y is None or not context.config.features_use_labels:
        return None
    y = convert_to_list(y, "y") if isinstance(y, Iterator) else y
    if is_regression_target(y, include_integers=not requires_labels(context)):
        return None
    labels = validate_labels(y, image_count, groups)
    labels.check_trainable()
    return labels
