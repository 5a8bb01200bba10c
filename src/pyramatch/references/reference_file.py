"""The reference set file: a ZIP archive of PNG images. See docs/model-file.md."""

import io
import json
import reprlib
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch.datasets.targets import Labels
from pyramatch.errors import ModelFileError
from pyramatch.images.perceptual_hash import HASH_LENGTH
from pyramatch.storage.atomic_write import write_atomically
from pyramatch.storage.format_checks import (
    check_file_signature,
    check_format_version,
    create_version_header,
    report_invalid_contents,
    require,
)
from pyramatch.storage.state import State

FORMAT_VERSION = 1
_HEADER_MEMBER = "pyramatch-references.json"
_HASH_MEMBER = "fingerprints.bin"
_IMAGE_MEMBER = "images/{:06}.png"


class ReferenceArchive(NamedTuple):
    """The fields of a `ReferenceSet` whose images are the bytes of PNG files."""

    images: Sequence[Any]
    labels: Labels
    perceptual_hashes: Array
    max_side: int | None


def write_reference_file(path: Path, contents: ReferenceArchive) -> None:
    """Write `contents` to `path` atomically. Equal contents give equal bytes."""
    header = {
        **create_version_header(FORMAT_VERSION),
        "max_side": contents.max_side,
        "labels": contents.labels.classes[contents.labels.targets].tolist(),
    }
    members = {
        _HEADER_MEMBER: json.dumps(header).encode(),
        _HASH_MEMBER: contents.perceptual_hashes.astype("<f2").tobytes(),
        **{_IMAGE_MEMBER.format(index): image for index, image in enumerate(contents.images)},
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, member in members.items():
            archive.writestr(zipfile.ZipInfo(name), member)  # `ZipInfo` omits the current time.
    write_atomically(path, buffer.getvalue())


def read_reference_file(path: Path) -> ReferenceArchive:
    """Return the contents of `path`, or raise `ModelFileError` if the file is unusable."""
    check_file_signature(path, _HEADER_MEMBER, "reference set")
    try:
        with report_invalid_contents(path), zipfile.ZipFile(path) as archive:
            # A compressed member could declare any size.
            compressed = [info.filename for info in archive.infolist() if info.compress_type]
            require(not compressed, f"it compresses {reprlib.repr(compressed)}; expected none")
            state = State(json.loads(archive.read(_HEADER_MEMBER)))
            check_format_version(path, state.header, FORMAT_VERSION)
            labels = state.get_field("labels", "a list with two or more classes", _are_valid_labels)
            max_side = state.get_field(
                "max_side", "an integer or null", lambda value: isinstance(value, int | None)
            )
            hashes = np.frombuffer(archive.read(_HASH_MEMBER), "<f2").reshape(-1, HASH_LENGTH)
            state.arrays[_HASH_MEMBER] = hashes
            state.get_array(_HASH_MEMBER, (len(labels), HASH_LENGTH), np.float16, bounds=(-1, 1))
            images = [archive.read(_IMAGE_MEMBER.format(index)) for index in range(len(labels))]
    except (zipfile.BadZipFile, EOFError, OSError, RuntimeError) as error:
        raise ModelFileError(f"{path} is truncated or damaged") from error
    return ReferenceArchive(images, Labels.from_values(list(map(str, labels))), hashes, max_side)


def _are_valid_labels(labels: Any) -> bool:
    is_flat_list = isinstance(labels, list) and all(map(np.isscalar, labels))
    return is_flat_list and len(set(map(str, labels))) >= 2
