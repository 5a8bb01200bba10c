"""The plot of a dictionary, as a grid of the patches that are nearest to its codewords."""

import io
import math

from PIL import Image, ImageDraw

from pyramatch.inspection.codeword_patches import (
    PATCHES_PER_CODEWORD,
    THUMBNAIL_SIDE,
    CodewordPatches,
)

# All lengths are in pixels.
_MARGIN = 8
_CAPTION_HEIGHT = 13
_TITLE_HEIGHT = 30
_MIN_WIDTH = 560
_PATCH_STRIDE = THUMBNAIL_SIDE + 1
_PATCHES_PER_ROW = math.isqrt(PATCHES_PER_CODEWORD)
_TILE_WIDTH = _PATCHES_PER_ROW * _PATCH_STRIDE + _MARGIN
_TILE_HEIGHT = _TILE_WIDTH + _CAPTION_HEIGHT


def plot_dictionary(codewords: CodewordPatches) -> bytes:
    """Return a PNG file with a numbered square tile of patches for each of `codewords`."""
    tile_count = len(codewords.codeword_indices)
    column_count = math.ceil(math.sqrt(tile_count * 1.5))
    row_count = math.ceil(tile_count / column_count)
    width = max(_MIN_WIDTH, _MARGIN + column_count * _TILE_WIDTH)
    image = Image.new("RGB", (width, _TITLE_HEIGHT + row_count * _TILE_HEIGHT), "white")
    draw = ImageDraw.Draw(image)
    title = f"The patches nearest to each codeword of {codewords.channel}, most frequent first"
    draw.text((_MARGIN, _MARGIN), title, "black", font_size=14)
    for tile_index, patches in enumerate(codewords.patches):
        tile_row, tile_column = divmod(tile_index, column_count)
        left = _MARGIN + tile_column * _TILE_WIDTH
        top = _TITLE_HEIGHT + tile_row * _TILE_HEIGHT
        draw.text((left, top), str(codewords.codeword_indices[tile_index]), "dimgray")
        for patch_index, patch in enumerate(patches):
            row, column = divmod(patch_index, _PATCHES_PER_ROW)
            corner = (left + column * _PATCH_STRIDE, top + _CAPTION_HEIGHT + row * _PATCH_STRIDE)
            image.paste(Image.fromarray(patch), corner)
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return buffer.getvalue()
