"""`ImageClassifier`, and `load` for a saved one."""

import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from pyramatch._runtime.arrays import Array
from pyramatch.config.presets import METHODS
from pyramatch.datasets.targets import PRESENT, UNKNOWN
from pyramatch.datasets.validation import (
    validate_image,
    validate_images,
    validate_labels,
    validate_sample_weight,
    validate_test_labels,
)
from pyramatch.errors import PACKAGE_PREFIXES, DataError
from pyramatch.estimators.base import ImageEstimator, run_in_execution_context
from pyramatch.images.load import ImageSource
from pyramatch.images.perceptual_hash import compute_perceptual_hashes, has_duplicate
from pyramatch.inspection.attribution import Explanation, explain_image
from pyramatch.model import Model
from pyramatch.persistence.model_file import load_model, save_model
from pyramatch.training.context import TrainingData
from pyramatch.training.train import train


class ImageClassifier(ClassifierMixin, ImageEstimator):
    """An image classifier that trains on a CPU.

    An image is a path, the bytes of a file, a PIL image, or an array or tensor of any size.

    Parameters
    ----------
    method : str, default="auto"
        A preset of the settings below. `pyramatch methods` lists the presets and their values.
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
        The seed of the dictionaries and of the cross-validation.

    Other Parameters
    ----------------
    max_side : int, default=None
        Larger images are downscaled to this longest side.
    min_side : int, default=None
        Smaller images are upscaled toward this shortest side, within max_side.
    detail_side : int, default=None
        The longest side of the image for the channel detail.
    channels : str or sequence of str, default=None
        The descriptors: one or more of sift,coarse,pixels,color,tone,detail,global,patches.
    flips : bool or {"off", "on", "auto"}, default=None
        Pool with the mirror image; auto weights the part that a flip changes.
    turns : bool or {"off", "on"}, default=None
        Pool with the three 90° rotations.
    scales : int, default=None
        The number of image scales, √2 apart, that are pooled together.
    sharpen : float, default=None
        The amount of unsharp masking before SIFT.
    step : int, default=None
        The stride of the patches in pixels.
    bin_size : int, default=None
        The side of each of a patch's 4×4 bins in pixels.
    root_sift : bool or {"off", "on"}, default=None
        Use RootSIFT.
    backbone : str or path-like, default=None
        The pretrained network: a Hugging Face id or a directory.
    backbone_side : int, default=None
        The side of the backbone's square input.
    precision : {"auto", "float32"}, default=None
        The backbone's precision; auto is bfloat16 where that is faster.
    components : int, default=None
        The maximum number of PCA components; 0 disables PCA.
    position : float, default=None
        The weight of a patch's x and y, appended to the PCA components.
    dictionary : {"kmeans", "l1", "ksvd", "rksvd", "gmm"}, default=None
        The dictionary learner.
    dictionary_size : int, default=None
        The number of codewords or atoms.
    dictionary_samples : int, default=None
        The number of descriptors that the dictionary is learned from.
    dictionary_resolutions : int or "auto", default=None
        The number of resolutions that those are sampled from; auto equals resolutions.
    dictionary_iterations : int, default=None
        The number of passes of the dictionary learner.
    mu : float, default=None
        The weight of the references in rksvd.
    variance_floor : float, default=None
        The minimum variance in gmm, relative to that of the data.
    coder : {"vq", "lasso", "omp", "llc", "llc-full", "fisher", "vlad", "moments"}, default=None
        The coder of the descriptors.
    whitening : float, default=None
        The whitening power of PCA, or else of vq; 0 is Euclidean.
    alpha : float, default=None
        The L1 penalty of lasso and l1.
    n_nonzero : int, default=None
        The number of atoms in a code of omp, ksvd and rksvd.
    k : int, default=None
        The number of nearest atoms in llc.
    sigma : float or "auto", default=None
        The locality bandwidth of llc-full; auto fits it to the atoms.
    evening : float, default=None
        The power of the intra-normalization in fisher and vlad.
    pooling : {"sum", "max", "signed-sum", "signed-max"}, default=None
        The pooling of codes in a cell.
    levels : int, default=None
        The number of pyramid levels, L + 1: 1×1, 2×2, 4×4 cells, and so on.
    resolutions : int, default=None
        The number of resolutions, R + 1: full size, ½, ¼, and so on.
    level_weights : {"halving", "equal"}, default=None
        The weights of the levels.
    cells : {"sum", "mean"}, default=None
        The reduction over the cells of a level.
    kernel_weights : {"uniform", "learned", "validated"}, default=None
        The weights of the blocks.
    kernel : {"intersection", "chi2", "linear"}, default=None
        The kernel between cells.
    normalization : {"cell", "image"}, default=None
        The unit that is normalized.
    reference_descriptor : {"off", "mean", "fitted"}, default=None
        Describe images by their similarity to references.
    dof : float or "auto", default=None
        The degrees of freedom of that similarity; auto fits them to the distances.
    self_match : {"keep", "omit"}, default=None
        A training image's match with itself as a reference.
    head : str, default=None
        The classifier: auto, kernel_svm, linear or quantized_linear.
    C : float or "auto", default=None
        The SVM's penalty; auto cross-validates it.
    calibration : {"matrix", "temperature"}, default=None
        The mapping from SVM scores to probabilities.
    exact_limit : int, default=None
        With more images, training is out of core, with a linear solver.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels, or the columns of an indicator matrix.
    settings_ : dict
        The value of every setting.
    channels_ : list of str
        The channels in use. For example, training on grayscale images omits "color".
    kernel_weights_ : dict of str to float
        The share of each group of blocks in the kernel.
    solver_ : {"exact", "linear"}
        It is "linear" if there were more than `exact_limit` training images.
    C_ : float
        The SVM's penalty, as given or as selected.
    reference_classes_ : ndarray of shape (n_reference_classes,) or None
        The columns of the reference descriptor.
    dof_ : float or None
        The degrees of freedom of the similarity to a reference.
    skipped_images_ : dict of int to str
        Why each image that `fit` skipped is unusable, by its index. `load` does not restore it.
    cv_decision_function_ : ndarray of shape (n, n_classes) or None
        After `fit` with `cross_validate`, each image's out-of-fold scores, or NaN if it was not
        held out. Two classes also have two columns. `load` does not restore it.

    Notes
    -----
    A setting that is None has the value of `method`.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> columns = [np.tile(rng.random(40), (40, 1)) for _ in range(6)]
    >>> images = columns + [image.T for image in columns]
    >>> labels = ["vertical"] * 6 + ["horizontal"] * 6
    >>> classifier = ImageClassifier("bof", step=8, dictionary_size=16).fit(images, labels)
    >>> classifier.predict([np.tile(rng.random(40), (40, 1))]).tolist()
    ['vertical']
    """

    cv_decision_function_: Array | None

    @run_in_execution_context
    def fit(
        self,
        X: Iterable[ImageSource],
        y: Any,
        *,
        groups: Any = None,
        strict: bool = True,
        cross_validate: bool = False,
    ) -> Self:
        """Train the classifier.

        Parameters
        ----------
        X : iterable of n images
            The training images.
        y : array-like of length n
            Their labels. For multi-label data, n sets of labels, or an (n, n_classes) matrix with
            1 for present, 0 for absent and NaN for unknown.
        groups : array-like of length n, default=None
            Each image's slide, patient or batch. Cross-validation never splits a group or a set of
            exact duplicates. An image whose group is missing forms its own group.
        strict : bool, default=True
            Whether an unusable image raises `ImageError`. If not, it is skipped with a warning,
            and with single labels, a class that loses all its images is not in `classes_`.
        cross_validate : bool, default=False
            Whether to compute `cv_decision_function_`, the scores behind the estimate that
            `pyramatch train` prints. The model is the same.

        Returns
        -------
        self
        """
        context = self._create_context()
        images = validate_images(X, has_labels=True)
        labels = validate_labels(y, len(images), groups)
        labels.check_class_count()
        if not labels.is_multilabel:
            # This warns if most labels are distinct, as those of a regression are.
            check_classification_targets(labels.targets)
        data = TrainingData(images, labels)
        result = train(data, context, strict=strict, cross_validate=cross_validate)
        self._set_model(result.model)
        self.skipped_images_ = {i: str(error) for i, error in result.screening.errors.items()}
        if cross_validate:
            scores = np.full((len(images), len(self.classes_)), np.nan)
            scores[result.screening.indices[result.out_of_fold.indices]] = result.out_of_fold.scores
            self.cv_decision_function_ = scores
        return self

    @run_in_execution_context
    def predict(self, X: Iterable[ImageSource]) -> Array:
        """Predict the labels of images.

        Parameters
        ----------
        X : iterable of n images
            An unusable image raises `ImageError`.

        Returns
        -------
        ndarray of shape (n,) or (n, n_classes)
            The labels, or for multi-label data a matrix of 0 and 1 in the order of `classes_`.
        """
        check_is_fitted(self)
        return self._model.predict(validate_images(X), self.n_jobs)

    def predict_proba(self, X: Iterable[ImageSource]) -> Array:
        """Compute calibrated class probabilities.

        Parameters
        ----------
        X : iterable of n images
            An unusable image raises `ImageError`.

        Returns
        -------
        ndarray of shape (n, n_classes)
            The probabilities under a uniform prior over the classes. For multi-label data, each
            class has its own probability, with its frequency in training as the prior.
        """
        scores = self._compute_scores(X)
        return self._model.head.compute_probabilities(scores)

    def decision_function(self, X: Iterable[ImageSource]) -> Array:
        """Compute class scores.

        Parameters
        ----------
        X : iterable of n images
            An unusable image raises `ImageError`.

        Returns
        -------
        ndarray of shape (n, n_classes) or (n,)
            The scores. For two exclusive classes, only the score of `classes_[1]`.
        """
        scores = self._compute_scores(X)
        is_binary = len(self.classes_) == 2 and not self._model.head.is_multilabel
        return scores[:, 1] if is_binary else scores

    def score(self, X: Iterable[ImageSource], y: Any, sample_weight: Any = None) -> float:
        """Compute the accuracy. Duplicates of a given reference are omitted, with a warning.

        Parameters
        ----------
        X : iterable of n images
            The test images.
        y : array-like of length n
            Their labels, as for `fit`.
        sample_weight : array-like of shape (n,), default=None
            The weight of each image.

        Returns
        -------
        float
            The fraction of images whose label, or all of whose known labels, are predicted.
        """
        check_is_fitted(self)
        images = validate_images(X, has_labels=True)
        is_multilabel = self._model.head.is_multilabel
        labels = validate_test_labels(y, len(images), self.classes_, multilabel=is_multilabel)
        weights = validate_sample_weight(sample_weight, len(images))
        if is_multilabel:
            indicators = labels.get_indicator_matrix_for(self.classes_)
            matches = self.predict(images) == (indicators == PRESENT)
            is_correct = (matches | (indicators == UNKNOWN)).all(axis=1)
        else:
            is_correct = labels.classes[labels.targets] == self.predict(images)
        is_scored = ~self._match_references(images)
        if weights[is_scored].sum() == 0:
            raise DataError("sample_weight sums to 0 over the scored images")
        return float(np.average(is_correct[is_scored], weights=weights[is_scored]))

    def explain(self, image: ImageSource, label: Any = None) -> Explanation:
        """Attribute a class's score to the channels and the regions of an image.

        Parameters
        ----------
        image : path, bytes, PIL image, array or tensor
            One image.
        label : object, default=None
            The class to explain. None means the one with the highest score.

        Returns
        -------
        Explanation
            Its `terms` are the contributions by channel, and its `regions` those by pixel.
        """
        check_is_fitted(self)
        return explain_image(self._model, validate_image(image, "image"), label, self.n_jobs)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, atomically.

        Parameters
        ----------
        path : str or path-like
            The file to create or replace.
        """
        check_is_fitted(self)
        save_model(self._model, Path(path))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _set_model(self, model: Model) -> None:
        self._model = model
        self._set_fitted_attributes(model, model.record.settings)
        self.classes_ = model.classes
        self.C_ = model.head.penalty
        self.solver_ = model.record.solver
        self.skipped_images_ = {}
        self.cv_decision_function_ = None

    def _match_references(self, images: list[ImageSource]) -> Array:
        """Return whether each of `images` duplicates a reference that is not a training image."""
        reference = self._model.reference
        if not reference or reference.uses_training_images:
            return np.zeros(len(images), bool)
        hashes = compute_perceptual_hashes(images, self.n_jobs)
        is_reference = has_duplicate(hashes, reference.perceptual_hashes)
        if is_reference.all():
            raise DataError("every image is in the reference set, so none can be scored")
        if is_reference.any():
            warnings.warn(
                f"omitted {is_reference.sum()} image(s) that are in the reference set",
                skip_file_prefixes=PACKAGE_PREFIXES,
            )
        return is_reference

    @run_in_execution_context
    def _compute_scores(self, X: Iterable[ImageSource]) -> Array:
        check_is_fitted(self)
        return self._model.compute_scores(validate_images(X), self.n_jobs)


def load(
    path: str | os.PathLike[str],
    *,
    n_jobs: int | None = -1,
    client: Any = None,
    device: str = "cpu",
) -> ImageClassifier:
    """Load a saved classifier.

    Parameters
    ----------
    path : str or path-like
        A file from `ImageClassifier.save` or `pyramatch train`, of this or any earlier version.
    n_jobs : int or None, default=-1
        The number of threads. -1 means all cores, and None means 1.
    client : distributed.Client or str, default=None
        A Dask client or a scheduler's address, whose workers encode the images.
    device : str, default="cpu"
        "cpu", or "cuda" to encode the images on a GPU.

    Returns
    -------
    ImageClassifier
        The fitted classifier. Its parameters are the settings that differ from its method's.

    Raises
    ------
    ModelFileError
        If the file is missing, damaged, of another kind or from a newer version.
    BackboneError
        If the model's backbone is unavailable in the revision that it was trained with.
    """
    model = load_model(Path(path))
    record = model.record
    classifier = ImageClassifier(
        record.method,
        n_jobs=n_jobs,
        client=client,
        device=device,
        random_state=record.seed,
        **record.settings.diff(METHODS[record.method].settings),
    )
    classifier._set_model(model)
    return classifier
