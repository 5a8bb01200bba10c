import hashlib
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pyramatch.storage.disk_cache import DiskCache

CORRUPTIONS = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[:-1],
    "zero_filled": lambda content: bytes(len(content)),
    "last_byte_changed": lambda content: content[:-1] + b"x",
}


def make_key(index):
    return hashlib.sha256(str(index).encode()).digest()


def make_arrays(value):
    return [np.full(1000, value, np.uint16)]


def get_entry_path(directory, index):
    return directory / f"{make_key(index).hex()}.arrays"


def get_total_bytes(directory):
    return sum(path.stat().st_size for path in directory.iterdir())


def test_round_trip_preserves_order_and_dtypes(tmp_path):
    arrays = [np.arange(24, dtype=np.float32).reshape(4, 6).T[::2], *map(np.atleast_1d, range(11))]
    DiskCache(tmp_path / "new/directory", 10**6).put(make_key(0), arrays)
    cache = DiskCache(tmp_path / "new/directory", 10**6)
    for actual, expected in zip(cache.get(make_key(0)), arrays, strict=True):
        assert_array_equal(actual, expected, strict=True)
    assert cache.get(make_key(1)) == []


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_damaged_entry_is_a_miss_and_can_be_rewritten(tmp_path, corruption):
    cache = DiskCache(tmp_path, 10**6)
    cache.put(make_key(0), make_arrays(7))
    (path,) = tmp_path.iterdir()
    path.write_bytes(CORRUPTIONS[corruption](path.read_bytes()))
    assert cache.get(make_key(0)) == []
    cache.put(make_key(0), make_arrays(7))
    assert_array_equal(cache.get(make_key(0)), make_arrays(7))


def test_entry_renamed_to_another_key_is_a_miss(tmp_path):
    cache = DiskCache(tmp_path, 10**6)
    cache.put(make_key(0), make_arrays(7))
    get_entry_path(tmp_path, 0).rename(get_entry_path(tmp_path, 1))
    assert cache.get(make_key(1)) == []


def test_least_recently_used_entries_are_evicted_at_size_limit(tmp_path):
    for run_index in range(3):
        cache = DiskCache(tmp_path, 50_000)
        for index in range(40 * run_index, 40 * run_index + 40):
            cache.put(make_key(index), make_arrays(index))
            # The file system's timestamps are too coarse to order these writes.
            os.utime(get_entry_path(tmp_path, index), (index, index))
            assert cache.get(make_key(0))
            assert get_total_bytes(tmp_path) <= 50_000
    assert [index for index in (1, 90, 105, 119) if cache.get(make_key(index))] == [105, 119]


def test_entry_over_size_limit_is_skipped_without_eviction(tmp_path):
    cache = DiskCache(tmp_path, 50_000)
    cache.put(make_key(0), make_arrays(0))
    cache.put(make_key(1), [np.zeros(50_000)])
    assert cache.get(make_key(1)) == []
    assert cache.get(make_key(0))


def test_eviction_deletes_partial_files_but_no_foreign_files(tmp_path):
    for name in ("thesis.arrays", f".pyramatch-{'0' * 16}.part"):
        (tmp_path / name).write_bytes(bytes(9000))
    DiskCache(tmp_path, 5000).put(make_key(0), make_arrays(0))
    assert set(tmp_path.iterdir()) == {tmp_path / "thesis.arrays", get_entry_path(tmp_path, 0)}


def test_concurrent_caches_in_one_directory_read_correct_entries(tmp_path):
    def count_hits(seed):
        cache = DiskCache(tmp_path, 100_000)
        hit_count = 0
        for index in np.random.default_rng(seed).integers(70, size=400):
            if arrays := cache.get(make_key(index)):
                assert_array_equal(arrays, make_arrays(index))
                hit_count += 1
            cache.put(make_key(index), make_arrays(index))
        return hit_count

    with ThreadPoolExecutor(3) as executor:
        assert min(executor.map(count_hits, range(3))) > 50


def test_unwritable_directory_warns_once(tmp_path):
    (tmp_path / "file").touch()
    cache = DiskCache(tmp_path / "file/subdirectory", 10**6)
    with pytest.warns(UserWarning, match="nothing more is cached"):
        cache.put(make_key(0), make_arrays(0))
    # A second warning would fail the test, since pytest turns warnings into errors.
    cache.put(make_key(1), make_arrays(1))
    assert cache.get(make_key(0)) == []
