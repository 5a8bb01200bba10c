"""Raw access to model files, for tests that edit their header or arrays."""

import functools
import json
import operator
import zlib

import numpy as np
import safetensors.numpy

from pyramatch.storage.state import State

_METADATA_KEY = "pyramatch-model"


def read_model_file(path):
    """Return the header and the arrays of `path` as they are stored, without the checksum."""
    with safetensors.safe_open(path, framework="np") as file:
        header = json.loads(file.metadata()[_METADATA_KEY])
    arrays = safetensors.numpy.load_file(path)
    del arrays["checksum"]
    return State(header, arrays)


def write_model_file(path, state):
    """Write `state` to `path` with a valid checksum, as docs/model-file.md defines it."""
    header_text = json.dumps(state.header)
    arrays = {name: np.ascontiguousarray(state.arrays[name]) for name in sorted(state.arrays)}
    content = b"".join([header_text.encode(), *(array.tobytes() for array in arrays.values())])
    arrays["checksum"] = np.array([zlib.crc32(content)], np.uint32)
    safetensors.numpy.save_file(arrays, path, {_METADATA_KEY: header_text})


def locate_field(header, field_path):
    """Return the object in `header` that holds the dotted `field_path`, and the key within it."""
    *section_names, key = field_path.split(".")
    return functools.reduce(operator.getitem, section_names, header), key


def set_fields(values):
    """Return an edit of a `State` that assigns `values` to the header fields at their paths."""

    def edit_state(state):
        for field_path, value in values.items():
            section, key = locate_field(state.header, field_path)
            section[key] = value

    return edit_state


def delete_field(field_path):
    """Return an edit of a `State` that removes the header field at `field_path`."""
    return lambda state: operator.delitem(*locate_field(state.header, field_path))


def map_array(name, function):
    """Return an edit of a `State` that replaces the array `name` by `function` of a copy of it."""
    return lambda state: state.arrays.update({name: function(state.arrays[name].copy())})


def delete_array(name):
    """Return an edit of a `State` that removes the array `name`."""
    return lambda state: state.arrays.pop(name)


def edit_model_file(path, edit_state):
    """Apply `edit_state` to the model file `path`, and update its checksum."""
    state = read_model_file(path)
    edit_state(state)
    write_model_file(path, state)
