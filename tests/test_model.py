import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pyramatch import ImageError
from tests.synthetic_images import make_labeled_stripes

IMAGES, _ = make_labeled_stripes(1, seed=1)


def test_unusable_images_yield_their_errors_in_order(classifier):
    model = classifier._model
    results = list(model.iterate_scores([b"", IMAGES[0], b"", IMAGES[1]], 1))
    assert [isinstance(result, ImageError) for result in results] == [True, False, True, False]
    assert_array_equal(results[1::2], model.compute_scores(IMAGES[:2], 1))


def test_batch_without_a_usable_image_yields_only_errors(classifier):
    (result,) = classifier._model.iterate_scores([b""], 1)
    assert isinstance(result, ImageError)


@pytest.mark.parametrize("name", ["compute_scores", "compute_vectors", "compute_blocks", "predict"])
def test_unusable_image_raises_with_its_index(name, classifier):
    with pytest.raises(ImageError, match="image 1"):
        getattr(classifier._model, name)([IMAGES[0], np.full((40, 40), np.nan)], 1)


def test_features_of_a_batch_are_freed_before_its_rows_are_yielded(classifier):
    stacked_parts = []

    def record_parts(blocks):
        stacked_parts.extend(weakref.ref(part.values.base) for part in blocks)
        return np.zeros((len(blocks[0].values), 1))

    rows = classifier._model.map_images(record_parts, IMAGES, 1)
    next(rows)
    assert {part() is None for part in stacked_parts} == {True}
