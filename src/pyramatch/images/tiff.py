"""TIFF decoding at any bit depth. Pillow would reduce 16-bit color to 8 bits."""

import math
from typing import BinaryIO

import numpy as np
import tifffile
from PIL import TiffImagePlugin
from tifffile import EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG

from pyramatch._runtime.arrays import Array
from pyramatch.images.alpha import check_fourth_band, unpremultiply_alpha
from pyramatch.images.color import convert_cmyk_to_rgb
from pyramatch.images.nodata import fill_missing, find_nodata
from pyramatch.images.orientation import apply_orientation
from pyramatch.images.pillow import get_pillow_pixels
from pyramatch.images.raster import PILLOW_MAX_MEGAPIXELS, Raster, check_pixel_count

#: The number of color samples of each photometric interpretation that tifffile decodes here.
_COLOR_SAMPLE_COUNTS: dict[int, int] = {
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
_ALPHA_SAMPLES = ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))
# Enough for the channels, masks and overviews of one image. Grouping pages into series takes
# time quadratic in their number.
_MAX_PAGE_COUNT = 128


def decode_tiff(file: BinaryIO) -> Raster:
    """Decode the single image of a TIFF `file`. Thumbnails, overviews and masks do not count."""
    # An OME description could refer the reader to other files.
    with tifffile.TiffFile(file, name="image.tif", _multifile=False) as tiff:
        _check_page_count(len(tiff.pages), _MAX_PAGE_COUNT)
        levels = _list_levels(tiff)
        series = _select_image(levels)
        page = series.keyframe
        mask_page = _find_mask_page(levels, page)
        for decoded_page in (page, mask_page or page):
            check_pixel_count(decoded_page.imagewidth, decoded_page.imagelength)
            check_pixel_count(decoded_page.tilewidth, decoded_page.tilelength)
        orientation = page.tags.valueof("Orientation")
        is_plain_cmyk = page.photometric == PHOTOMETRIC.SEPARATED and _is_plain_uint8(page)
        if is_plain_cmyk or page.photometric not in _COLOR_SAMPLE_COUNTS:
            # Pillow applies the orientation itself.
            pixels = _decode_with_pillow(file, page).copy()
        else:
            pixels = apply_orientation(_decode_series(series), orientation)
        colors = pixels[..., :-1] if pixels.shape[2] in (2, 4) else pixels
        if mask_page is not None:
            is_masked = mask_page.asarray(maxworkers=1)[..., None] == 0
            fill_missing(colors, apply_orientation(is_masked, orientation))
        is_packed = pixels.dtype.char == "H" and page.bitspersample < 16
        return Raster.from_array(pixels, None, 2**page.bitspersample - 1 if is_packed else None)


def _check_page_count(page_count: int, max_page_count: int) -> None:
    if page_count == 0:
        raise ValueError("the file is truncated or contains no image")
    if page_count > max_page_count:
        raise ValueError(f"it is a stack of {page_count} pages; save each page as a separate file")


def _list_levels(tiff: tifffile.TiffFile) -> list[tifffile.TiffPageSeries]:
    try:
        return [level for series in tiff.series for level in series.levels]
    except Exception:  # A malformed image description raises errors of many types.
        return [level for series in tiff.series(kind="generic") for level in series.levels]


def _is_mask(page: tifffile.TiffPage) -> bool:
    return page.is_mask or page.photometric == PHOTOMETRIC.MASK


def _select_image(levels: list[tifffile.TiffPageSeries]) -> tifffile.TiffPageSeries:
    """Return the one full-size image among `levels`, or raise `ValueError` for a stack."""
    images = [level for level in levels if not _is_mask(level.keyframe)]
    full_size_images = [image for image in images if not image.keyframe.is_reduced] or images[:1]
    page_count = sum(
        math.prod(
            size for axis, size in zip(image.axes, image.shape, strict=True) if axis not in "YXSC"
        )
        for image in full_size_images
    )
    _check_page_count(page_count, 1)
    return full_size_images[0]


def _find_mask_page(
    levels: list[tifffile.TiffPageSeries], image_page: tifffile.TiffPage
) -> tifffile.TiffPage | None:
    shape = (image_page.imagelength, image_page.imagewidth)
    pages = (level.keyframe for level in levels)
    return next((page for page in pages if _is_mask(page) and page.shape == shape), None)


def _is_plain_uint8(page: tifffile.TiffPage) -> bool:
    return page.bitspersample == 8 and not page.extrasamples


def _decode_with_pillow(file: BinaryIO, page: tifffile.TiffPage) -> Array:
    """Return the upright H×W×C pixels of a `page` in CMYK, YCbCr or Lab."""
    if not _is_plain_uint8(page):
        raise ValueError(
            f"{getattr(page.photometric, 'name', page.photometric)} TIFF is supported with 8 bits "
            f"and no extra channels, but it has {page.bitspersample} bits and "
            f"{page.samplesperpixel} channels; save it as RGB"
        )
    check_pixel_count(page.imagewidth, page.imagelength, PILLOW_MAX_MEGAPIXELS)
    file.seek(0)
    image = TiffImagePlugin.TiffImageFile(file)
    image.seek(page.index)
    return np.atleast_3d(get_pillow_pixels(image))


def _decode_series(series: tifffile.TiffPageSeries) -> Array:
    """Return the H×W×C gray or RGB pixels of `series`, followed by its alpha if it has one."""
    page = series.keyframe
    channel_count = series.size // (page.imagewidth * page.imagelength)
    color_count = _COLOR_SAMPLE_COUNTS[page.photometric]
    has_alpha = page.extrasamples in _ALPHA_SAMPLES
    max_channel_count = max(3, color_count) + (has_alpha or color_count == 3)
    if channel_count > max_channel_count or 1 < page.samplesperpixel < channel_count:
        raise ValueError(f"it has {channel_count} channels; save up to three of them")

    stored = series.asarray(maxworkers=1)
    if page.samplesperpixel > 1 and page.planarconfig == PLANARCONFIG.CONTIG:
        pixels = stored.reshape(page.imagelength, page.imagewidth, channel_count)
    else:
        pixels = stored.reshape(channel_count, page.imagelength, page.imagewidth).transpose(1, 2, 0)
    if channel_count == 4 and color_count == 3 and not has_alpha:
        # A constant is padding, and OpenCV writes alpha without declaring it.
        has_alpha = bool((pixels[..., 3] != pixels[0, 0, 3]).any())
        pixels = pixels if has_alpha else pixels[..., :3]
        if has_alpha and page.extrasamples:
            raise ValueError("it has 4 channels; save up to three of them")
    # ImageJ tags a display lookup table as a palette, also on multichannel images.
    if page.photometric == PHOTOMETRIC.PALETTE and channel_count == 1 + has_alpha:
        colormap = page.colormap
        if colormap is not None and colormap.shape[-1] >= 2**page.bitspersample:
            return _apply_palette(pixels, colormap, page.bitspersample)
    return _convert_samples(pixels, page, has_alpha)


def _apply_palette(pixels: Array, colormap: Array, bit_depth: int) -> Array:
    if bit_depth <= 8:
        # Some writers store 8-bit entries in the 16-bit colormap.
        colormap = (colormap >> 8 if colormap.max() > 255 else colormap).astype(np.uint8)
    colors = colormap.T.take(pixels[..., 0], axis=0)
    return np.dstack([colors, pixels[..., 1:].astype(colors.dtype)])


def _convert_samples(pixels: Array, page: tifffile.TiffPage, has_alpha: bool) -> Array:
    """Return the stored H×W×C `pixels` of `page` as gray or RGB, followed by any alpha."""
    max_value = 2**page.bitspersample - 1 if pixels.dtype.kind in "bu" else 1
    if page.bitspersample < 8:
        pixels = pixels * np.uint8(255 // max_value)
        max_value = 255
    colors = pixels[..., :-1] if has_alpha else pixels
    # The range of 8-bit pixels is fixed, so a no-data value cannot distort it.
    if pixels.dtype.char != "B" and (nodata_value := _parse_nodata_value(page)) is not None:
        fill_missing(colors, find_nodata(colors, nodata_value))
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        colors[:] = max_value - colors
    if page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,):
        unpremultiply_alpha(pixels, max_value)
    elif has_alpha and pixels.shape[2] == 4:
        check_fourth_band(pixels, is_tag_reliable=_is_alpha_tag_reliable(page))
    if page.photometric == PHOTOMETRIC.SEPARATED:
        if colors.shape[2] != 4:
            raise ValueError(f"it has {colors.shape[2]} ink channels, and CMYK has 4")
        return convert_cmyk_to_rgb(pixels, max_value)
    # Two channels become red and green.
    return np.insert(pixels, 2, 0, axis=2) if colors.shape[2] == 2 else pixels


def _parse_nodata_value(page: tifffile.TiffPage) -> float | None:
    try:
        return float(str(page.tags.valueof("GDAL_NODATA")).replace(",", "."))
    except ValueError:
        return None


def _is_alpha_tag_reliable(page: tifffile.TiffPage) -> bool:
    """Return whether `page` comes from a graphics program, as opposed to GDAL or tifffile."""
    is_scientific = page.is_geotiff or page.is_gdal or page.software.startswith("tifffile")
    is_interleaved = page.planarconfig == PLANARCONFIG.CONTIG
    return is_interleaved and bool(page.extrasamples) and not is_scientific
