"""The cache of decoded images saves time, and never changes a result."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from pyramatch import ImageClassifier, ImageError
from pyramatch.config.overrides import apply_overrides
from pyramatch.config.resolve import build_config
from pyramatch.datasets.targets import Labels
from pyramatch.features.cache import Cache
from pyramatch.features.loader import DecodedImageCache, ImageLoader
from pyramatch.features.scan import scan_images
from pyramatch.images.decode import decode
from pyramatch.images.intensity import IntensityRanges
from pyramatch.training.context import TrainingContext, TrainingData
from pyramatch.training.train import train
from tests.synthetic_images import FAST_SETTINGS


def write_noise(path, shape=(500, 500), seed=0):
    pixels = np.random.default_rng(seed).integers(0, 200, shape, np.uint8)
    Image.fromarray(pixels).save(path, compress_level=1)
    return path


def create_loader(method, **overrides):
    return ImageLoader.from_config(build_config(apply_overrides(method, overrides)).extractor)


@pytest.mark.parametrize("method", ["auto", "llc"])
def test_training_decodes_large_files_once(method, tmp_path, monkeypatch):
    paths = [write_noise(tmp_path / f"{index}.png", seed=index) for index in range(6)]
    labels = np.arange(6) % 3
    decoded_paths = []

    def record_and_decode(source, *args, **kwargs):
        decoded_paths.append(source)
        return decode(source, *args, **kwargs)

    monkeypatch.setattr("pyramatch.images.load.decode", record_and_decode)
    classifier = ImageClassifier(method, **FAST_SETTINGS).fit(paths, labels)
    assert sorted(decoded_paths) == paths

    decoded_paths.clear()
    cache = Cache(images=DecodedImageCache(max_bytes=0))
    context = TrainingContext(method, apply_overrides(method, FAST_SETTINGS), cache=cache)
    data = TrainingData(paths, Labels.from_values(labels))
    uncached_model = train(data, context, strict=True, cross_validate=False).model
    # The scan, the sampling and the extraction each decode a file.
    assert len(decoded_paths) == 3 * len(paths)

    # The classifier must not keep the decoded images of its training run.
    paths[0].write_bytes(paths[1].read_bytes())
    assert_array_equal(classifier.decision_function(paths), uncached_model.compute_scores(paths, 1))


def test_loaders_with_different_configurations_can_share_cache(tmp_path):
    path = write_noise(tmp_path / "noise.png")
    cache = DecodedImageCache()
    for loader in (
        create_loader("fisher"),
        create_loader("auto"),
        create_loader("auto", detail_side=400),
        create_loader("fisher"),
        create_loader("hsmk", max_side=100),
    ):
        np.testing.assert_equal(loader.load(path, 0, cache), loader.load(path, 0))


@pytest.mark.parametrize(
    ("shape", "intensity_ranges", "message"),
    [
        ((10, 900), IntensityRanges(), "too narrow"),
        ((500, 500), IntensityRanges(other=(-20, 240)), "it has 8-bit pixels"),
    ],
)
def test_scan_does_not_cache_unusable_image(shape, intensity_ranges, message, tmp_path):
    path = write_noise(tmp_path / "noise.png", shape)
    loader = create_loader("hsmk")._replace(intensity_ranges=intensity_ranges, is_fitted=True)
    cache = Cache().with_image_cache()
    scan_images([path], loader, 1, cache, strict=False)
    with pytest.raises(ImageError, match=message):
        loader.load(path, 0, cache.images)
