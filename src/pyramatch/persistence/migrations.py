"""Conversion of files in earlier formats, before any other code reads them.

A migration maps the header and the names of the arrays, so it runs before an array is read.
"""

import re
from collections.abc import Callable
from typing import Any

FORMAT_VERSION = 2

type Header = dict[str, Any]
#: For each array's name in the header's format, its name in the file.
type ArrayNames = dict[str, str]

# The first pattern that matches a name in format 1 gives its name in format 2.
_V1_ARRAY_NAMES = {
    r"class_counts": r"training.class_counts",
    r"digests": r"training.content_hashes",
    r"(weights|bias)": r"head.\1",
    r"weights\.(.+)": r"head.quantized_weights.\1",
    r"units\.(.+)": r"head.quantization_scales.\1",
    r"support\.(.+)\.bits": r"head.support_vectors.\1.bitmap",
    r"support\.(.+)\.values": r"head.support_vectors.\1.values",
    r"support\.(.+)\.outer": r"head.support_vectors.\1.scales",
    r"references\.bits": r"reference_transform.features.bitmap",
    r"references\.values": r"reference_transform.features.values",
    r"references\.own": r"reference_transform.self_kernels",
    r"references\.fingerprints": r"reference_transform.perceptual_hashes",
    r"references\.(.+)": r"reference_transform.\1",
    r"(.+)\.(mean|axes)": r"extractor.\1.pca_\2",
    r"(.+)\.signs": r"extractor.\1.mirror_signs",
    r"(?s)(.*)": r"extractor.\1",
}


def migrate(header: Header, array_names: ArrayNames) -> tuple[Header, ArrayNames]:
    """Return `header` and `array_names` in the format `FORMAT_VERSION`."""
    while header["format_version"] < FORMAT_VERSION:
        header, array_names = _MIGRATIONS[header["format_version"]](header, array_names)
    return header, array_names


def migrate_v1_to_v2(header: Header, array_names: ArrayNames) -> tuple[Header, ArrayNames]:
    """Group `header` and `array_names` by stage, and tag the head and the reference transform."""
    names = {_rename_v1_array(name): stored for name, stored in array_names.items()}
    # Format 1 has no tag, but each head has its own arrays.
    head_type = "linear"
    if any(name.startswith("head.support_vectors.") for name in names):
        head_type = "kernel_svm"
    elif any(name.startswith("head.quantized_weights.") for name in names):
        head_type = "quantized_linear"

    kernel_weights = None
    if (weights := header["learned_weights"]) is not None:
        kernel_weights = {"theta": weights["theta"], "variance_shares": weights["shares"]}
    backbone = None
    if "backbone" in header:
        backbone = dict(header["backbone"])
        backbone["token_width"] = backbone.pop("width")
    reference_transform = None
    if "references" in header:
        references = header["references"]
        reference_transform = {
            "type": header["settings"]["reference_descriptor"],
            "classes": references["classes"],
            "uses_training_images": references["are_training_images"],
            "dof": references["dof"],
            "distance_unit": references["unit"],
        }
    intensities = header["intensities"]
    return {
        "format_version": 2,
        "written_by": header.get("written_by"),
        "method": header["method"],
        "settings": header["settings"],
        "classes": header["classes"],
        "training": {"seed": header["seed"], "image_count": header["training_images"]},
        "extractor": {
            "channels": header["channels"],
            "intensity_ranges": {"uint16": intensities["words"], "other": intensities["other"]},
            "kernel_weights": kernel_weights,
            "backbone": backbone,
        },
        "reference_transform": reference_transform,
        "head": {
            "type": head_type,
            "logit_scale": header["slope"],
            "is_multilabel": header["multilabel"],
            "penalty": header["C"],
        },
    }, names


def _rename_v1_array(name: str) -> str:
    return next(
        match.expand(template)
        for pattern, template in _V1_ARRAY_NAMES.items()
        if (match := re.fullmatch(pattern, name))
    )


#: By the version that they read.
_MIGRATIONS: dict[int, Callable[[Header, ArrayNames], tuple[Header, ArrayNames]]] = {
    1: migrate_v1_to_v2
}
