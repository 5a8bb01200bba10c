"""Large images, whose classes may differ only in the detail that downscaling removes."""

import numpy as np
from PIL import Image

from pyramatch import ImageClassifier, ImageEncoder, load
from tests.synthetic_images import FAST_SETTINGS, make_labeled_stripes

SIDE = 2000
LABELS = np.tile(["specks", "weave", "plain"], 14)


def make_surface(label, rng):
    """Return a noisy surface under uneven lighting, with the fine texture `label`."""
    lighting = Image.fromarray(rng.normal(128, 25, (12, 12)).astype("f4"))
    image = np.asarray(lighting.resize((SIDE, SIDE))) + rng.integers(-5, 6, (SIDE, SIDE), "i1")
    if label == "weave":
        image += 10 * np.sin(np.arange(SIDE) * rng.uniform(2, 2.4), dtype="f4")
    if label == "specks":
        image[*rng.integers(0, SIDE, (2, 30))] -= 40
    return image.clip(0, 255).astype(np.uint8)


def test_default_method_uses_detail_that_downscaling_removes(tmp_path):
    rng = np.random.default_rng(0)
    paths = [tmp_path / f"{index}.jpg" for index in range(len(LABELS))]
    for path, label in zip(paths, LABELS, strict=True):
        Image.fromarray(make_surface(label, rng)).save(path, quality=95)
    ImageClassifier().fit(paths[:24], LABELS[:24]).save(tmp_path / "model")
    assert load(tmp_path / "model").score(paths[24:], LABELS[24:]) == 1
    without_detail = ImageClassifier(channels="sift,coarse,pixels").fit(paths[:24], LABELS[:24])
    assert without_detail.score(paths[24:], LABELS[24:]) < 0.7


def test_detail_channel_is_omitted_if_images_are_small_or_it_is_uninformative():
    images, labels = make_labeled_stripes(8)
    rng = np.random.default_rng(0)
    upscaled = [np.kron(image, np.ones((12, 12), "u1")) for image in images]
    noisy = [(0.5 * image + rng.integers(0, 128, image.shape)).astype("u1") for image in upscaled]
    assert "detail" in ImageEncoder(**FAST_SETTINGS).fit(noisy).channels_
    assert "detail" not in ImageEncoder(**FAST_SETTINGS).fit(images).channels_
    assert "detail" not in ImageClassifier(**FAST_SETTINGS).fit(noisy, labels).channels_
