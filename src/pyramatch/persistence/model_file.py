"""The model file: arrays and a JSON header in a safetensors container. See docs/model-file.md."""

import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from pyramatch._runtime.arrays import Array
from pyramatch.descriptors.backbone.hub import locate_backbone_files
from pyramatch.errors import ModelFileError
from pyramatch.model import Model
from pyramatch.persistence.migrations import FORMAT_VERSION, migrate
from pyramatch.persistence.schema import deserialize_model, parse_header, serialize_model
from pyramatch.storage.atomic_write import write_atomically
from pyramatch.storage.format_checks import (
    UnsupportedFeatureError,
    check_file_signature,
    check_format_version,
    create_version_header,
    report_invalid_contents,
    require,
)
from pyramatch.storage.state import State

_METADATA_KEY = "pyramatch-model"
_CHECKSUM_NAME = "checksum"


def save_model(model: Model, path: Path) -> None:
    """Write `model` to `path` atomically. The same model always gives the same bytes."""
    state = serialize_model(model)
    header_text = json.dumps(create_version_header(FORMAT_VERSION) | state.header)
    # safetensors would store the memory of a strided array in its physical order.
    arrays = {name: np.ascontiguousarray(array) for name, array in state.arrays.items()}
    arrays[_CHECKSUM_NAME] = compute_checksum(header_text, arrays)
    write_atomically(path, safetensors.numpy.save(arrays, {_METADATA_KEY: header_text}))


def load_model(path: Path) -> Model:
    """Return the validated model in `path`, or raise `ModelFileError`.

    If its backbone is unavailable in the recorded revision, this raises `BackboneError`.
    """
    check_file_signature(path, f'"{_METADATA_KEY}"', "model")
    try:
        with report_invalid_contents(path):
            model = _read_model(path)
    except safetensors.SafetensorError as error:
        raise ModelFileError(f"{path} is truncated or damaged") from error
    if backbone := model.extractor.backbone:
        locate_backbone_files(backbone.revision)
    return model


def _read_model(path: Path) -> Model:
    with safetensors.safe_open(path, framework="np") as file:
        stored_header = json.loads(file.metadata()[_METADATA_KEY])
        check_format_version(path, stored_header, FORMAT_VERSION)
        stored_names = set(file.keys()) - {_CHECKSUM_NAME}
        header, names = migrate(stored_header, {name: name for name in stored_names})
        try:
            model_header = parse_header(State(header))
        except UnsupportedFeatureError:
            _read_arrays(file)  # An unknown name can also come from a damaged header.
            raise
        stored_arrays = _read_arrays(file)
    arrays = {name: stored_arrays[stored_name] for name, stored_name in names.items()}
    return deserialize_model(State(header, arrays), model_header)


def _read_arrays(file: Any) -> dict[str, Array]:
    """Return the arrays of the open safetensors `file`, after verifying its checksum."""
    arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    stored = State(arrays=arrays).get_array(_CHECKSUM_NAME, (1,), np.uint32).item()
    del arrays[_CHECKSUM_NAME]
    actual = compute_checksum(file.metadata()[_METADATA_KEY], arrays).item()
    require(actual == stored, f"its checksum is {actual:08x}; expected {stored:08x}")
    return arrays


def compute_checksum(header_text: str, arrays: dict[str, Array]) -> Array:
    """Return the (1,) uint32 CRC-32 of `header_text`, and then of `arrays` in name order."""
    checksum = zlib.crc32(header_text.encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].ravel().data, checksum)
    return np.array([checksum], np.uint32)
