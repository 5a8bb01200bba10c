"""The translation of the flat settings into a `PipelineConfig`."""

from dataclasses import fields, replace
from typing import Any

from pyramatch.config.pipeline import (
    BackboneConfig,
    ChannelConfig,
    ExtractorConfig,
    HeadConfig,
    ImageConfig,
    KernelConfig,
    PipelineConfig,
    PoolingConfig,
    ProjectionConfig,
    ReferenceConfig,
    SamplingConfig,
)
from pyramatch.config.settings import CONSTRAINTS, Settings
from pyramatch.config.validation import check_compatibility
from pyramatch.descriptors.registry import DESCRIPTORS
from pyramatch.descriptors.spec import DescriptorSpec
from pyramatch.dictionaries.registry import DICTIONARIES
from pyramatch.pooling.registry import CODERS, MomentSpec
from pyramatch.pooling.spec import CoderSpec

# By the setting `reference_descriptor`. Mean similarities differ little between classes, and
# fitted weights overfit easily.
_PENALTY_CANDIDATES = {
    "off": (100.0, 10.0, 1.0),
    "mean": (100.0, 30.0, 10.0),
    "fitted": (10.0, 3.0, 1.0),
}


def build_config(settings: Settings) -> PipelineConfig:
    """Return the stages' configuration, or raise `SettingError` for incompatible `settings`."""
    coder = _create_spec(CODERS[settings.coder], settings)
    extractor = _build_extractor_config(settings, coder)
    check_compatibility(settings, coder, extractor)
    reference = None
    if settings.reference_descriptor != "off":
        reference = ReferenceConfig(
            metric="euclidean" if extractor.is_signed else "chi2",
            fits_weights=settings.reference_descriptor == "fitted",
            dof=_parse_auto_value(settings.dof),
            omits_self_match=settings.self_match == "omit",
        )
    head = HeadConfig(
        name=settings.head,
        penalty=_parse_auto_value(settings.C),
        penalty_candidates=_PENALTY_CANDIDATES[settings.reference_descriptor],
        uses_matrix_calibration=settings.calibration == "matrix",
        # Dense cells can be nearly equal in all images, and an SVM ignores their common part.
        scales_by_variance=extractor.is_dense and not reference,
        centers_features=reference is not None,
        exact_limit=settings.exact_limit,
    )
    return PipelineConfig(extractor, reference, head)


def _build_extractor_config(settings: Settings, coder: CoderSpec) -> ExtractorConfig:
    descriptors = {
        name: _create_spec(DESCRIPTORS[name], settings) for name in settings.channels.split(",")
    }
    pooling = {
        name: PoolingConfig(
            coder if descriptor.is_local else MomentSpec(),
            settings.levels if descriptor.has_layout else 1,
        )
        for name, descriptor in descriptors.items()
    }
    channels = {
        name: _build_channel_config(settings, descriptor, pooling[name].coder)
        for name, descriptor in descriptors.items()
    }
    backbone = None
    if any(descriptor.needs_backbone for descriptor in descriptors.values()):
        backbone = BackboneConfig(settings.backbone, settings.backbone_side, settings.precision)
    sampling = None
    if any(channel.needs_samples for channel in channels.values()):
        resolution_count = _parse_auto_value(settings.dictionary_resolutions)
        sampling = SamplingConfig(
            descriptor_count=settings.dictionary_samples,
            resolution_count=int(resolution_count or settings.resolutions),
            uses_references=DICTIONARIES[settings.dictionary].uses_references,
        )
    image = _build_image_config(settings, list(descriptors.values()))
    kernel = _build_kernel_config(settings, list(pooling.values()))
    return ExtractorConfig(image, backbone, sampling, channels, pooling, kernel)


def _build_image_config(settings: Settings, descriptors: list[DescriptorSpec]) -> ImageConfig:
    needs_full_resolution = any(spec.needs_full_resolution for spec in descriptors)
    needs_working_size = any(
        not (spec.needs_full_resolution or spec.needs_backbone) for spec in descriptors
    )
    return ImageConfig(
        max_side=settings.max_side,
        min_side=settings.min_side if needs_working_size else 0,
        detail_side=settings.detail_side if needs_full_resolution else None,
        is_color=any(spec.needs_color for spec in descriptors),
        pools_flips=settings.flips == "on",
        pools_rotations=settings.turns == "on",
    )


def _build_channel_config(
    settings: Settings, descriptor: DescriptorSpec, coder: CoderSpec
) -> ChannelConfig:
    projection = None
    if max_components := min(settings.components, descriptor.max_components):
        position_weight = descriptor.get_position_weight(settings.position)
        projection = ProjectionConfig(max_components, settings.whitening, position_weight)
    dictionary = None
    if coder.needs_dictionary:
        dictionary = replace(
            _create_spec(DICTIONARIES[settings.dictionary], settings),
            dictionary_size=min(settings.dictionary_size, descriptor.max_dictionary_size),
        )
    is_mirrored = settings.flips == "auto" and descriptor.mirror_permutation is not None
    return ChannelConfig(descriptor, projection, dictionary, is_mirrored)


def _build_kernel_config(settings: Settings, pooling: list[PoolingConfig]) -> KernelConfig:
    has_pyramid = any(channel.levels > 1 for channel in pooling)
    weighting = settings.kernel_weights
    if weighting == "learned" and settings.resolutions * len(pooling) == 1:
        weighting = "uniform"
    return KernelConfig(
        base=settings.kernel,
        normalization=settings.normalization,
        resolution_count=settings.resolutions,
        halves_level_weights=has_pyramid and settings.level_weights == "halving",
        averages_cells=has_pyramid and settings.cells == "mean",
        weighting=weighting,
    )


def list_spec_settings(spec_type: type[Any]) -> list[str]:
    """Return the settings that a class in a registry reads, which are the names of its fields."""
    return [field.name for field in fields(spec_type) if field.name in CONSTRAINTS]


def _create_spec[Spec](spec_type: type[Spec], settings: Settings) -> Spec:
    return spec_type(**{name: getattr(settings, name) for name in list_spec_settings(spec_type)})


def _parse_auto_value(value: float | str) -> float | None:
    """Return the number `value`, or None for "auto"."""
    return None if isinstance(value, str) else value
