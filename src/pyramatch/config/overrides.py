"""A user's changes to a preset: parsing, validation, and the warning about unused settings."""

import contextlib
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from pyramatch.config.constraints import check_name
from pyramatch.config.presets import METHODS
from pyramatch.config.resolve import build_config, list_spec_settings
from pyramatch.config.settings import CONSTRAINTS, Settings, check_setting_names
from pyramatch.config.validation import check_trainable
from pyramatch.descriptors.registry import DESCRIPTORS
from pyramatch.dictionaries.registry import DICTIONARIES
from pyramatch.errors import PACKAGE_PREFIXES, SettingError, UnusedSettingWarning
from pyramatch.pooling.registry import CODERS

_REGISTRIES: dict[str, Mapping[str, type]] = {
    "channels": DESCRIPTORS,
    "dictionary": DICTIONARIES,
    "coder": CODERS,
}
# The conditions under which a setting is read, besides those that the registries declare.
_READ_CONDITIONS = {
    "min_side": "a channel other than detail that reads pixels",
    "detail_side": "channels=detail",
    "backbone": "a channel of backbone tokens",
    "precision": "a channel of backbone tokens",
    "position": "a channel that has a spatial pyramid",
    "levels": "a channel that has a spatial pyramid",
    "whitening": "components above 0",
    "dictionary": "a coder that has a dictionary",
    "dictionary_samples": "components above 0 or a coder that has a dictionary",
    "level_weights": "levels above 1",
    "cells": "levels above 1",
    "kernel_weights": "several resolutions or channels, or the value validated",
    "dof": "reference_descriptor=mean|fitted",
    "self_match": "reference_descriptor=mean",
}


def parse_overrides(assignments: Iterable[str]) -> dict[str, Any]:
    """Return the overrides in `assignments` of the form KEY=VALUE.

    >>> parse_overrides(["step=4", "C=0.5", "kernel=chi2"])
    {'step': 4, 'C': 0.5, 'kernel': 'chi2'}
    """
    overrides: dict[str, Any] = {}
    for assignment in assignments:
        name, separator, text = map(str.strip, assignment.partition("="))
        if not separator:
            raise SettingError(f"a setting is written KEY=VALUE, not {assignment!r}")
        overrides[name] = text
        if name in CONSTRAINTS and CONSTRAINTS[name].text:
            continue
        with contextlib.suppress(ValueError):
            overrides[name] = float(text)
            overrides[name] = int(text)
    return overrides


def apply_overrides(method: str, overrides: Mapping[str, Any]) -> Settings:
    """Return the validated settings of `method` with the `overrides` that are not None."""
    check_name("method", method, METHODS)
    check_setting_names(overrides)
    changes = {name: value for name, value in overrides.items() if value is not None}
    settings = Settings(**METHODS[method].overrides | changes)
    check_trainable(settings, build_config(settings))
    return settings


def resolve_settings(method: str, overrides: Mapping[str, Any]) -> Settings:
    """Return `apply_overrides` for a user's `overrides`, and warn of those that have no effect."""
    settings = apply_overrides(method, overrides)
    preset = METHODS[method].settings
    for name in find_unused_overrides(settings, preset):
        hint = f"with the other settings, it is equivalent to {name}={getattr(preset, name)}"
        if condition := _describe_read_condition(name, settings):
            hint = f"that setting is read only with {condition}"
        message = f"{name}={overrides[name]} has no effect on the method {method}; {hint}"
        warnings.warn(message, UnusedSettingWarning, skip_file_prefixes=PACKAGE_PREFIXES)
    return settings


def find_unused_overrides(settings: Settings, preset: Settings) -> list[str]:
    """Return the settings that differ from `preset` without changing any stage's configuration."""
    config = build_config(settings)
    names = []
    for name in settings.diff(preset):
        # An override does have an effect if the preset's value would be refused.
        with contextlib.suppress(SettingError):
            if build_config(replace(settings, **{name: getattr(preset, name)})) == config:
                names.append(name)
    return names


def _describe_read_condition(name: str, settings: Settings) -> str:
    """Return what would make a stage read the setting `name`, or "" if that is not known."""
    conditions = [_READ_CONDITIONS[name]] if name in _READ_CONDITIONS else []
    for selector, registry in _REGISTRIES.items():
        readers = [key for key, spec in registry.items() if name in list_spec_settings(spec)]
        if readers and set(readers).isdisjoint(getattr(settings, selector).split(",")):
            conditions.append(f"{selector}={'|'.join(readers)}")
        elif readers and selector == "dictionary" and not CODERS[settings.coder].needs_dictionary:
            conditions.append(_READ_CONDITIONS["dictionary"])
    return " or ".join(conditions)
