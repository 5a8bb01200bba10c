"""Tiny backbones with random weights, saved in the layout of the Hugging Face Hub."""

import json

VIT = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 14}
NORMALIZATION = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.25, 0.3]}
_DEFAULT_CONFIG = VIT | {"image_size": 56, "intermediate_size": 64, "initializer_range": 0.3}


def save_backbone(directory, model_type="dinov2", seed=0, **config_options):
    """Save a `model_type` with weights drawn from `seed` in `directory`, and return `directory`."""
    import torch
    from transformers import AutoConfig, AutoModel

    torch.manual_seed(seed)
    config = AutoConfig.for_model(model_type, **(config_options or _DEFAULT_CONFIG))
    AutoModel.from_config(config).save_pretrained(directory)
    (directory / "preprocessor_config.json").write_text(json.dumps(NORMALIZATION))
    return directory
