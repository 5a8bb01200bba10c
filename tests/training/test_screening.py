import logging

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from pyramatch import DataError, ImageClassifier, ImageError
from pyramatch.config.presets import METHODS
from pyramatch.config.resolve import build_config
from pyramatch.datasets.targets import Labels, encode_indicators
from pyramatch.features.cache import NO_CACHE
from pyramatch.features.loader import ImageLoader
from pyramatch.training.context import TrainingData
from pyramatch.training.screening import screen_and_run, screen_images
from tests.synthetic_images import FAST_SETTINGS, make_labeled_stripes

IMAGES, LABELS = make_labeled_stripes(4)
LOADER = ImageLoader.from_config(build_config(METHODS["bof"].settings).extractor)


def create_data(images, labels):
    return TrainingData(images, Labels.from_values(list(labels)))


def screen(data, *, strict=False):
    return screen_images(data, LOADER, 1, NO_CACHE, strict=strict)


def list_logged_warnings(caplog):
    return [
        record.getMessage()
        for record in caplog.records
        if (record.name, record.levelno) == ("pyramatch.training.screening", logging.WARNING)
    ]


@pytest.fixture
def paths(tmp_path):
    """Files of the first six `IMAGES`."""
    image_paths = [tmp_path / f"{index}.png" for index in range(6)]
    for path, image in zip(image_paths, IMAGES, strict=False):
        Image.fromarray(image).save(path)
    return image_paths


def test_unusable_image_is_skipped_with_its_class():
    with pytest.warns(UserWarning, match="image 1: cannot read") as records:
        screening = screen(create_data([IMAGES[0], b"junk", IMAGES[1]], "abc"))
    assert [record.filename for record in records] == [__file__]
    assert screening.indices.tolist() == [0, 2]
    assert list(screening.errors) == [1]
    assert screening.data.labels.classes.tolist() == ["a", "c"]
    assert screening.data.labels.targets.tolist() == [0, 1]


def test_strict_screening_raises_for_unusable_image():
    with pytest.raises(ImageError, match="image 1: cannot read"):
        screen(create_data([IMAGES[0], b"junk"], "ab"), strict=True)


def test_data_without_usable_image_is_rejected():
    with pytest.warns(UserWarning, match="cannot read"), pytest.raises(DataError, match="no image"):
        screen(create_data([b"junk"], "a"))


def test_duplicates_merge_their_groups(caplog):
    labels = Labels.from_values(list("aaabb"))._replace(groups=np.array([5, 5, 6, 7, 7]))
    screening = screen(TrainingData([IMAGES[index] for index in (0, 1, 1, 2, 3)], labels))
    assert screening.data.labels.groups.tolist() == [0, 0, 0, 3, 3]
    assert screening.conflicts == []
    assert list_logged_warnings(caplog) == []


def test_label_conflict_is_logged_with_input_indices(paths, caplog):
    with pytest.warns(UserWarning, match="image 0"):
        screening = screen(create_data([b"junk", paths[0], IMAGES[1], IMAGES[0]], "aaab"))
    assert screening.conflicts == [[0, 2]]
    assert list_logged_warnings(caplog) == [
        f"duplicate images have different labels: {paths[0]} as 'a', image 3 as 'b'"
    ]


def test_multilabel_conflict_is_logged_without_labels(caplog):
    indicators = encode_indicators(np.array([[True, False], [True, True]]))
    screen(TrainingData([IMAGES[0]] * 2, Labels(np.array(["a", "b"]), indicators)))
    assert list_logged_warnings(caplog) == [
        "duplicate images have different labels: image 0, image 1"
    ]


def test_only_first_ten_conflicts_are_listed(caplog):
    assert len(screen(create_data(IMAGES * 2, "a" * 12 + "b" * 12)).conflicts) == 12
    assert list_logged_warnings(caplog)[10:] == ["2 more sets of duplicates have different labels"]


@pytest.mark.parametrize(
    ("side", "channels", "is_logged"),
    [(60, "sift", True), (59, "sift", False), (60, "sift,detail", False)],
)
def test_downscaling_by_3_is_logged_without_detail_channel(side, channels, is_logged, caplog):
    images = np.random.default_rng(0).integers(0, 256, (4, side, side), np.uint8)
    ImageClassifier("bof", max_side=20, channels=channels, **FAST_SETTINGS).fit(images, [0, 1] * 2)
    expected = ["bof downscales these images from about 60 to 20 pixels"] if is_logged else []
    assert [message.partition(";")[0] for message in list_logged_warnings(caplog)] == expected


def run_and_delete(data, paths_to_delete, *, strict=False):
    """Return the last screening of an action that deletes a file in each run, and loads `data`."""
    remaining_paths = list(paths_to_delete)

    def delete_and_load(screening):
        if remaining_paths:
            remaining_paths.pop(0).unlink()
        for index, source in enumerate(screening.data.images):
            LOADER.load(source, index)
        return screening

    return screen_and_run(data, LOADER, 1, NO_CACHE, delete_and_load, strict=strict)


def test_indices_and_errors_refer_to_input_after_restarts(paths):
    paths[0].write_bytes(b"junk")
    with pytest.warns(UserWarning, match="cannot read") as records:
        screening = run_and_delete(create_data(paths, "ababab"), [paths[4], paths[2]])
    assert len(records) == 3
    assert screening.indices.tolist() == [1, 3, 5]
    assert screening.data.images == [paths[1], paths[3], paths[5]]
    assert_array_equal(screening.data.metadata["shape"], [IMAGES[i].shape for i in (1, 3, 5)])
    assert screening.errors.keys() == {0, 2, 4}
    for index, error in screening.errors.items():
        assert paths[index].name in str(error)


def test_restart_updates_conflicts_without_logging_them_again(paths, caplog):
    data = create_data([b"junk", paths[0], IMAGES[1], IMAGES[1]], "aaab")
    with pytest.warns(UserWarning, match="cannot read"):
        assert run_and_delete(data, [paths[0]]).conflicts == [[0, 1]]
    assert list_logged_warnings(caplog) == [
        "duplicate images have different labels: image 2 as 'a', image 3 as 'b'"
    ]


def test_strict_run_does_not_restart(paths):
    with pytest.raises(ImageError, match=paths[2].name):
        run_and_delete(create_data(paths, "ababab"), [paths[2]], strict=True)


def test_error_that_screening_does_not_reproduce_is_raised():
    def raise_image_error(screening):
        raise ImageError("transient")

    with pytest.raises(ImageError, match="transient"):
        screen_and_run(
            create_data(IMAGES, LABELS), LOADER, 1, NO_CACHE, raise_image_error, strict=False
        )
