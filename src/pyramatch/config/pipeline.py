"""The configuration of each stage. `build_config` creates it from the flat settings.

A configuration holds only what its stage reads. Its hash is therefore the stage's cache key, and a
setting that changes no configuration has no effect.
"""

from dataclasses import dataclass, replace

from pyramatch.descriptors.registry import PatchTokenSpec
from pyramatch.descriptors.spec import DescriptorSpec
from pyramatch.dictionaries.registry import DictionarySpec
from pyramatch.pooling.spec import CoderInput, CoderSpec
lazy from pyramatch.pooling.pyramid import FeaturePart, compute_level_weight

# Downscaling by less than this factor keeps most of the finest texture.
_MAX_LOSSLESS_DOWNSCALING = 1.5


@dataclass(frozen=True)
class ImageConfig:
    """How an image is loaded, and which views of it are pooled."""

    max_side: int
    min_side: int
    #: It is None unless a descriptor needs the full resolution.
    detail_side: int | None
    is_color: bool
    pools_flips: bool
    pools_rotations: bool

    def loses_detail(self, side: int) -> bool:
        """Return whether downscaling an image with the longest `side` removes its fine texture."""
        return side > _MAX_LOSSLESS_DOWNSCALING * self.max_side


@dataclass(frozen=True)
class BackboneConfig:
    """The pretrained network, the side of its input and its precision."""

    name: str
    side: int
    precision: str


@dataclass(frozen=True)
class SamplingConfig:
    """How the descriptors that PCA and the dictionaries are fitted to are sampled."""

    descriptor_count: int
    resolution_count: int
    #: Whether the sample is stratified by class, with one half from any reference set.
    uses_references: bool


@dataclass(frozen=True)
class ProjectionConfig:
    """PCA with partial whitening, followed by the weighted coordinates of the patch."""

    max_components: int
    whitening: float
    position_weight: float


@dataclass(frozen=True)
class ChannelConfig:
    """A channel's descriptor, and what is learned from it without labels."""

    descriptor: DescriptorSpec
    projection: ProjectionConfig | None
    dictionary: DictionarySpec | None
    #: Whether the atoms form mirrored pairs, as `flips=auto` requires.
    is_mirrored: bool

    @property
    def component_count(self) -> int:
        """The number of PCA components, or 0 without PCA."""
        max_components = self.projection.max_components if self.projection else 0
        return min(max_components, self.descriptor.dimension)

    @property
    def points(self) -> CoderInput:
        """The properties of the points that the coder receives."""
        dimension = self.descriptor.dimension
        if self.projection:
            dimension = self.component_count + (2 if self.projection.position_weight else 0)
        return CoderInput(
            dimension,
            dictionary_size=self.dictionary.dictionary_size if self.dictionary else 0,
            is_projected=self.projection is not None,
            is_mirrored=self.is_mirrored,
            is_local=self.descriptor.is_local,
        )

    @property
    def needs_samples(self) -> bool:
        """Whether training samples its descriptors, to learn from them or to decide on its use."""
        return bool(self.projection or self.dictionary or self.descriptor.min_image_fraction)

    def get_parameter_shapes(self) -> dict[str, tuple[int, ...]]:
        """Return the shapes of the `ChannelParameters` by name."""
        shapes: dict[str, tuple[int, ...]] = {}
        if self.projection:
            shapes["pca_mean"] = (self.descriptor.dimension,)
            shapes["pca_axes"] = (self.component_count, self.descriptor.dimension)
        if self.is_mirrored:
            shapes["mirror_signs"] = (self.points.dimension,)
        if self.dictionary:
            shapes |= self.dictionary.get_shapes(self.points.dimension)
        return shapes


@dataclass(frozen=True)
class PoolingConfig:
    """How a channel's points are coded and pooled."""

    coder: CoderSpec
    levels: int


@dataclass(frozen=True)
class KernelConfig:
    """How pooled features are weighted, normalized and compared."""

    base: str
    normalization: str
    resolution_count: int
    halves_level_weights: bool
    averages_cells: bool
    #: "uniform", "learned" for each channel and resolution, or "validated" for each part.
    weighting: str


@dataclass(frozen=True)
class ExtractorConfig:
    """The stages from an image to its pooled features and their kernel."""

    image: ImageConfig
    backbone: BackboneConfig | None
    sampling: SamplingConfig | None
    #: Both are keyed by channel name.
    channels: dict[str, ChannelConfig]
    pooling: dict[str, PoolingConfig]
    kernel: KernelConfig

    @property
    def is_dense(self) -> bool:
        """Whether the cells hold dense int8 vectors. If not, they hold pooled codes."""
        return any(pooling.coder.is_dense for pooling in self.pooling.values())

    @property
    def is_signed(self) -> bool:
        """Whether features can be negative."""
        return any(pooling.coder.is_signed for pooling in self.pooling.values())

    def with_token_width(self, token_width: int) -> ExtractorConfig:
        """Return a copy for a loaded backbone, whose tokens have the length `token_width`."""
        channels = dict(self.channels)
        for name, channel in channels.items():
            if isinstance(channel.descriptor, PatchTokenSpec):
                descriptor = replace(channel.descriptor, token_width=token_width)
                channels[name] = replace(channel, descriptor=descriptor)
        return replace(self, channels=channels)

    def list_parts(self, channel_name: str, resolution: int) -> list[FeaturePart]:
        """Return the layout of a channel's features at `resolution`: by level, then by facet."""
        pooling = self.pooling[channel_name]
        facets = pooling.coder.list_facets(self.channels[channel_name].points)
        parts = []
        for level in range(pooling.levels):
            weight = compute_level_weight(
                level, pooling.levels, self.kernel.halves_level_weights, self.kernel.averages_cells
            )
            parts += [
                FeaturePart(
                    channel_name, resolution, level, facet.name, facet.width, weight * facet.weight
                )
                for facet in facets
            ]
        return parts

    def count_features(self, channel_name: str) -> int:
        """Return the number of an image's features in one channel, over all resolutions."""
        count = sum(part.cell_count * part.width for part in self.list_parts(channel_name, 0))
        return self.kernel.resolution_count * count


@dataclass(frozen=True)
class ReferenceConfig:
    """The transform of the features into similarities to classes of reference images."""

    #: "chi2", or "euclidean" for signed features.
    metric: str
    #: Whether SVM weights replace the mean over the references of a class.
    fits_weights: bool
    #: The degrees of freedom of the similarity, or None to fit them.
    dof: float | None
    omits_self_match: bool


@dataclass(frozen=True)
class HeadConfig:
    """The classifier."""

    #: A name in `HEADS`, or "auto".
    name: str
    #: The SVM's C, or None to select it from `penalty_candidates`.
    penalty: float | None
    #: They decrease, and the middle one is the default.
    penalty_candidates: tuple[float, ...]
    uses_matrix_calibration: bool
    #: Whether C is relative to the kernel's variance. If not, it is relative to its diagonal.
    scales_by_variance: bool
    #: Whether the features are short dense vectors, which the SVM centers.
    centers_features: bool
    exact_limit: int

    def is_out_of_core(self, image_count: int) -> bool:
        """Return whether training on `image_count` images keeps their features on disk."""
        return image_count > self.exact_limit


@dataclass(frozen=True)
class PipelineConfig:
    """The configuration of all stages."""

    extractor: ExtractorConfig
    reference: ReferenceConfig | None
    head: HeadConfig

    @property
    def learns_kernel_weights(self) -> bool:
        """Whether the kernel weights depend on the labels."""
        return self.extractor.kernel.weighting != "uniform"

    @property
    def uses_references(self) -> bool:
        """Whether any stage reads a reference set if one is given."""
        sampling = self.extractor.sampling
        return bool(self.reference or (sampling and sampling.uses_references))

    @property
    def features_use_labels(self) -> bool:
        """Whether any stage before the head reads the labels if they are given."""
        return self.learns_kernel_weights or self.uses_references
