"""Cut a small labeled data set from photographs that scikit-image bundles.

    python examples/cut_tiles.py DIRECTORY

Each photograph is a class. Its top and bottom quarters give the training tiles and its middle gives
the test tiles, so the two splits share no pixel. All are public domain or CC0; the docstrings in
`skimage.data` credit their authors.

One test tile is mislabeled, to demonstrate the report's error analysis. mixed.png has two textures,
to demonstrate `explain`.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data

PHOTOGRAPH_LOADERS = {
    "brick": data.brick,
    "galaxies": data.hubble_deep_field,
    "grass": data.grass,
    "gravel": data.gravel,
    "retina": lambda: data.retina()[300:-300, 300:-300],
    "tissue": data.immunohistochemistry,
}
TILE_SIDE = 96
TILES_PER_CLASS = {"train": 30, "test": 15}


def cut_tiles(output_directory: Path) -> None:
    """Write tiles/{train,test}/CLASS/*.png and mixed.png to `output_directory`."""
    tile_directory = output_directory / "tiles"
    rng = np.random.default_rng(0)
    for label, load_photograph in PHOTOGRAPH_LOADERS.items():
        top, *middle, bottom = np.array_split(load_photograph(), 4)
        for split, regions in {"train": [top, bottom], "test": middle}.items():
            (tile_directory / split / label).mkdir(parents=True, exist_ok=True)
            for index in range(TILES_PER_CLASS[split]):
                region = regions[index % 2]
                y, x = (rng.integers(length - TILE_SIDE + 1) for length in region.shape[:2])
                tile = Image.fromarray(region[y : y + TILE_SIDE, x : x + TILE_SIDE])
                tile.save(tile_directory / split / label / f"{index:02}.png")
    (tile_directory / "test/grass/14.png").rename(tile_directory / "test/gravel/misfiled.png")
    with (
        Image.open(tile_directory / "test/brick/00.png") as brick,
        Image.open(tile_directory / "test/grass/00.png") as grass,
    ):
        brick.paste(
            grass.crop((0, 0, TILE_SIDE // 2, TILE_SIDE // 2)), (TILE_SIDE // 2, TILE_SIDE // 2)
        )
        brick.save(output_directory / "mixed.png")


if __name__ == "__main__":
    cut_tiles(Path(sys.argv[1]))
