import tracemalloc

import pytest

from pyramatch import ImageEncoder, ImageError
from pyramatch.config.overrides import apply_overrides
from pyramatch.features.batching import iterate_feature_batches
from pyramatch.images.intensity import IntensityRanges
from pyramatch.training.context import TrainingContext, TrainingData
from pyramatch.training.fit_pipeline import fit_extractor
from tests.synthetic_images import FAST_SETTINGS, make_labeled_stripes

IMAGES, _ = make_labeled_stripes(5)


def test_batch_has_features_of_usable_images_and_errors_in_input_order():
    context = TrainingContext("bof", apply_overrides("bof", FAST_SETTINGS))
    extractor = fit_extractor(TrainingData(IMAGES, None), IntensityRanges(), context)
    images = [IMAGES[0], b"junk", IMAGES[1], b"junk"]
    first, second = iterate_feature_batches(extractor, images, 1, batch_size=3, with_hashes=True)
    assert len(first.features[0]) == 2
    assert len(first.perceptual_hashes) == 2
    assert first.insert_errors(["a", "b"]) == ["a", first.errors[1], "b"]
    assert second.features == []
    with pytest.raises(ImageError, match="image 3: "):
        second.get_features()


def test_descriptors_of_all_images_are_never_in_memory_together():
    encoder = ImageEncoder("bof", **FAST_SETTINGS | {"step": 1}, n_jobs=1)
    encoder.fit_transform(IMAGES)  # Compilation allocates memory too.
    tracemalloc.start()
    encoder.fit_transform(IMAGES * 40)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    # The descriptors of these 600 images would take 1.4 MB each.
    assert peak_bytes < 20e6
