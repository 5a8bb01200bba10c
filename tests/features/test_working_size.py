from dataclasses import replace

import numpy as np
import pytest

from pyramatch.config.presets import METHODS
from pyramatch.config.resolve import build_config
from pyramatch.descriptors.image_view import ViewTransform
from pyramatch.features.loader import ImageLoader
from pyramatch.features.views import create_views
from pyramatch.features.working_size import has_patch


def create_view(shape, config):
    """Return the view of a blank image of `shape`, even if it is too narrow for any patch."""
    loader = ImageLoader.from_config(config)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pyramatch.features.loader.check_patch_fits", lambda *args, **kwargs: None)
        image = loader.load(np.zeros(shape, np.uint8), 0)
    return create_views([(image, ViewTransform())], config, None)[0]


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((8, 8), (128, 128)),
        ((40, 50), (160, 200)),
        ((200, 200), (256, 256)),
        ((100, 200), (150, 300)),
    ],
)
def test_small_image_is_upscaled_within_limits(shape, expected):
    config = build_config(METHODS["auto"].settings).extractor
    assert create_view(shape, config).get_grayscale(1).shape == expected


def test_has_patch_agrees_with_descriptor_grids():
    rng = np.random.default_rng(0)
    for _ in range(60):
        settings = replace(
            METHODS["auto"].settings,
            max_side=60,
            min_side=int(rng.choice([0, 30])),
            bin_size=int(rng.integers(1, 6)),
            detail_side=100,
        )
        config = build_config(settings).extractor
        shape = (int(rng.integers(1, 30)), int(rng.integers(1, 200)))
        view = create_view(shape, config)
        for name, channel in config.channels.items():
            expected = any(len(grid) for grid in channel.descriptor.iterate_grids(view, 0))
            assert has_patch(shape, config.image, channel.descriptor) == expected, (name, shape)


@pytest.mark.parametrize("resolution", [0, 1])
def test_count_patches_is_upper_bound_for_largest_image(resolution):
    config = build_config(METHODS["auto"].settings).extractor
    view = create_view((1500, 1500), config)
    for name, channel in config.channels.items():
        patch_count = sum(map(len, channel.descriptor.iterate_grids(view, resolution)))
        assert patch_count <= channel.descriptor.count_patches(300, resolution), name
