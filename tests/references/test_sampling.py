import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from pyramatch import DataError, sample_references
from tests.synthetic_images import make_labeled_stripes, make_mixed_stripes

IMAGES, LABELS = make_labeled_stripes(5)


def test_draw_has_per_class_images_of_each_class():
    references = sample_references(IMAGES, LABELS, per_class=2)
    assert references.labels.counts.tolist() == [2, 2, 2]
    assert references.contains(IMAGES).reshape(3, 5).sum(axis=1).tolist() == [2, 2, 2]


def test_saved_bytes_depend_on_the_seed_and_not_on_the_thread_count(tmp_path):
    def serialize_draw(**options):
        sample_references(IMAGES, LABELS, per_class=2, **options).save(tmp_path / "file")
        return (tmp_path / "file").read_bytes()

    expected = serialize_draw(n_jobs=2)
    assert serialize_draw(n_jobs=1) == expected
    assert serialize_draw(random_state=1) != expected


def test_duplicate_is_replaced_by_a_distinct_image():
    duplicates = [Image.fromarray(IMAGES[0]).resize((side, side)) for side in range(80, 88)]
    references = sample_references([*IMAGES, *duplicates], [*LABELS, *["across"] * 8], per_class=5)
    assert len(references) == 15
    assert references.contains(IMAGES).all()


def test_image_with_several_labels_is_drawn_for_one_class_only():
    references = sample_references(*make_mixed_stripes(30), per_class=4)
    assert references.labels.counts.tolist() == [4, 4, 4]
    assert len(set(references.images)) == 12


def test_small_class_gives_all_its_images_with_a_warning():
    with pytest.warns(UserWarning, match="3 class.* fewer than 30 .*'across' has 5") as records:
        references = sample_references(IMAGES, LABELS)
    assert records[0].filename == __file__
    assert_array_equal(references.classes, np.unique(LABELS))
    assert len(references) == 15


def test_single_class_is_rejected():
    with pytest.raises(DataError, match=r"two classes or more; the data has \['a'\]"):
        sample_references(IMAGES, ["a"] * 15)


def test_classes_with_the_same_image_are_rejected():
    with pytest.raises(DataError, match=r"without duplicates, the data has \['a'\]"):
        sample_references([IMAGES[0]] * 2, ["a", "b"])
