"""Checks of combinations of settings, which run before any image is read or memory is spent."""

from collections.abc import Iterable, Iterator
from typing import Any

from pyramatch.config.pipeline import ExtractorConfig, PipelineConfig
from pyramatch.config.settings import CONSTRAINTS, Settings
from pyramatch.dictionaries.registry import DICTIONARIES
from pyramatch.errors import SettingError
from pyramatch.pooling.registry import CODERS
from pyramatch.pooling.spec import CoderSpec

MAX_FEATURE_COUNT = 50_000_000
# For the settings that accept any positive number. The solvers multiply them in float32.
_MIN_POSITIVE_SETTING = 1e-12
_MAX_POSITIVE_SETTING = 1e12
# The variance of coordinates with a smaller weight underflows in float32.
_MIN_POSITION = 1e-6


def check_compatibility(settings: Settings, coder: CoderSpec, extractor: ExtractorConfig) -> None:
    """Raise `SettingError` unless the stages that `settings` select can run together.

    `coder` and `extractor` are resolved from `settings`. Every saved model passes this check.
    """

    def require(feature: str, name: str, valid_values: Iterable[object]) -> None:
        """Raise unless the setting `name` has one of the `valid_values` that `feature` needs."""
        valid_values = list(valid_values)
        if (actual := getattr(settings, name)) not in valid_values:
            expected = " or ".join(map(str, valid_values))
            raise SettingError(f"{feature} needs {name}={expected}, not {name}={actual}")

    if settings.max_side <= 3 * settings.bin_size:
        raise SettingError(
            f"no patch with bin_size {settings.bin_size} fits within max_side {settings.max_side}"
        )
    coder_name = f"coder={settings.coder}"
    if coder.required_dictionary:
        require(coder_name, "dictionary", [coder.required_dictionary])
    if coder.is_dense:
        require(coder_name, "kernel", ["linear"])
        require(coder_name, "normalization", ["cell"])
    if coder.is_signed:
        require(f"pooling={settings.pooling}", "kernel", ["linear"])
    if not settings.components:
        require("components=0", "position", [0])
    if extractor.backbone:
        require("a backbone", "resolutions", [1])
    if settings.reference_descriptor == "fitted":
        require("reference_descriptor=fitted", "self_match", ["keep"])
    for name, channel in extractor.channels.items():
        if not channel.descriptor.is_local:
            require(f"the channel {name}", "coder", _find_specs(CODERS, "is_dense"))
    if settings.flips == "auto":
        _check_mirroring(settings, extractor)
    _check_dictionary_sizes(coder_name, extractor)


def _find_specs(registry: dict[str, Any], flag: str) -> list[str]:
    """Return the names in `registry` of the classes whose attribute `flag` is true."""
    return [name for name, spec_type in registry.items() if getattr(spec_type, flag)]


def _check_mirroring(settings: Settings, extractor: ExtractorConfig) -> None:
    def reject(expected: str, name: str) -> None:
        actual = f"{name}={getattr(settings, name)}"
        raise SettingError(f"flips=auto needs {expected}, not {actual}; or set flips=off")

    for name, registry in (("coder", CODERS), ("dictionary", DICTIONARIES)):
        valid_values = _find_specs(registry, "supports_mirroring")
        if getattr(settings, name) not in valid_values:
            reject(f"{name}={' or '.join(valid_values)}", name)
    if settings.dictionary_size % 2:
        reject("an even dictionary_size", "dictionary_size")
    if not settings.components:
        reject("components above 0", "components")
    for name, channel in extractor.channels.items():
        if channel.descriptor.has_layout and not channel.is_mirrored:
            reject(f"channels other than {name}", "channels")


def _check_dictionary_sizes(coder_name: str, extractor: ExtractorConfig) -> None:
    for channel_name, channel in extractor.channels.items():
        size = channel.points.dictionary_size
        max_size = extractor.pooling[channel_name].coder.max_dictionary_size
        if size > max_size:
            raise SettingError(
                f"{coder_name} needs a dictionary_size of at most {max_size}, not {size}"
            )
        for name in ("n_nonzero", "k"):
            for atom_count in _iterate_spec_values(extractor, channel_name, name):
                if atom_count > size:
                    raise SettingError(
                        f"{name} is {atom_count}, but dictionary_size is only {size} "
                        f"in the channel {channel_name}"
                    )


def _iterate_spec_values(extractor: ExtractorConfig, channel_name: str, name: str) -> Iterator[int]:
    """Yield the setting `name` for each of a channel's coder and dictionary that reads it."""
    specs = (extractor.pooling[channel_name].coder, extractor.channels[channel_name].dictionary)
    return (getattr(spec, name) for spec in specs if hasattr(spec, name))


def check_trainable(settings: Settings, config: PipelineConfig) -> None:
    """Raise `SettingError` for `settings` that training refuses, though loading allows them."""
    for name, value in vars(settings).items():
        is_positive = CONSTRAINTS[name].accepts_positive and not isinstance(value, str)
        if is_positive and not _MIN_POSITIVE_SETTING <= value <= _MAX_POSITIVE_SETTING:
            raise SettingError(
                f"the setting {name} must be from {_MIN_POSITIVE_SETTING:g} to "
                f"{_MAX_POSITIVE_SETTING:g}, not {value!r}"
            )
    if 0 < settings.position < _MIN_POSITION:
        raise SettingError(
            f"the setting position must be 0 or at least {_MIN_POSITION:g}, "
            f"not {settings.position!r}"
        )
    if config.extractor.backbone and settings.dictionary_resolutions not in ("auto", 1):
        raise SettingError(
            "a backbone needs dictionary_resolutions=auto or 1, "
            f"not {settings.dictionary_resolutions}"
        )
    check_feature_count(config.extractor)
    # The token width is unknown until the backbone is loaded, but PCA limits it already.
    extractor = config.extractor.with_token_width(MAX_FEATURE_COUNT)
    check_code_lengths(extractor, extractor.channels)


def check_feature_count(extractor: ExtractorConfig) -> None:
    """Raise `SettingError` if `extractor` gives an image more than `MAX_FEATURE_COUNT` features."""
    count = sum(map(extractor.count_features, extractor.channels))
    if count > MAX_FEATURE_COUNT:
        raise SettingError(
            f"these settings give an image {count:,} features, and the limit is "
            f"{MAX_FEATURE_COUNT:,}; lower levels or dictionary_size"
        )


def check_code_lengths(extractor: ExtractorConfig, channel_names: Iterable[str]) -> None:
    """Raise `SettingError` if `n_nonzero` exceeds the dimension in one of `channel_names`."""
    for channel_name in channel_names:
        channel = extractor.channels[channel_name]
        dimension = channel.points.dimension
        for n_nonzero in _iterate_spec_values(extractor, channel_name, "n_nonzero"):
            if n_nonzero > dimension:
                cause = f" with components={channel.component_count}" if channel.projection else ""
                raise SettingError(
                    f"n_nonzero is {n_nonzero}, but the channel {channel_name} has only "
                    f"{dimension} dimensions{cause}; set n_nonzero to that or less"
                )


def check_references_are_used(*configs: PipelineConfig) -> None:
    """Raise `SettingError` unless one of `configs` reads the reference set that a user gave."""
    if not any(config.uses_references for config in configs):
        raise SettingError(
            "this method uses no references; choose the method reference, or set "
            "reference_descriptor to mean or fitted"
        )
