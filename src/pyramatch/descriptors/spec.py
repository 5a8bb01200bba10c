"""The interface between a kind of descriptor and the pipeline."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

lazy from pyramatch._runtime.arrays import Array
lazy from pyramatch.descriptors.base import DescriptorGrid
lazy from pyramatch.descriptors.image_view import ImageView


@dataclass(frozen=True)
class DescriptorSpec(ABC):
    """A kind of descriptor: its configuration, its input, and how later stages treat it.

    A field that has the name of a setting receives that setting's value. The cache keys and the
    warning about unused settings follow from those fields.
    """

    #: The inputs that it needs besides the grayscale image at the working size.
    needs_color: ClassVar[bool] = False
    needs_full_resolution: ClassVar[bool] = False
    needs_backbone: ClassVar[bool] = False

    #: Upper limits on the settings `dictionary_size` and `components` for this channel.
    max_dictionary_size: ClassVar[int] = 2**31
    max_components: ClassVar[int] = 2**31
    #: Whether it is pooled in a spatial pyramid. If not, it has one cell.
    has_layout: ClassVar[bool] = True
    #: Whether an image has many descriptors. A single descriptor is used without coding.
    is_local: ClassVar[bool] = True
    #: Whether PCA scales each point to unit length, which discards the contrast.
    has_unit_length: ClassVar[bool] = True

    #: Whether a model with this channel rejects an image that is too small for its patches.
    is_primary: ClassVar[bool] = False
    #: Whether it is too weak to be the only channel left when training omits the others.
    is_auxiliary: ClassVar[bool] = False
    #: Whether its kernel weight has a zero-mean prior, because few tasks depend on it.
    is_optional: ClassVar[bool] = False
    #: Training omits the channel if it `applies_to` a smaller fraction of the images.
    min_image_fraction: ClassVar[float] = 0

    @property
    @abstractmethod
    def dimension(self) -> int:
        """The length of a descriptor."""

    @property
    def patch_side(self) -> int:
        """The side of a patch, in pixels of the scaled image."""
        return 1

    @property
    def scale_factors(self) -> tuple[float, ...]:
        """The decreasing scales whose patches are pooled together, relative to the resolution."""
        return (1,)

    @property
    def mirror_permutation(self) -> Array | None:
        """The (dimension,) indices that turn a descriptor into that of the mirrored patch."""
        return None

    @abstractmethod
    def create_grid(self, view: ImageView, factor: float, step: int) -> DescriptorGrid:
        """Return the patches of `view` at `factor` times the working size, `step` pixels apart."""

    def get_step(self, scale_factor: float) -> int:
        """Return the distance in pixels between the patches at one of the `scale_factors`."""
        return 1

    def get_position_weight(self, position: float) -> float:
        """Return the weight of a patch's coordinates, given the setting `position`."""
        return position if self.has_layout else 0

    def applies_to(self, view: ImageView) -> bool:
        """Return whether the descriptors of `view` carry information that the others lack."""
        return True

    def iterate_grids(self, view: ImageView, resolution: int) -> Iterator[DescriptorGrid]:
        """Yield the grid of `view` at each scale, with the image downscaled by 2^`resolution`."""
        for factor in self.scale_factors:
            yield self.create_grid(view, factor / 2**resolution, self.get_step(factor))

    def count_patches(self, max_side: int, resolution: int) -> int:
        """Return an upper bound on the patches in all grids of an image within `max_side`."""
        side = max_side / 2**resolution
        return sum(
            math.ceil(side * factor / self.get_step(factor)) ** 2 for factor in self.scale_factors
        )


@dataclass(frozen=True)
class MultiScaleSpec(DescriptorSpec):
    """A descriptor on a regular grid, at `scales` image sizes that are a factor of √2 apart."""

    scales: int
    step: int

    @property
    def scale_factors(self) -> tuple[float, ...]:
        """The factors 1, 1/√2, ½ and so on."""
        return make_scale_factors(range(self.scales))

    def get_step(self, scale_factor: float) -> int:
        """Return `step` in proportion to `scale_factor`, so that all scales have equal counts."""
        return math.ceil(round(self.step * scale_factor / self.scale_factors[0], 6))


def make_scale_factors(half_octaves: range) -> tuple[float, ...]:
    """Return 2^(-h/2) for each h in `half_octaves`."""
    return tuple(2 ** (-half_octave / 2) for half_octave in half_octaves)
