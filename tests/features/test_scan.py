"""An image in another unit, or too narrow for a patch, is rejected by its name or index."""

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose
from PIL import Image

from pyramatch import DataError, ImageClassifier, ImageEncoder, ImageError
from pyramatch.config.presets import METHODS
from pyramatch.config.resolve import build_config
from pyramatch.features.loader import ImageLoader
from pyramatch.features.scan import scan_images
from tests.synthetic_images import FAST_OPTIONS, FAST_SETTINGS, make_labeled_stripes, write_stripes

IMAGES, LABELS = make_labeled_stripes(4)
STRIP = np.zeros((20, 500), np.uint8)
LOADER = ImageLoader.from_config(build_config(METHODS["hsmk"].settings).extractor)


def test_scan_returns_metadata_of_usable_images_and_sorted_errors():
    metadata, errors = scan_images([STRIP, IMAGES[0], b"junk", IMAGES[1]], LOADER, 1, strict=False)
    assert list(map(tuple, metadata["shape"])) == [IMAGES[0].shape, IMAGES[1].shape]
    assert list(errors) == [0, 2]
    assert str(errors[0]).startswith("image 0: cannot use")
    assert str(errors[2]).startswith("image 2: cannot read")


def test_only_narrow_images_are_data_error_in_training_but_not_in_prediction():
    with pytest.raises(DataError, match="no image is large enough for one patch; for example"):
        scan_images([STRIP], LOADER, 1, strict=False)
    _, errors = scan_images([STRIP], LOADER._replace(is_fitted=True), 1, strict=False)
    assert list(errors) == [0]


def test_image_in_other_unit_is_rejected_by_index_in_fit_and_predict():
    images = [image * 0.999 for image in IMAGES]
    classifier = ImageClassifier("bof", **FAST_SETTINGS).fit(images, LABELS)
    images[5] = images[5] / 255
    message = r"image 5: .* in the range 0 to 255"
    with pytest.raises(ImageError, match=message):
        classifier.predict(images)
    with pytest.raises(ImageError, match=message):
        classifier.fit(images, LABELS)


@pytest.mark.parametrize("value", [-9999, -3.4e38, 9.97e36])
def test_undeclared_nodata_is_rejected(value):
    images = [image / 255 for image in IMAGES]
    images[2][:9] = value
    with pytest.raises(ImageError, match=r"image 2: .*no-data"):
        ImageEncoder("bof", **FAST_SETTINGS).fit(images)


@pytest.mark.parametrize(("method", "shape"), [("hsmk", (20, 500)), ("auto", (3000, 20))])
def test_narrow_strip_is_rejected_in_fit_and_predict(method, shape):
    classifier = ImageClassifier(method, **FAST_SETTINGS).fit(IMAGES, LABELS)
    images = [*IMAGES[:-1], np.zeros(shape, np.uint8)]
    message = r"image 11: .*too narrow for one patch.*max_side"
    with pytest.raises(ImageError, match=message):
        classifier.predict(images)
    with pytest.raises(ImageError, match=message):
        classifier.fit(images, LABELS)


def test_backbone_accepts_narrow_strip(fast_settings):
    classifier = ImageClassifier("deep", **fast_settings).fit(IMAGES, LABELS)
    assert_allclose(classifier.predict_proba([np.zeros((2, 900), np.uint8)]).sum(), 1, rtol=1e-6)


@pytest.mark.filterwarnings("always::UserWarning")
def test_train_command_skips_unusable_images_by_name(run_cli, tmp_path):
    directory = write_stripes(tmp_path / "data", 4)
    Image.new("L", (900, 10)).save(directory / "across/strip.png")
    tifffile.imwrite(directory / "across/12-bit.tif", IMAGES[0] * np.uint16(16) + IMAGES[0] % 7)
    status, _, stderr = run_cli("train", directory, "-o", tmp_path / "model", *FAST_OPTIONS)
    assert status == 0, stderr
    assert "strip.png: its 900×10 pixels are read at 300×3" in stderr
    assert "12-bit.tif: it has 16-bit pixels" in stderr
