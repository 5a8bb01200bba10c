"""Data sets with extreme image counts, image sizes and class counts, made from any photographs."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from benchmarks.crops import make_random_crop
from pyramatch._runtime.parallel import map_in_threads
from pyramatch.config.presets import METHODS
from pyramatch.datasets.listing import find_images

_PHOTOS_PER_CLASS = 10
_TILE_SIZE = (500, 375)
_TILES_PER_SIDE = 8


def _make_crop(photos: list[Path], rng: np.random.Generator) -> Image.Image:
    return make_random_crop(photos[rng.choice(len(photos))], rng)


def _make_thumbnail(photos: list[Path], rng: np.random.Generator) -> Image.Image:
    return _make_crop(photos, rng).resize((32, 32))


def _make_mosaic(photos: list[Path], rng: np.random.Generator) -> Image.Image:
    """Return a 12-megapixel mosaic of `photos`. An upscaled photograph would lack fine detail."""
    mosaic = Image.new("RGB", (_TILES_PER_SIDE * _TILE_SIZE[0], _TILES_PER_SIDE * _TILE_SIZE[1]))
    for tile_index in np.ndindex(_TILES_PER_SIDE, _TILES_PER_SIDE):
        with Image.open(photos[rng.choice(len(photos))]) as photo:
            top_left = tuple(np.multiply(tile_index, _TILE_SIZE))
            mosaic.paste(ImageOps.fit(photo, _TILE_SIZE), top_left)
    return mosaic


class Workload(NamedTuple):
    """A generated data set, and the methods that are timed on it by default."""

    title: str
    #: Returns an image, given the photographs of its class.
    make_image: Callable[[list[Path], np.random.Generator], Image.Image]
    class_count: int
    train_per_class: int
    test_per_class: int
    methods: tuple[str, ...] = tuple(METHODS)

    @property
    def is_small(self) -> bool:
        """Whether cross-validation is fast enough to be timed."""
        return self.class_count * self.train_per_class < 100

    def write_images(self, photo_directory: Path, output_directory: Path, seed: int) -> None:
        """Fill train/ and test/ in `output_directory`, from ten photographs for each class."""
        photos = list(find_images(photo_directory))
        photos = [photos[index] for index in np.random.default_rng(seed).permutation(len(photos))]
        if len(photos) < (required_count := self.class_count * _PHOTOS_PER_CLASS):
            raise SystemExit(
                f"{photo_directory} has {len(photos)} images; expected at least {required_count}"
            )

        def write_image(indices: tuple[int, ...]) -> None:
            class_index, image_index = indices
            split = "train" if image_index < self.train_per_class else "test"
            path = output_directory / split / f"{class_index:03}" / f"{image_index:02}.jpg"
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                class_photos = photos[class_index * _PHOTOS_PER_CLASS :][:_PHOTOS_PER_CLASS]
                rng = np.random.default_rng([seed, class_index, image_index])
                self.make_image(class_photos, rng).save(path, quality=90)

        index_pairs = list(np.ndindex(self.class_count, self.train_per_class + self.test_per_class))
        list(map_in_threads(write_image, index_pairs, -1))


WORKLOADS = {
    "few": Workload(
        "20 images of 300 pixels in 2 classes, and 20 more",
        _make_crop,
        class_count=2,
        train_per_class=10,
        test_per_class=10,
    ),
    "photos": Workload(
        "20 images of 12 megapixels in 2 classes, and 20 more",
        _make_mosaic,
        class_count=2,
        train_per_class=10,
        test_per_class=10,
        methods=("auto", "fisher", "deep", "hsmk", "llc"),
    ),
    "thumbnails": Workload(
        "3,060 images of 32 pixels in 102 classes, and 204 more",
        _make_thumbnail,
        class_count=102,
        train_per_class=30,
        test_per_class=2,
    ),
    "many": Workload(
        "3,060 images of 300 pixels in 102 classes, and 204 more",
        _make_crop,
        class_count=102,
        train_per_class=30,
        test_per_class=2,
        methods=("auto", "hsmk", "llc", "reference"),
    ),
}
