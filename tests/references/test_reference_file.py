import json
import re
import zipfile

import numpy as np
import pytest

from pyramatch import ModelFileError, ReferenceSet, sample_references
from tests.synthetic_images import make_labeled_stripes

HEADER_MEMBER = "pyramatch-references.json"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("references") / "file"
    sample_references(*make_labeled_stripes(5), per_class=2).save(path)
    return path


@pytest.fixture
def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_archive(path, members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def test_round_trip_preserves_the_bytes(path, tmp_path):
    ReferenceSet.load(path).save(tmp_path / "resaved")
    assert (tmp_path / "resaved").read_bytes() == path.read_bytes()


def test_truncated_file_is_rejected(path, tmp_path):
    content = path.read_bytes()
    for length in range(64, len(content), 997):
        (tmp_path / "truncated").write_bytes(content[:length])
        with pytest.raises(ModelFileError, match="is truncated"):
            ReferenceSet.load(tmp_path / "truncated")


def test_flipped_bit_is_rejected_or_changes_nothing(path, tmp_path):
    content = path.read_bytes()
    for offset in [*range(0, len(content), 211), *range(len(content) - 600, len(content))]:
        damaged = bytearray(content)
        damaged[offset] ^= 1
        (tmp_path / "damaged").write_bytes(damaged)
        try:
            ReferenceSet.load(tmp_path / "damaged").save(tmp_path / "resaved")
        except ModelFileError:
            continue
        assert (tmp_path / "resaved").read_bytes() == content


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"format_version": 2}, "is in format 2, from a newer pyramatch"),
        ({"format_version": None}, "format_version is None; expected 1 to 1"),
        ({"labels": ["a", "a"]}, "labels is ['a', 'a']; expected a list with two or more classes"),
        ({"labels": ["a", "b"]}, "of shape (6, 576); expected float16 of shape (2, 576)"),
        ({"max_side": "300"}, "max_side is '300'; expected an integer or null"),
    ],
)
def test_invalid_header_is_rejected(fields, message, members, tmp_path):
    members[HEADER_MEMBER] = json.dumps(json.loads(members[HEADER_MEMBER]) | fields)
    with pytest.raises(ModelFileError, match=re.escape(message)):
        ReferenceSet.load(write_archive(tmp_path / "file", members))


def test_invalid_perceptual_hashes_are_rejected(members, tmp_path):
    members["fingerprints.bin"] = np.full((6, 576), 2, "<f2").tobytes()
    with pytest.raises(ModelFileError, match="has values from 2 to 2; expected -1 to 1"):
        ReferenceSet.load(write_archive(tmp_path / "file", members))


def test_compressed_archive_is_rejected(members, tmp_path):
    with pytest.raises(ModelFileError, match=r"it compresses \[.*\]; expected none"):
        ReferenceSet.load(write_archive(tmp_path / "file", members, zipfile.ZIP_DEFLATED))


def test_model_file_is_rejected(model_path):
    with pytest.raises(ModelFileError, match="not a pyramatch reference set"):
        ReferenceSet.load(model_path)
