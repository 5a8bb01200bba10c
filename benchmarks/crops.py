"""A data set of any size, from random crops and flips of smaller ones."""

import csv
import itertools
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from pyramatch._runtime.parallel import map_in_threads
from pyramatch.datasets.dataset import load_dataset

_TESTED_PER_CLASS = 10
_SIDE = 300


def write_crops(sources: list[Path], folder: Path, sizes: list[int], seed: int) -> None:
    """Write `test.csv`, and for each size n a `{n}.csv` of crops of the other images.

    The classes take turns, and a crop's group is the image that it was cut from.
    """
    rng, classes = np.random.default_rng(seed), {}
    for source in sources:
        data = load_dataset(source)
        for path, label in zip(data.paths, data.labels, strict=True):
            classes.setdefault(f"{source.name} {label}", []).append(path.absolute())
    shuffled = [[(p, name) for p in rng.permutation(paths)] for name, paths in classes.items()]
    turns = itertools.zip_longest(*(each[_TESTED_PER_CLASS:] for each in shuffled))
    originals = [each for turn in turns for each in turn if each]

    def crop(number: int) -> tuple[str, str, int]:
        group, name = number % len(originals), f"{number // 1000}/{number}.jpg"
        path, label = originals[group]
        if not (folder / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            random_crop(path, np.random.default_rng([seed, number])).save(folder / name, quality=90)
        return name, label, group

    rows = list(map_in_threads(crop, range(max(sizes)), -1))
    tables = {f"{size}.csv": [("path", "label", "group"), *rows[:size]] for size in sizes}
    tested = (row for each in shuffled for row in each[:_TESTED_PER_CLASS])
    for name, table in (tables | {"test.csv": [("path", "label"), *tested]}).items():
        with (folder / name).open("w", newline="") as file:
            csv.writer(file).writerows(table)


def random_crop(path: Path, rng: np.random.Generator) -> Image.Image:
    """Three quarters or more of each side, perhaps flipped, in at most 300 pixels."""
    with Image.open(path) as image:
        size = np.array(image.size)
        kept = size * rng.uniform(0.75, 1, 2)
        corner = (size - kept) * rng.random(2)
        crop = image.convert("RGB").crop((*corner, *(corner + kept)))
    crop.thumbnail((_SIDE, _SIDE))
    return ImageOps.mirror(crop) if rng.random() < 0.5 else crop
