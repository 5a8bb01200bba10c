"""A model as a `State`, in the current format. See docs/model-file.md."""

import dataclasses
import math
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch.config.pipeline import ExtractorConfig, PipelineConfig
from pyramatch.config.presets import METHODS
from pyramatch.config.resolve import build_config
from pyramatch.config.settings import CONSTRAINTS, LEGACY_VALUES, Settings
from pyramatch.config.validation import check_code_lengths, check_feature_count
from pyramatch.datasets.targets import check_class_limit
from pyramatch.descriptors.backbone.base import Backbone
from pyramatch.descriptors.backbone.hub import Revision
from pyramatch.features.extractor import FeatureExtractor, KernelWeights
from pyramatch.heads.base import Head
from pyramatch.heads.registry import HEADS, list_supported_heads, select_head_type
from pyramatch.images.intensity import IntensityRanges, Range
from pyramatch.model import FeaturePipeline, Model, TrainingRecord
from pyramatch.persistence.labels import read_classes
from pyramatch.persistence.reference_schema import deserialize_reference, serialize_reference
from pyramatch.storage.format_checks import UnsupportedFeatureError, require
from pyramatch.storage.state import DEFAULT_BOUNDS, MAX_MAGNITUDE, State

_PARAMETER_BOUNDS = {
    "dictionary": (-1e9, 1e9),
    "variances": (1e-30, MAX_MAGNITUDE),
    "priors": (1e-30, 1),
    "mirror_signs": (-1, 1),
}


class ModelHeader(NamedTuple):
    """The part of a header that determines the sizes of the arrays."""

    method: str
    settings: Settings
    config: PipelineConfig
    backbone: Backbone | None
    classes: Array


def serialize_model(model: Model) -> State:
    """Return the state of `model`, without the version fields."""
    record = model.record
    state = State(
        {
            "method": record.method,
            "settings": dataclasses.asdict(record.settings),
            "classes": model.classes.tolist(),
        }
    )
    training_arrays = {
        "class_counts": record.class_counts.astype(np.int64),
        "content_hashes": record.content_hashes,
    }
    training_header = {"seed": record.seed, "image_count": record.image_count}
    state.add_section("training", State(training_header, training_arrays))
    state.add_section("extractor", _serialize_extractor(model.extractor))
    reference = serialize_reference(model.reference) if model.reference else None
    state.add_section("reference_transform", reference)
    state.add_section("head", model.head.to_state())
    return state


def parse_header(state: State) -> ModelHeader:
    """Return the validated header of `state`, if its sizes are within the limits. Read no array."""
    method = state.get_field("method", "a name", lambda value: isinstance(value, str))
    _check_supported("the method", [method], METHODS)
    settings = _read_settings(state)
    config = build_config(settings)
    backbone = None
    if config.extractor.backbone:
        backbone = _read_backbone(state.get_section("extractor").get_section("backbone"))
        extractor_config = config.extractor.with_token_width(backbone.width)
        config = dataclasses.replace(config, extractor=extractor_config)
    check_feature_count(config.extractor)
    if isinstance(labels := state.header.get("classes"), list):  # Before they are sorted.
        check_class_limit(len(labels))
    return ModelHeader(method, settings, config, backbone, read_classes(state))


def deserialize_model(state: State, header: ModelHeader) -> Model:
    """Return the model in `state`, or raise `KeyError`, `TypeError` or `ValueError`."""
    config = header.config
    extractor_state = state.get_section("extractor")
    extractor = _deserialize_extractor(extractor_state, config.extractor, header.backbone)
    reference = None
    if config.reference:
        reference_state = state.get_section("reference_transform")
        reference = deserialize_reference(reference_state, config.reference, extractor)

    training = state.get_section("training")
    image_count = training.get_field("image_count", "a positive integer", _is_positive_integer)
    head_state = state.get_section("head")
    head_type = _read_head_type(head_state, config, image_count)
    kernel = FeaturePipeline(extractor, reference).kernel
    head = head_type.from_state(head_state, kernel, len(header.classes))

    # Only with multi-label data can a class have no training image.
    count_bounds = (0 if head.is_multilabel else 1, image_count)
    record = TrainingRecord(
        header.method,
        header.settings,
        training.get_field("seed", "an integer", lambda value: isinstance(value, int)),
        image_count,
        training.get_array("class_counts", header.classes.shape, np.int64, bounds=count_bounds),
        training.get_array("content_hashes", (None,), np.uint64),
    )
    return Model(extractor, reference, head, header.classes, record)


def _read_settings(state: State) -> Settings:
    """Return the settings of `state`. One that the file predates has its legacy value."""
    values = LEGACY_VALUES | state.get_section("settings").header
    _check_supported("the setting", values, CONSTRAINTS)
    for name, constraint in CONSTRAINTS.items():
        if name not in values:
            raise KeyError(f"settings.{name}")
        # A later version can add choices, such as a channel or a kernel.
        choices = constraint.subset_of or constraint.choices
        if choices and isinstance(values[name], str):
            _check_supported(f"the {name} value", values[name].split(","), choices)
    return Settings(**values)


def _read_head_type(state: State, config: PipelineConfig, image_count: int) -> type[Head]:
    """Return the type that `state` names, if training on `image_count` images could produce it."""
    name = state.get_field("type", "a name", lambda value: isinstance(value, str))
    _check_supported("the head", [name], HEADS)
    supported = list_supported_heads(config, image_count)
    state.get_field("type", f"one of {supported} for these settings", lambda key: key in supported)
    require(
        config.head.name in ("auto", name),
        f"header field settings.head is {config.head.name!r}; expected 'auto' or {name!r}",
    )
    head_type = select_head_type(config, image_count)
    state.get_field("type", repr(head_type.type_name), lambda key: key == head_type.type_name)
    return head_type


def _check_supported(kind: str, names: Collection[str], supported_names: Collection[str]) -> None:
    for name in names:
        if name not in supported_names:
            raise UnsupportedFeatureError(f"{kind} {name!r}")


def _serialize_extractor(extractor: FeatureExtractor) -> State:
    backbone = extractor.backbone
    weights = extractor.kernel_weights
    header = {
        "channels": list(extractor.parameters),
        "intensity_ranges": extractor.intensity_ranges._asdict(),
        "kernel_weights": weights._asdict() if weights else None,
        "backbone": backbone and {**backbone.revision._asdict(), "token_width": backbone.width},
    }
    arrays = {
        f"{channel_name}.{name}": array
        for channel_name, parameters in extractor.parameters.items()
        for name, array in parameters.items()
    }
    return State(header, arrays)


def _deserialize_extractor(
    state: State, config: ExtractorConfig, backbone: Backbone | None
) -> FeatureExtractor:
    channel_names = state.get_field(
        "channels",
        f"a non-empty subset of {list(config.channels)}, in that order",
        lambda names: names and names == [name for name in config.channels if name in names],
    )
    check_code_lengths(config, channel_names)
    parameters = {
        channel_name: {
            name: state.get_array(
                f"{channel_name}.{name}",
                shape,
                np.float32,
                bounds=_PARAMETER_BOUNDS.get(name, DEFAULT_BOUNDS),
            )
            for name, shape in config.channels[channel_name].get_parameter_shapes().items()
        }
        for channel_name in channel_names
    }
    range_state = state.get_section("intensity_ranges")
    ranges = IntensityRanges(_read_range(range_state, "uint16"), _read_range(range_state, "other"))
    extractor = FeatureExtractor(config, parameters, ranges, backbone)
    if config.kernel.weighting == "uniform":
        state.get_field("kernel_weights", "null for uniform weights", lambda value: value is None)
        return extractor
    weight_state = state.get_section("kernel_weights")
    weights = KernelWeights(
        _read_fractions(weight_state, "theta", len(extractor.part_groups)),
        _read_fractions(weight_state, "variance_shares", len(extractor.part_groups)),
    )
    return dataclasses.replace(extractor, kernel_weights=weights)


def _read_range(state: State, name: str) -> Range | None:
    def is_valid(bounds: Any) -> bool:
        return bounds is None or (len(bounds) == 2 and 0 < bounds[1] - bounds[0] < math.inf)

    bounds = state.get_field(name, "null or two increasing numbers", is_valid)
    return (float(bounds[0]), float(bounds[1])) if bounds else None


def _read_fractions(state: State, name: str, count: int) -> tuple[float, ...]:
    def is_valid(values: Any) -> bool:
        return len(values) == count and min(values) >= 0 and math.isclose(sum(values), 1)

    expected = f"{count} non-negative numbers that sum to 1"
    return tuple(map(float, state.get_field(name, expected, is_valid)))


def _read_backbone(state: State) -> Backbone:
    revision = Revision(
        state.get_field("source", "a string", lambda value: isinstance(value, str)),
        state.get_field("commit", "a string or null", lambda value: isinstance(value, str | None)),
        state.get_field("digest", "a string", lambda value: isinstance(value, str)),
    )
    width = state.get_field("token_width", "a positive integer", _is_positive_integer)
    return Backbone(revision, width)


def _is_positive_integer(value: Any) -> bool:
    return isinstance(value, int) and value > 0
