"""A backbone's revision depends on exactly the files that determine its tokens."""

import json

import pytest
import transformers

from pyramatch.descriptors.backbone.hub import find_revision
from tests.backbones import NORMALIZATION, save_backbone


@pytest.mark.parametrize("keep_preprocessor_file", [False, True])
def test_digest_depends_on_nested_processor_settings(tmp_path, keep_preprocessor_file):
    save_backbone(tmp_path)
    if not keep_preprocessor_file:
        (tmp_path / "preprocessor_config.json").unlink()
    processor_path = tmp_path / "processor_config.json"
    settings = json.loads(transformers.SiglipImageProcessor().to_json_string())
    processor_path.write_text(json.dumps({"image_processor": settings}))
    original_digest = find_revision(str(tmp_path)).digest
    processor_path.write_text(json.dumps({"image_processor": NORMALIZATION}))
    assert find_revision(str(tmp_path)).digest != original_digest


def test_processor_file_without_image_settings_is_ignored(tmp_path):
    expected = find_revision(str(save_backbone(tmp_path)))
    processor_path = tmp_path / "processor_config.json"
    processor_path.write_text(json.dumps({"processor_class": "CLIPProcessor"}))
    assert find_revision(str(tmp_path)) == expected
