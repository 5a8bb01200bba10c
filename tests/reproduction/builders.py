"""Small synthetic versions of the benchmarks, and a function that measures a table on them."""

import numpy as np
import pytest
from PIL import Image

from pyramatch.features.cache import NO_CACHE
from pyramatch.reproduction.runner import Reproduction
from pyramatch.reproduction.trials import TaskTrials
from tests.synthetic_images import FAST_SETTINGS, write_voc

FAST_OVERRIDES = FAST_SETTINGS | {"dictionary_iterations": 2, "step": 6}
#: The synthetic benchmarks have fewer images than the real ones, in total and in each class.
IGNORE_SIZE_WARNINGS = pytest.mark.filterwarnings(
    "ignore:.* images, and .* has", "ignore:.* fewer than"
)
#: A path pattern with the class and the image index, the classes, and the images per class.
_LAYOUTS = (
    (
        "caltech-101/101_ObjectCategories/{0}/image_{1:04}.jpg",
        ["BACKGROUND_Google", "ant", "crab"],
        40,
    ),
    ("caltech256/256_ObjectCategories/{0}/{1:04}.jpg", ["001.ak47", "257.clutter"], 60),
    ("scene15/{0}/image_{1:04}.jpg", ["bedroom", "store"], 110),
    (
        "mit8/spatial_envelope_256x256_static_8outdoorcategories/{0}_n{1}.jpg",
        ["coast", "street"],
        110,
    ),
)


def write_benchmarks(root):
    """Write each benchmark into `root` in the layout of its archive, and return `root`."""
    for pattern, classes, count in _LAYOUTS:
        paths = [[root / pattern.format(name, index) for index in range(count)] for name in classes]
        # Each data set gets its own angles, so that no image duplicates one of another set.
        _write_noisy_stripes(paths, first_angle=len(pattern))
    flowers = [root / f"flowers17/jpg/image_{number:04}.jpg" for number in range(1, 161)]
    _write_noisy_stripes([flowers[:80], flowers[80:]], first_angle=0)
    write_voc(root / "voc2007/VOCdevkit/VOC2007", trainval=40, test=20)
    return root


def run_table(table, data_directory, *, methods=(), overrides=(), cache=NO_CACHE, **trial_options):
    """Return the `Reproduction` of one repeat of `table`, and its measured rows."""
    overrides = FAST_OVERRIDES | dict(overrides)
    table = table.apply_options(methods, overrides)
    trials = TaskTrials(table, data_directory, seed=0, n_jobs=1, **trial_options)
    reproduction = Reproduction(table, trials, overrides, repeat_count=1, n_jobs=1, cache=cache)
    return reproduction, list(reproduction.measure_rows())


def _write_noisy_stripes(paths_by_class, first_angle):
    """Write stripes at one angle per class, so noisy that the accuracy varies between splits."""
    rng = np.random.default_rng(0)
    y, x = np.mgrid[:40, :40]
    for class_angle, paths in enumerate(paths_by_class, first_angle):
        for path in paths:
            angle = class_angle + rng.normal(0, 0.3)
            wave = np.sin((y * np.cos(angle) + x * np.sin(angle)) * 0.6 + rng.uniform(0, 6))
            pixels = 128 + 25 * wave + rng.normal(0, 30, wave.shape)
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path)
