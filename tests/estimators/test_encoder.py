import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from scipy.ndimage import gaussian_filter
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from pyramatch import DataError, ImageClassifier, ImageEncoder
from pyramatch.features import loader
from tests.synthetic_images import FAST_SETTINGS, make_labeled_stripes

IMAGES, LABELS = make_labeled_stripes(6)


def test_features_are_float32_with_a_name_for_each_column():
    encoder = ImageEncoder("hsmk", **FAST_SETTINGS)
    features = encoder.fit_transform(iter(IMAGES))
    assert features.shape == (len(IMAGES), 3 * 21 * 24)
    assert features.dtype == np.float32
    names = encoder.get_feature_names_out()
    assert len(names) == features.shape[1]
    assert names[-1] == "sift_r2_l2_c15_23"


def test_encoder_works_in_a_scikit_learn_pipeline():
    pipeline = make_pipeline(ImageEncoder("spm", kernel="linear", **FAST_SETTINGS), LinearSVC(C=10))
    assert cross_val_score(pipeline, IMAGES, LABELS, cv=2).min() == 1


def test_learned_weights_favor_the_discriminative_resolution():
    # Stripes with this period vanish at half the resolution, where only the noise remains.
    stripes = np.tile(0.2 * (np.arange(72) % 3), (72, 1))
    rng = np.random.default_rng(0)
    labels = np.arange(24) % 2
    images = [
        (stripes.T if label else stripes) + gaussian_filter(rng.random((72, 72)), 1.5)
        for label in labels
    ]
    parameters = {**FAST_SETTINGS, "method": "hsmk", "kernel_weights": "learned"}
    encoder = ImageEncoder(**parameters).fit(images, labels)
    assert encoder.kernel_weights_["sift_r0"] > 0.9
    classifier = ImageClassifier(**parameters).fit(images, labels)
    assert classifier.kernel_weights_ == encoder.kernel_weights_


def test_learned_weights_need_labels():
    with pytest.raises(DataError, match="needs labels"):
        ImageEncoder("hsmk", kernel_weights="learned", **FAST_SETTINGS).fit(IMAGES)


def test_fit_transform_reuses_the_large_images_that_fitting_decoded(tmp_path, monkeypatch):
    paths = [tmp_path / f"{index}.png" for index in range(3)]
    for path, image in zip(paths, IMAGES, strict=False):
        Image.fromarray(image).save(path)
    decoded_paths = []
    read_raster = loader.read_raster

    def record_decoding(source, max_side):
        decoded_paths.append(source)
        return read_raster(source, max_side)

    monkeypatch.setattr(loader, "read_raster", record_decoding)
    encoder = ImageEncoder("bof", max_side=32, n_jobs=1, **FAST_SETTINGS)
    features = encoder.fit_transform(paths)
    # Screening decodes each image once, by another function, and caches it.
    assert decoded_paths == []
    assert_array_equal(features, encoder.transform(paths))
    assert decoded_paths == paths


@pytest.mark.parametrize("name", ["transform", "gram", "get_feature_names_out"])
def test_unfitted_encoder_raises_not_fitted_error(name):
    with pytest.raises(NotFittedError):
        getattr(ImageEncoder(), name)(IMAGES)
