import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pyramatch import ImageClassifier, ImageEncoder, SettingError, UnusedSettingWarning
from pyramatch.config.overrides import (
    apply_overrides,
    find_unused_overrides,
    parse_overrides,
    resolve_settings,
)
from pyramatch.config.presets import METHODS
from tests.config.random_settings import (
    IMAGES,
    LABELS,
    SETTING_VALUES,
    draw_overrides,
    fit_classifier,
    is_accepted,
)
from tests.synthetic_images import FAST_OPTIONS, FAST_SETTINGS


def list_unused_overrides(method, overrides):
    return find_unused_overrides(apply_overrides(method, overrides), METHODS[method].settings)


def test_text_setting_is_not_parsed_as_number():
    assert parse_overrides([" backbone = 12 ", "step=12"]) == {"backbone": "12", "step": 12}


def test_assignment_without_equals_sign_is_rejected():
    with pytest.raises(SettingError, match="KEY=VALUE, not 'step'"):
        parse_overrides(["step"])


def test_override_of_none_keeps_value_of_preset():
    assert apply_overrides("llc", {"step": None}) == METHODS["llc"].settings


@pytest.mark.parametrize("seed", range(100, 110))
def test_unused_overrides_do_not_change_scores(seed, backbone_directory):
    method, overrides = draw_overrides(np.random.default_rng(seed), backbone_directory)
    # Other values of these two can be rejected for the images.
    overrides |= {"dof": "auto", "bin_size": 2}
    changed = overrides
    for name, values in SETTING_VALUES.items():
        settings = apply_overrides(method, changed)
        for value in values:
            candidate = changed | {name: value}
            if is_accepted(method, candidate) and find_unused_overrides(
                apply_overrides(method, candidate), settings
            ):
                changed = candidate
    assert changed != overrides
    expected = fit_classifier(method, overrides).decision_function(IMAGES)
    assert_array_equal(fit_classifier(method, changed).decision_function(IMAGES), expected)


@pytest.mark.parametrize(
    ("method", "name", "value", "condition", "enabling_overrides"),
    [
        ("auto", "alpha", 9, "dictionary=l1 or coder=lasso", {"coder": "lasso", "flips": "off"}),
        (
            "auto",
            "pooling",
            "max",
            "coder=vq|lasso|omp|llc|llc-full",
            {"coder": "vq", "flips": "off"},
        ),
        ("auto", "backbone_side", 56, "channels=global|patches", {"channels": "global"}),
        ("auto", "precision", "float32", "a channel of backbone tokens", {"channels": "global"}),
        ("fisher", "detail_side", 500, "channels=detail", {"channels": "detail"}),
        ("vlad", "variance_floor", 0.5, "dictionary=gmm", {"dictionary": "gmm"}),
        ("bof", "cells", "mean", "levels above 1", {"levels": 2}),
        ("hsmk", "dof", 3, "reference_descriptor=mean|fitted", {"reference_descriptor": "mean"}),
        ("llc", "whitening", 0, "components above 0 or coder=vq", {"components": 8}),
        (
            "llc",
            "kernel_weights",
            "learned",
            "several resolutions or channels, or the value validated",
            {"resolutions": 2},
        ),
        ("deep", "step", 2, "channels=sift|coarse|pixels|color", {"channels": "pixels"}),
        (
            "deep",
            "min_side",
            9,
            "a channel other than detail that reads pixels",
            {"channels": "tone"},
        ),
        ("deep", "dictionary_size", 64, "a coder that has a dictionary", {"coder": "vlad"}),
        (
            "deep",
            "dictionary_samples",
            64,
            "components above 0 or a coder that has a dictionary",
            {"components": 8},
        ),
    ],
)
def test_unused_override_warns_once_with_condition_that_enables_it(
    method, name, value, condition, enabling_overrides
):
    with pytest.warns(UnusedSettingWarning) as records:
        settings = resolve_settings(method, {name: value})
    assert getattr(settings, name) == value
    assert [str(record.message) for record in records] == [
        f"{name}={value} has no effect on the method {method}; "
        f"that setting is read only with {condition}"
    ]
    assert name not in list_unused_overrides(method, {name: value} | enabling_overrides)


@pytest.mark.parametrize(
    ("overrides", "preset_assignment"),
    [
        ({"dictionary_resolutions": 3}, "dictionary_resolutions=auto"),
        # This channel has at most 16 codewords.
        ({"channels": "tone", "dictionary_size": 64}, "dictionary_size=800"),
    ],
)
def test_redundant_override_warns_with_equivalent_value(overrides, preset_assignment):
    with pytest.warns(UnusedSettingWarning, match=re.escape(f"equivalent to {preset_assignment}")):
        resolve_settings("hsmk", overrides)


@pytest.mark.parametrize(
    ("method", "overrides"),
    [
        ("auto", {"alpha": 0.15}),
        ("hsmk", {"coder": "lasso", "alpha": 9}),
        ("hsmk", {"dictionary": "l1", "alpha": 9}),
        ("llc", {"components": 20, "whitening": 0}),
        ("fisher", {"channels": "tone", "components": 0, "position": 0, "flips": "off"}),
        ("auto", {"channels": "sift", "kernel_weights": "uniform"}),
        ("deep", {"coder": "vlad", "dictionary_size": 64}),
    ],
)
@pytest.mark.filterwarnings("error")
def test_effective_or_unchanged_overrides_do_not_warn(method, overrides):
    assert resolve_settings(method, overrides) == apply_overrides(method, overrides)


@pytest.mark.parametrize(
    ("estimator_type", "fit_name"), [(ImageClassifier, "fit"), (ImageEncoder, "fit_transform")]
)
def test_estimators_warn_once(estimator_type, fit_name):
    estimator = estimator_type("bof", alpha=9, **FAST_SETTINGS)
    with pytest.warns(UnusedSettingWarning, match="alpha=9") as records:
        getattr(estimator, fit_name)(IMAGES, LABELS)
    assert len(records) == 1


def test_warning_is_attributed_to_caller_of_fit():
    with pytest.warns(UnusedSettingWarning) as records:
        ImageClassifier("bof", alpha=9, **FAST_SETTINGS).fit(IMAGES, LABELS)
    assert records[0].filename == __file__


@pytest.mark.filterwarnings("always::pyramatch.errors.UnusedSettingWarning")
@pytest.mark.parametrize("command", ["train", "evaluate"])
def test_commands_warn_once(command, run_cli, stripes_directory, tmp_path):
    options = ["-o", tmp_path / "model"] if command == "train" else []
    options += ["--method", "bof", *FAST_OPTIONS, "--set", "alpha=9", "--set", "turns=false"]
    status, _, stderr = run_cli(command, stripes_directory, *options)
    assert status == 0
    assert stderr.count("has no effect") == 1
    assert "warning: alpha=9 has no effect on the method bof" in stderr
