import numpy as np
import pytest

from pyramatch import DataError, ImageEncoder, SettingError
from pyramatch.inspection.codeword_patches import (
    PATCHES_PER_CODEWORD,
    THUMBNAIL_SIDE,
    find_codeword_patches,
)
from tests.synthetic_images import FAST_SETTINGS, make_labeled_stripes

ALL_IMAGES, _ = make_labeled_stripes(12)
#: Twelve images with horizontal stripes, and three with vertical ones.
IMAGES = ALL_IMAGES[:12] + ALL_IMAGES[-3:]


def fit_extractor(**overrides):
    return ImageEncoder("bof", **FAST_SETTINGS | overrides).fit(IMAGES)._pipeline.extractor


@pytest.fixture(scope="module")
def extractor():
    return fit_extractor(dictionary_size=2, dictionary_resolutions=1)


def test_codewords_are_sorted_by_frequency_and_show_their_nearest_patches(extractor):
    result = find_codeword_patches(extractor, None, IMAGES, 5, 1)
    assert result.channel == "sift"
    assert result.patches.shape == (2, PATCHES_PER_CODEWORD, THUMBNAIL_SIDE, THUMBNAIL_SIDE, 3)
    nearest_patches = result.patches[:, :3, ..., 0]
    row_variances = nearest_patches.var(axis=3).mean(axis=2)
    column_variances = nearest_patches.var(axis=2).mean(axis=2)
    is_horizontal = row_variances < column_variances
    assert is_horizontal.tolist() == [[True] * 3, [False] * 3]


def test_unusable_image_is_skipped_with_a_warning(extractor):
    with pytest.warns(UserWarning, match="the file is empty"):
        result = find_codeword_patches(extractor, "sift", [b"", *IMAGES[:2]], 1, 1)
    assert result.patches.shape[:2] == (1, 2)


@pytest.mark.filterwarnings("ignore:.*too narrow for one patch")
def test_images_without_a_patch_are_rejected(extractor):
    with pytest.raises(DataError, match="large enough for a patch"):
        find_codeword_patches(extractor, None, [np.ones((5, 5))], 1, 1)


def test_channel_without_a_dictionary_is_rejected(extractor):
    with pytest.raises(SettingError, match="unknown channel 'color'; the channels are sift"):
        find_codeword_patches(extractor, "color", IMAGES, 1, 1)
    moments = fit_extractor(coder="moments", kernel="linear", normalization="cell")
    with pytest.raises(SettingError, match="this model has no dictionary"):
        find_codeword_patches(moments, None, IMAGES, 1, 1)


@pytest.mark.parametrize("method", ["bof", "scspm", "fisher"])
def test_patches_of_one_codeword_have_similar_orientation(method):
    images, _ = make_labeled_stripes(9)
    extractor = ImageEncoder(method, **FAST_SETTINGS).fit(images)._pipeline.extractor
    patches = find_codeword_patches(extractor, None, images, 6, 1).patches.astype(float)
    assert patches.shape == (6, 9, 20, 20, 3)
    vertical_gradients = np.abs(np.diff(patches, axis=2)).mean(axis=(2, 3, 4))
    horizontal_gradients = np.abs(np.diff(patches, axis=3)).mean(axis=(2, 3, 4))
    orientations = vertical_gradients / (vertical_gradients + horizontal_gradients)
    assert orientations.std(axis=1).mean() < orientations.std() / 2
