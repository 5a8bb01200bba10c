"""Models of the timm library run through transformers."""

import importlib.util
import json

import numpy as np
import pytest
import timm
import torch
import transformers
from numpy.testing import assert_allclose
from PIL import Image

from pyramatch import BackboneError
from pyramatch.descriptors.backbone.base import Backbone

SIDE = 64
PIXELS = np.random.default_rng(0).integers(0, 256, (SIDE, SIDE, 3), np.uint8)
TIMM_VIT = {"img_size": SIDE, "embed_dim": 12, "depth": 1, "num_heads": 2}


def save_timm_backbone(directory, architecture, **model_args):
    """Save a timm `architecture` with random weights in `directory`, and return the model."""
    torch.manual_seed(0)
    model = timm.create_model(architecture, **model_args).eval()
    model.pretrained_cfg |= {"mean": (0.3, 0.4, 0.5), "std": (0.2, 0.3, 0.4)}
    timm.models.save_for_hf(model, directory, model_args=model_args, safe_serialization=True)
    return model


@pytest.mark.parametrize(
    ("architecture", "model_args", "get_patches", "has_class_token"),
    [
        ("test_resnet", {}, lambda hidden: hidden.permute(1, 2, 0), False),
        ("vit_tiny_patch16_224", TIMM_VIT, lambda hidden: hidden[1:].reshape(4, 4, -1), True),
        (
            "vit_wee_patch16_reg1_gap_256",
            TIMM_VIT,
            lambda hidden: hidden[1:].reshape(4, 4, -1),
            False,
        ),
        (
            "swin_tiny_patch4_window7_224",
            {"img_size": SIDE, "embed_dim": 6, "depths": [1, 1], "num_heads": [1, 1]},
            lambda hidden: hidden,
            False,
        ),
    ],
)
def test_timm_tokens_equal_timm_features(
    tmp_path, architecture, model_args, get_patches, has_class_token
):
    model = save_timm_backbone(tmp_path, architecture, **model_args)
    config = model.pretrained_cfg | {"input_size": (3, SIDE, SIDE), "crop_pct": 1.0}
    transform = timm.data.create_transform(**timm.data.resolve_data_config(config))
    with torch.no_grad():
        hidden = model.forward_features(transform(Image.fromarray(PIXELS))[None])[0]
    patches = get_patches(hidden)
    global_token = hidden[0] if has_class_token else patches.mean((0, 1))
    backbone = Backbone.from_name(str(tmp_path), SIDE, "float32")
    [tokens] = backbone.compute_tokens([PIXELS.astype(np.float32) / 255], "float32")
    assert_allclose(tokens.patch_tokens, patches, atol=1e-4)
    assert_allclose(tokens.global_token[0, 0], global_token, atol=1e-4)


def test_timm_checkpoint_path_is_rejected(tmp_path):
    save_timm_backbone(tmp_path, "test_resnet")
    config_path = tmp_path / "config.json"
    config = json.loads(config_path.read_text())
    config_path.write_text(json.dumps(config | {"model_args": {"checkpoint_path": "model.pth"}}))
    with pytest.raises(BackboneError, match="checkpoint_path"):
        Backbone.from_name(str(tmp_path), SIDE, "float32")


def test_missing_timm_gives_install_command(tmp_path, monkeypatch):
    def raise_import_error(*args, **kwargs):
        raise ImportError("\nTimmWrapperConfig requires the timm library")

    save_timm_backbone(tmp_path, "test_resnet")
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name: name != "timm" and find_spec(name)
    )
    monkeypatch.setattr(transformers.AutoConfig, "from_pretrained", raise_import_error)
    with pytest.raises(BackboneError, match=r"needs timm; .*pip install"):
        Backbone.from_name(str(tmp_path), SIDE, "float32")
