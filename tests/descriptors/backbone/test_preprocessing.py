"""A backbone receives the pixel values that its own image processor gives."""

import hashlib
import json

import numpy as np
import pytest
import transformers
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from pyramatch import BackboneError, ImageClassifier, ImageEncoder, load
from pyramatch.descriptors.backbone.base import Backbone, get_runner
from pyramatch.descriptors.backbone.hub import Revision, find_revision
from tests.backbones import NORMALIZATION, VIT, save_backbone
from tests.synthetic_images import make_labeled_stripes

SIDE = 64
PIXELS = np.random.default_rng(0).integers(0, 256, (SIDE, SIDE, 3), np.uint8)
FLOAT_PIXELS = PIXELS.astype(np.float32) / 255
ARCHITECTURES = {
    "resnet": {"depths": [1], "hidden_sizes": [24], "embedding_size": 8},
    "efficientnet": {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128},
    "mobilevit": {"hidden_sizes": [8, 8, 8], "neck_hidden_sizes": [8] * 7},
    "vit": VIT | {"intermediate_size": 8, "image_size": SIDE},
}


def capture_input(backbone, side=SIDE, pixels=PIXELS):
    """Return the (3, side, side) `pixel_values` that `backbone` receives to encode `pixels`."""
    options = {"backbone": str(backbone), "backbone_side": side, "precision": "float32"}
    encoder = ImageEncoder("deep", **options).fit([pixels])
    inputs = []
    model = get_runner(find_revision(str(backbone)), "float32")._model
    with model.register_forward_pre_hook(
        lambda module, args, kwargs: inputs.append(kwargs["pixel_values"]), with_kwargs=True
    ):
        encoder.transform([pixels])
    return inputs[0][0].numpy()


def run_processor(directory):
    """Return the output for PIXELS of the image processor in `directory`, without resizing."""
    processor = transformers.AutoImageProcessor.from_pretrained(directory)
    options = {"do_resize": False, "do_center_crop": False, "do_pad": False}
    return processor(Image.fromarray(PIXELS), return_tensors="pt", **options)["pixel_values"][0]


def write_json(path, content):
    path.write_text(json.dumps(content))


@pytest.mark.parametrize(
    ("architecture", "processor_name", "options"),
    [
        ("efficientnet", "EfficientNet", {}),
        ("efficientnet", "EfficientNet", {"rescale_offset": True, "rescale_factor": 1 / 127.5}),
        ("efficientnet", "EfficientNet", {"include_top": False, **NORMALIZATION}),
        ("mobilevit", "MobileViT", {}),
        ("mobilevit", "MobileViT", {"do_flip_channel_order": False}),
        ("vit", "ViT", {"do_normalize": False}),
        ("vit", "ViT", {"do_rescale": False}),
        ("vit", "ViT", {"do_rescale": False, "do_normalize": False}),
        ("vit", "ViT", {"rescale_factor": 1 / 100, **NORMALIZATION}),
        ("vit", "ViT", {"image_mean": 0.4, "image_std": 0.3}),
        ("vit", "DINOv3ViT", {}),
        ("vit", "CLIP", {}),
        ("resnet", "ConvNext", {}),
        ("resnet", "PPLCNet", {}),
        ("resnet", "Sam", {"size": {"longest_edge": 16}, "pad_size": {"height": 64, "width": 64}}),
    ],
)
def test_input_equals_processor_output(tmp_path, architecture, processor_name, options):
    save_backbone(tmp_path, architecture, **ARCHITECTURES[architecture])
    getattr(transformers, f"{processor_name}ImageProcessor")(**options).save_pretrained(tmp_path)
    expected = run_processor(tmp_path).numpy()
    assert_allclose(capture_input(tmp_path), expected, atol=2e-6 * np.ptp(expected))


@pytest.mark.parametrize(
    "settings",
    [
        {"feature_extractor_type": "MobileViTFeatureExtractor", "size": 288, "crop_size": 256},
        {"do_flip_channel_order": True},
    ],
)
def test_omitted_settings_have_processor_defaults(tmp_path, settings):
    save_backbone(tmp_path, "mobilevit", **ARCHITECTURES["mobilevit"])
    write_json(tmp_path / "preprocessor_config.json", settings)
    assert_allclose(capture_input(tmp_path), FLOAT_PIXELS.transpose(2, 0, 1)[::-1], atol=1e-6)


def test_architecture_without_processor_class_follows_settings(tmp_path):
    save_backbone(tmp_path, "dinov2_with_registers")
    write_json(tmp_path / "preprocessor_config.json", NORMALIZATION | {"do_normalize": False})
    assert_allclose(capture_input(tmp_path), FLOAT_PIXELS.transpose(2, 0, 1), atol=1e-6)


@pytest.mark.parametrize("keep_preprocessor_file", [False, True])
def test_nested_processor_settings_take_precedence(tmp_path, keep_preprocessor_file):
    save_backbone(tmp_path)
    if not keep_preprocessor_file:
        (tmp_path / "preprocessor_config.json").unlink()
    settings = json.loads(transformers.SiglipImageProcessor().to_json_string())
    write_json(tmp_path / "processor_config.json", {"image_processor": settings})
    assert_allclose(capture_input(tmp_path), run_processor(tmp_path), atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"image_processor_type": "Siglip2ImageProcessor"}, r"expected \(6, 3, height, width\)"),
        ({"image_processor_type": "ViTImageProcessor", "rescale_factor": 0}, "not an affine map"),
        ({"auto_map": {"AutoImageProcessor": "custom.Processor"}}, "custom code"),
    ],
)
def test_unsupported_processor_is_rejected(tmp_path, settings, message):
    save_backbone(tmp_path, "dinov2_with_registers")
    write_json(tmp_path / "preprocessor_config.json", settings)
    with pytest.raises(BackboneError, match=message):
        Backbone.from_name(str(tmp_path), SIDE, "float32")


def test_pretrained_timm_backbone_receives_processor_output_and_classifies(tmp_path):
    name = "timm/resnet18.a1_in1k"
    try:
        find_revision(name)
    except BackboneError as error:
        pytest.skip(str(error))
    image = Image.new("RGB", (SIDE, SIDE), (30, 140, 250))
    expected = transformers.AutoImageProcessor.from_pretrained(name)(image)["pixel_values"][0]
    assert_allclose(capture_input(name, 224, np.array(image)), expected, atol=1e-5)
    images, labels = make_labeled_stripes(2)
    classifier = ImageClassifier("deep", backbone=name, backbone_side=SIDE).fit(images, labels)
    classifier.save(tmp_path / "model")
    assert load(tmp_path / "model").score(images, labels) == 1


@pytest.mark.parametrize("do_normalize", [True, False])
def test_model_trained_without_processor_keeps_its_input(tmp_path, do_normalize):
    """Such a model's digest covers only three files, and its training ignored `do_normalize`."""
    settings = NORMALIZATION | {"do_normalize": do_normalize}
    write_json(save_backbone(tmp_path) / "preprocessor_config.json", settings)
    names = ("config.json", "preprocessor_config.json", "model.safetensors")
    hashes = b"".join(hashlib.sha256((tmp_path / name).read_bytes()).digest() for name in names)
    revision = Revision(str(tmp_path), None, hashlib.sha256(hashes).hexdigest())
    mean = np.float32(NORMALIZATION["image_mean"])
    std = np.float32(NORMALIZATION["image_std"])
    expected = (FLOAT_PIXELS - mean) / std
    pixel_transform = get_runner(revision, "float32")._pixel_transform
    assert_array_equal(pixel_transform.apply(FLOAT_PIXELS), expected)
    assert np.array_equal(capture_input(tmp_path), expected.transpose(2, 0, 1)) == do_normalize
