import contextlib
import os
from pathlib import Path

import numpy as np
import pytest

from pyramatch import HardwareError, ImageClassifier
from pyramatch.kernels.block_matrix import BlockMatrix
from pyramatch.storage.spill_file import SpillFile
from pyramatch.training.shards import ShardStore
from tests.synthetic_images import FAST_SETTINGS, make_labeled_stripes

SHARD_SIZE = 64
CELL_COUNT = 3


def make_shard(sparse_dtype, rng):
    """Return a part of sparse codes and a part of dense int8 values, with random scales."""
    sparse = (rng.random((SHARD_SIZE, 3003)) < 0.05).astype(sparse_dtype)
    dense = np.full((SHARD_SIZE, 6), -3, np.int8)
    return [
        BlockMatrix(
            values,
            values.shape[1] // CELL_COUNT,
            rng.random(SHARD_SIZE),
            rng.random((SHARD_SIZE, CELL_COUNT)),
        )
        for values in (sparse, dense)
    ]


def test_shards_are_lossless_and_compact_and_leave_no_file(tmp_path, monkeypatch):
    monkeypatch.setenv("PYRAMATCH_SPILL_DIR", str(tmp_path))
    rng = np.random.default_rng(0)
    shards = [make_shard(dtype, rng) for dtype in (np.uint16, np.float32, np.uint16)]
    row_count = len(shards) * SHARD_SIZE
    with contextlib.closing(SpillFile()) as spill_file:
        store = ShardStore(spill_file, row_count)
        for shard in shards:
            store.append(shard)
        for index in (2, 0, 1):
            np.testing.assert_equal(store.read(index), shards[index])
        assert store.row_slices == [slice(0, 64), slice(64, 128), slice(128, 192)]
        assert spill_file.size < 1000 * row_count
        assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(not os.access("/dev/full", os.W_OK), reason="no device that is always full")
def test_disk_that_fills_during_training_raises_hardware_error(monkeypatch):
    with Path("/dev/full").open("r+b") as full_device:
        monkeypatch.setattr("tempfile.TemporaryFile", lambda **options: full_device)
        with pytest.raises(HardwareError, match="cannot write more"):
            ImageClassifier("hsmk", exact_limit=0, **FAST_SETTINGS).fit(*make_labeled_stripes(12))
