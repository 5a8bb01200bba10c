"""Checks that a task fits in this machine's memory and on its disk, before it starts."""

import contextlib
import shutil
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from pyramatch._runtime.system_limits import get_memory_limit
from pyramatch.config.pipeline import PipelineConfig
from pyramatch.config.resolve import build_config
from pyramatch.config.settings import Settings
from pyramatch.config.validation import check_trainable
from pyramatch.datasets.targets import check_class_limit
from pyramatch.errors import HardwareError, SettingError
from pyramatch.heads.registry import select_head_type
from pyramatch.storage.spill_file import SPILL_ADVICE, get_spill_directory
from pyramatch.training.memory_estimates import (
    count_required_features,
    estimate_classifier_memory,
    estimate_dictionary_memory,
)

type _Overrides = dict[str, int]

# The estimates omit temporary arrays, so suggested settings take at most this share of the memory.
_MAX_SUGGESTED_SHARE = 0.5
_MIN_SUGGESTED_DICTIONARY_SIZE = 8


def check_resources(image_count: int, class_count: int, settings: Settings) -> None:
    """Raise if training a classifier on these counts exceeds a limit, the memory or the disk."""
    check_class_limit(class_count)
    config = build_config(settings)
    select_head_type(config, image_count)
    check_dictionary_memory(image_count, settings)
    routes: list[_Overrides] = [{}]
    if config.head.is_out_of_core(image_count):
        # A dense feature takes a byte, and a sparse one at least a bit.
        feature_count = count_required_features(config)
        min_bytes = feature_count if config.extractor.is_dense else feature_count // 8
        check_disk_space(image_count, min_bytes)
    else:
        routes.append({"exact_limit": 0})

    def estimate_memory(candidate: PipelineConfig) -> int:
        select_head_type(candidate, image_count)  # Not every head can be trained out of core.
        return estimate_classifier_memory(image_count, class_count, candidate)

    _check_estimate(
        estimate_memory,
        settings,
        f"training on {image_count:,} images of {class_count:,} classes",
        (
            route | size | levels
            for levels in ({}, {"levels": 1})
            for size in _list_smaller_dictionaries(settings)
            for route in routes
        ),
    )


def check_dictionary_memory(image_count: int, settings: Settings) -> None:
    """Raise if the descriptors sampled from `image_count` images and their atoms may not fit."""
    exponents = reversed(range(3, len(str(settings.dictionary_samples - 1))))
    sample_counts = [{}, *({"dictionary_samples": 10**exponent} for exponent in exponents)]
    _check_estimate(
        lambda config: estimate_dictionary_memory(image_count, config.extractor),
        settings,
        f"learning dictionary_size={settings.dictionary_size} atoms from "
        f"dictionary_samples={settings.dictionary_samples} descriptors",
        (size | count for size in _list_smaller_dictionaries(settings) for count in sample_counts),
    )


def _list_smaller_dictionaries(settings: Settings) -> list[_Overrides]:
    """Return no override, and then the decreasing powers of two below `dictionary_size`."""
    sizes = (2**exponent for exponent in range((settings.dictionary_size - 1).bit_length()))
    overrides = [{"dictionary_size": n} for n in sizes if n >= _MIN_SUGGESTED_DICTIONARY_SIZE]
    return [{}, *reversed(overrides)]


def _check_estimate(
    estimate_memory: Callable[[PipelineConfig], int],
    settings: Settings,
    task: str,
    candidates: Iterable[_Overrides],
) -> None:
    """Raise if `settings` need too much memory, and suggest the first of `candidates` that fits."""
    required_bytes = estimate_memory(build_config(settings))
    memory_limit = get_memory_limit()
    if required_bytes <= memory_limit:
        return
    advice = "use fewer images, classes or channels, or a machine with more memory"
    for overrides in candidates:
        with contextlib.suppress(SettingError):
            candidate = replace(settings, **overrides)  # type: ignore[arg-type]
            config = build_config(candidate)
            check_trainable(candidate, config)
            if estimate_memory(config) <= _MAX_SUGGESTED_SHARE * memory_limit:
                advice = "set " + " and ".join(f"{key}={value}" for key, value in overrides.items())
                break
    check_memory(required_bytes, task, advice)


def check_memory(required_bytes: int, task: str, advice: str) -> None:
    """Raise if `task` needs more memory than the machine or the container has."""
    if required_bytes > (memory_limit := get_memory_limit()):
        raise HardwareError(
            f"{task} needs {_format_size(required_bytes)} of memory or more, and there is "
            f"{_format_size(memory_limit)}; {advice}"
        )


def check_disk_space(image_count: int, bytes_per_image: int, output: Path | None = None) -> None:
    """Raise unless the features can be spilled to disk, and then copied to any `output`."""
    directories = [get_spill_directory(), *([output.parent] if output else [])]
    devices = [directory.stat().st_dev for directory in directories]
    remedies = (SPILL_ADVICE, "write elsewhere")
    for directory, device, advice in zip(directories, devices, remedies, strict=False):
        required_bytes = image_count * bytes_per_image * devices.count(device)
        if required_bytes > (free_bytes := shutil.disk_usage(directory).free):
            raise HardwareError(
                f"the features of {image_count:,} images need {_format_size(required_bytes)} on "
                f"disk or more, and {directory} has {_format_size(free_bytes)} free; {advice}"
            )


def _format_size(byte_count: int) -> str:
    return f"{byte_count / 1e9:,.1f} GB"
