"""The descriptors that the setting `channels` can name.

The imports are lazy, so that listing the settings, as `--help` does, loads no NumPy or Numba.
"""

import math
from dataclasses import dataclass
from typing import override

from pyramatch.descriptors.spec import DescriptorSpec, MultiScaleSpec, make_scale_factors
lazy from pyramatch._runtime.arrays import Array
lazy from pyramatch.descriptors import color, full_resolution, intensity, raw_patches, sift
lazy from pyramatch.descriptors.backbone.base import TokenGrid
lazy from pyramatch.descriptors.base import DescriptorGrid
lazy from pyramatch.descriptors.image_view import ImageView
lazy from pyramatch.images.filters import sharpen_image


@dataclass(frozen=True)
class SiftSpec(MultiScaleSpec):
    """Dense SIFT."""

    bin_size: int
    sharpen: float
    root_sift: str

    is_primary = True

    @property
    @override
    def dimension(self) -> int:
        return sift.DIMENSION

    @property
    def effective_bin_size(self) -> int:
        """The side of a bin in pixels."""
        return self.bin_size

    @property
    @override
    def patch_side(self) -> int:
        return 3 * self.effective_bin_size + 1

    @property
    @override
    def mirror_permutation(self) -> Array:
        return sift.MIRROR_PERMUTATION

    @override
    def create_grid(self, view: ImageView, factor: float, step: int) -> DescriptorGrid:
        grid_type = sift.RootSiftGrid if self.root_sift == "on" else sift.SiftGrid
        image = sharpen_image(view.get_grayscale(factor), self.sharpen)
        return grid_type(image, step, self.effective_bin_size)


class CoarseSiftSpec(SiftSpec):
    """Dense SIFT with larger bins on smaller images, which describes shape more than texture."""

    is_primary = False

    @property
    @override
    def effective_bin_size(self) -> int:
        return self.bin_size * 3 // 2

    @property
    @override
    def scale_factors(self) -> tuple[float, ...]:
        return make_scale_factors(range(1, self.scales + 2))


class _SmallPatchSpec(DescriptorSpec):
    # Short descriptors need few codewords. With x and y, the components fill SIMD registers.
    max_dictionary_size = 128
    max_components = 22
    has_unit_length = False

    @property
    @override
    def dimension(self) -> int:
        return raw_patches.DIMENSION

    @property
    @override
    def patch_side(self) -> int:
        return raw_patches.SIDE

    @property
    @override
    def mirror_permutation(self) -> Array:
        return raw_patches.MIRROR_PERMUTATION


class RawPatchSpec(MultiScaleSpec, _SmallPatchSpec):
    """Small grayscale patches, at every second scale."""

    @property
    @override
    def scale_factors(self) -> tuple[float, ...]:
        return make_scale_factors(range(0, self.scales + 2, 2))

    @override
    def create_grid(self, view: ImageView, factor: float, step: int) -> DescriptorGrid:
        return raw_patches.RawPatchGrid(view.get_grayscale(factor), step)

    @override
    def get_position_weight(self, position: float) -> float:
        # Such small patches carry little information about the layout.
        return position / 2


@dataclass(frozen=True)
class ColorSpec(MultiScaleSpec):
    """Local statistics of the opponent colors, at every second scale."""

    bin_size: int

    needs_color = True
    max_dictionary_size = 128
    max_components = 30
    min_image_fraction = 0.05

    @property
    @override
    def dimension(self) -> int:
        return color.DIMENSION

    @property
    @override
    def patch_side(self) -> int:
        return color.BINS_PER_SIDE * self.bin_size

    @property
    @override
    def scale_factors(self) -> tuple[float, ...]:
        return make_scale_factors(range(0, self.scales, 2))

    @property
    @override
    def mirror_permutation(self) -> Array:
        return color.MIRROR_PERMUTATION

    @override
    def create_grid(self, view: ImageView, factor: float, step: int) -> DescriptorGrid:
        return color.ColorGrid(view.get_rgb(factor), step, self.bin_size)

    @override
    def applies_to(self, view: ImageView) -> bool:
        return color.has_color(view.pixels)


class IntensitySpec(DescriptorSpec):
    """Local brightness and contrast, in blocks of 4×4 pixels at half the working size."""

    max_dictionary_size = 16
    has_layout = False
    has_unit_length = False
    is_auxiliary = True
    is_optional = True
    scale_factors = (0.5,)

    @property
    @override
    def dimension(self) -> int:
        return intensity.DIMENSION

    @property
    @override
    def patch_side(self) -> int:
        return intensity.SIDE

    @override
    def create_grid(self, view: ImageView, factor: float, step: int) -> DescriptorGrid:
        return intensity.IntensityGrid(view.get_grayscale(factor))

    @override
    def get_step(self, scale_factor: float) -> int:
        return self.patch_side


class FullResolutionSpec(_SmallPatchSpec):
    """Small patches from the octaves that downscaling to `max_side` removes."""

    needs_full_resolution = True
    has_layout = False
    is_optional = True
    min_image_fraction = 0.15

    @property
    @override
    def scale_factors(self) -> tuple[float, ...]:
        return make_scale_factors(range(0, 2 * full_resolution.OCTAVE_COUNT, 2))

    @override
    def create_grid(self, view: ImageView, factor: float, step: int) -> DescriptorGrid:
        octave = min(round(-math.log2(factor)), full_resolution.OCTAVE_COUNT - 1)
        return full_resolution.DetailGrid(view.detail_mosaics[octave], octave)

    @override
    def get_position_weight(self, position: float) -> float:
        # The y coordinate of these patches is their octave.
        return 0.5

    @override
    def applies_to(self, view: ImageView) -> bool:
        return view.is_detail_lost

    @override
    def count_patches(self, max_side: int, resolution: int) -> int:
        return full_resolution.PATCHES_PER_OCTAVE * full_resolution.OCTAVE_COUNT


@dataclass(frozen=True)
class PatchTokenSpec(DescriptorSpec):
    """The patch tokens of a pretrained backbone."""

    backbone_side: int
    #: It is 0 until the backbone is loaded.
    token_width: int = 0

    needs_color = True
    needs_backbone = True

    @property
    @override
    def dimension(self) -> int:
        return self.token_width

    @override
    def create_grid(self, view: ImageView, factor: float, step: int) -> DescriptorGrid:
        return TokenGrid(view.tokens.patch_tokens)

    @override
    def count_patches(self, max_side: int, resolution: int) -> int:
        # The patches of the supported backbones are at least 14 pixels apart.
        return (self.backbone_side // 14) ** 2


class GlobalTokenSpec(PatchTokenSpec):
    """The global token of a pretrained backbone."""

    max_components = 0
    has_layout = False
    is_local = False

    @override
    def create_grid(self, view: ImageView, factor: float, step: int) -> DescriptorGrid:
        return TokenGrid(view.tokens.global_token)


#: By channel name. The order is that of the features, so new entries go last.
DESCRIPTORS: dict[str, type[DescriptorSpec]] = {
    "sift": SiftSpec,
    "coarse": CoarseSiftSpec,
    "pixels": RawPatchSpec,
    "color": ColorSpec,
    "tone": IntensitySpec,
    "detail": FullResolutionSpec,
    "global": GlobalTokenSpec,
    "patches": PatchTokenSpec,
}
