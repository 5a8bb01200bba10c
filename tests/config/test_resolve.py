import dataclasses

import pytest

from pyramatch.config.overrides import apply_overrides
from pyramatch.config.resolve import build_config


def resolve_config(method, **overrides):
    return build_config(apply_overrides(method, overrides))


def get_stage_configs(config):
    """Return the configuration of each stage of the `PipelineConfig` `config` by name."""
    extractor = config.extractor
    stages = {field.name: getattr(extractor, field.name) for field in dataclasses.fields(extractor)}
    return stages | {"reference": config.reference, "head": config.head}


@pytest.mark.parametrize(
    ("method", "overrides", "expected_stages"),
    [
        ("hsmk", {"max_side": 100}, {"image"}),
        ("deep", {"precision": "float32"}, {"backbone"}),
        ("hsmk", {"dictionary_samples": 100}, {"sampling"}),
        ("hsmk", {"step": 2}, {"channels"}),
        ("hsmk", {"dictionary_iterations": 2}, {"channels"}),
        ("hsmk", {"coder": "llc"}, {"pooling"}),
        ("hsmk", {"whitening": 0}, {"pooling"}),
        ("fisher", {"whitening": 0}, {"channels"}),
        ("hsmk-sc", {"alpha": 1}, {"channels", "pooling"}),
        ("hsmk", {"resolutions": 2}, {"sampling", "kernel"}),
        ("spm", {"resolutions": 2}, {"kernel"}),
        ("reference", {"dof": 3}, {"reference"}),
        ("hsmk", {"C": 1}, {"head"}),
    ],
)
def test_setting_changes_only_stages_that_read_it(method, overrides, expected_stages):
    before = get_stage_configs(resolve_config(method))
    after = get_stage_configs(resolve_config(method, **overrides))
    assert {name for name in before if before[name] != after[name]} == expected_stages
    # A cache key is the hash of the `repr`.
    assert {name for name in before if repr(before[name]) != repr(after[name])} == expected_stages


def test_specs_with_equal_fields_have_different_cache_keys():
    channels = resolve_config("hsmk", channels="sift,coarse").extractor.channels
    assert vars(channels["sift"].descriptor) == vars(channels["coarse"].descriptor)
    assert repr(channels["sift"]) != repr(channels["coarse"])


@pytest.mark.parametrize(
    ("name", "dictionary_size", "dimension", "levels", "is_mirrored"),
    [
        ("sift", 256, 64, 2, True),
        ("coarse", 256, 64, 2, True),
        ("pixels", 128, 24, 2, True),
        ("color", 128, 32, 2, True),
        ("tone", 16, 2, 1, False),
        ("detail", 128, 24, 1, True),
    ],
)
def test_descriptor_limits_settings_of_its_channel(
    name, dictionary_size, dimension, levels, is_mirrored
):
    extractor = resolve_config("auto").extractor
    points = extractor.channels[name].points
    assert points.dictionary_size == dictionary_size
    assert points.dimension == dimension
    assert points.is_mirrored == is_mirrored
    assert extractor.pooling[name].levels == levels


def test_global_token_bypasses_projection_and_dictionary():
    config = resolve_config("deep", coder="vlad", dictionary_size=4, components=8).extractor
    config = config.with_token_width(32)
    assert config.channels["global"].get_parameter_shapes() == {}
    assert config.count_features("global") == 32
    assert config.channels["patches"].get_parameter_shapes() == {
        "pca_mean": (32,),
        "pca_axes": (8, 32),
        "dictionary": (4, 8),
    }
