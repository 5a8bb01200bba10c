"""The setting `head`."""

import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pyramatch import ImageClassifier, SettingError, load
from pyramatch.config.presets import METHODS
from pyramatch.config.resolve import build_config
from pyramatch.config.settings import CONSTRAINTS
from pyramatch.heads.registry import HEADS, select_head_type
from tests.synthetic_images import FAST_SETTINGS, make_labeled_stripes

IMAGES, LABELS = make_labeled_stripes(4)
TEST_IMAGES, _ = make_labeled_stripes(2, seed=1)


@pytest.mark.parametrize(
    ("method", "in_memory", "out_of_core"),
    [
        ("hsmk", "kernel_svm", "quantized_linear"),
        ("llc", "linear", "linear"),
        ("auto", "quantized_linear", "quantized_linear"),
        ("reference", "linear", "linear"),
    ],
)
def test_auto_selects_the_head_by_pipeline_and_image_count(method, in_memory, out_of_core):
    config = build_config(METHODS[method].settings)
    assert select_head_type(config, config.head.exact_limit) is HEADS[in_memory]
    assert select_head_type(config, config.head.exact_limit + 1) is HEADS[out_of_core]


@pytest.mark.parametrize(
    ("head", "parameters", "tolerance"),
    [
        ("kernel_svm", {"method": "hsmk"}, 0),
        ("kernel_svm", {"method": "llc"}, 1e-4),
        ("kernel_svm", {"method": "hsmk", "kernel": "linear"}, 1e-4),
        ("linear", {"method": "llc"}, 0),
        ("linear", {"method": "reference"}, 0),
        # Here, "auto" rounds the weights to int8.
        ("linear", {"method": "fisher"}, 5e-3),
        ("linear", {"method": "vlad", "exact_limit": 0}, 5e-3),
        ("quantized_linear", {"method": "vlad"}, 0),
        ("quantized_linear", {"method": "hsmk", "exact_limit": 0}, 0),
    ],
    ids=str,
)
def test_explicit_head_agrees_with_auto(head, parameters, tolerance, tmp_path):
    automatic = ImageClassifier(**parameters, **FAST_SETTINGS).fit(IMAGES, LABELS)
    explicit = ImageClassifier(head=head, **parameters, **FAST_SETTINGS).fit(IMAGES, LABELS)
    assert type(explicit._model.head) is HEADS[head]
    scores = explicit.decision_function(TEST_IMAGES)
    assert_allclose(scores, automatic.decision_function(TEST_IMAGES), rtol=0, atol=tolerance)
    explicit.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.head == head
    assert_array_equal(loaded.decision_function(TEST_IMAGES), scores)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"head": "liner"}, "unknown head 'liner'; did you mean linear"),
        ({"head": "x"}, "the heads are auto, quantized_linear, linear, kernel_svm"),
        ({"head": 3}, "head must be the name of a head, not 3"),
        ({"head": "kernel_svm"}, "settings; expected head=auto or quantized_linear or linear$"),
        ({"head": "linear", "method": "hsmk"}, "expected head=auto or kernel_svm$"),
        ({"head": "quantized_linear", "method": "llc"}, "head=auto or linear or kernel_svm$"),
        ({"head": "kernel_svm", "method": "reference"}, "expected head=auto or linear$"),
        ({"head": "kernel_svm", "method": "llc", "pooling": "signed-sum"}, "auto or linear$"),
        (
            {"head": "kernel_svm", "method": "hsmk", "exact_limit": 3},
            "on more than exact_limit=3 images; expected head=auto or quantized_linear$",
        ),
    ],
)
def test_invalid_head_is_rejected_before_any_image_is_read(parameters, message, tmp_path):
    # Reading these would raise `ImageError`.
    missing_paths = [tmp_path / f"{index}.png" for index in range(4)]
    with pytest.raises(SettingError, match=message):
        ImageClassifier(**parameters).fit(missing_paths, [0, 0, 1, 1])


@pytest.mark.parametrize("name", HEADS)
def test_description_of_the_setting_names_every_head(name):
    assert name in CONSTRAINTS["head"].description.replace(",", " ").split()
