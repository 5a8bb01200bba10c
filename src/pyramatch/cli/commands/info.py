"""`pyramatch info`."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from pyramatch.cli.options import JsonOption, ModelArgument
from pyramatch.cli.output.console import print_table
lazy from pyramatch.model import Model
lazy from pyramatch.persistence.model_file import load_model


def describe_model(model_path: ModelArgument, as_json: JsonOption = False) -> None:
    """Validate a saved model and describe it."""
    model = load_model(model_path)
    properties = _collect_properties(model, model_path)
    shares = model.extractor.compute_kernel_shares()
    weights = {name: round(share, 6) for name, share in shares.items()}
    settings = dataclasses.asdict(model.record.settings)
    classes = dict(zip(model.classes.tolist(), model.record.class_counts.tolist(), strict=True))
    if as_json:
        sections = {"kernel_weights": weights, "settings": settings, "classes": classes}
        print(json.dumps(properties | sections))
        return
    print_table((name.replace("_", " "), value) for name, value in properties.items())
    print()
    print_table([("blocks", "kernel weight"), *weights.items()])
    print()
    print_table([("setting", "value"), *settings.items()])
    print()
    print_table([("class", "training images"), *classes.items()])


def _collect_properties(model: Model, model_path: Path) -> dict[str, Any]:
    """Return the properties of `model` and of its file `model_path`, by their JSON keys."""
    properties = {
        "method": model.record.method,
        "training_images": model.record.image_count,
        "multilabel": model.head.is_multilabel,
        "head": model.head.type_name,
        "solver": model.record.solver,
        "support_vectors": model.head.support_vector_count,
        "features": model.kernel.feature_count,
        "channels": ",".join(model.extractor.parameters),
        "C": model.head.penalty,
        "seed": model.record.seed,
        "file_bytes": model_path.stat().st_size,
    }
    intensity_ranges = model.extractor.intensity_ranges
    if intensity_ranges.uint16:
        properties["range_of_16_bit_pixels"] = list(intensity_ranges.uint16)
    if intensity_ranges.other:
        properties["range_of_float_pixels"] = list(intensity_ranges.other)
    if reference := model.reference:
        properties["references"] = len(reference.perceptual_hashes)
        properties["dof"] = reference.similarity.dof
    if backbone := model.extractor.backbone:
        properties["backbone_commit"] = backbone.revision.commit
        properties["backbone_digest"] = backbone.revision.digest
    return properties
