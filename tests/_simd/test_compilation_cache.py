"""A damaged, stale or unwritable compilation cache only costs a recompilation."""

import ast
import errno
import os
import pickle
import shutil
from pathlib import Path

import numba
import numpy as np
import pytest

import pyramatch
from pyramatch._simd import jit
from pyramatch._simd.compilation_cache import find_dependencies

PACKAGE_DIRECTORY = Path(pyramatch.__file__).parent


def triple_value(value):
    return 3 * value


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(jit._NOTICE, "has_reported_write_failure", False)
    return tmp_path


def is_cache_hit(value=5):
    """Call a new dispatcher, as a new process would, and return whether it loaded cached code."""
    dispatcher = jit.jit(triple_value)
    assert dispatcher(value) == 3 * value
    return bool(dispatcher.stats.cache_hits)


def flip_middle_bit(content):
    damaged = bytearray(content)
    damaged[len(damaged) // 2] ^= 1
    return bytes(damaged)


CORRUPTIONS = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "last_byte_missing": lambda content: content[:-1],
    "zero_filled": lambda content: bytes(len(content)),
    "random": lambda content: np.random.default_rng(0).bytes(len(content)),
    "bit_flip": flip_middle_bit,
    "other_pickle": lambda content: pickle.dumps([1, 2, 3]),
}


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_damaged_file_is_recompiled_and_repaired(cache_directory, suffix, corruption):
    assert not is_cache_hit()
    (path,) = cache_directory.rglob(f"*.{suffix}")
    path.write_bytes(CORRUPTIONS[corruption](path.read_bytes()))
    assert [is_cache_hit(), is_cache_hit()] == [False, True]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_directory_instead_of_file_is_a_cache_miss(cache_directory, suffix):
    is_cache_hit()
    (path,) = cache_directory.rglob(f"*.{suffix}")
    path.unlink()
    path.mkdir()
    assert not is_cache_hit()


def test_data_file_of_another_signature_is_not_loaded(cache_directory):
    """Two processes that both find no index write their data to the same file."""
    is_cache_hit(0.5)
    (index_path,) = cache_directory.rglob("*.nbi")
    float_index = index_path.read_bytes()
    index_path.unlink()
    is_cache_hit(5)
    index_path.write_bytes(float_index)
    assert not is_cache_hit(0.5)


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_write_failure_is_reported_once(cache_directory, monkeypatch, caplog, suffix):
    replace_file = os.replace

    def replace_or_fail(source, destination):
        if destination.endswith(suffix):
            raise OSError(errno.ENOSPC, "No space left on device")
        replace_file(source, destination)

    monkeypatch.setattr(os, "replace", replace_or_fail)
    assert [is_cache_hit(), is_cache_hit()] == [False, False]
    assert caplog.text.count("No space left on device") == 1
    assert not list(cache_directory.rglob("*.tmp.*"))


def test_cache_directory_can_be_removed_after_import(cache_directory):
    dispatcher = jit.jit(triple_value)
    shutil.rmtree(cache_directory)
    cache_directory.touch()
    assert dispatcher(5) == 15


def find_imported_files(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        module_names = []
        if isinstance(node, ast.Import):
            module_names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            module_names = [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
        for name in module_names:
            file = PACKAGE_DIRECTORY.parent.joinpath(*name.split(".")).with_suffix(".py")
            if file.is_file():
                yield file


def test_dependencies_include_every_import():
    for path in PACKAGE_DIRECTORY.rglob("*.py"):
        assert set(find_imported_files(path)) <= find_dependencies(path), path


def test_dependencies_are_transitive_and_exclude_unrelated_files():
    dependencies = find_dependencies(PACKAGE_DIRECTORY / "coding/sparse/omp.py")
    assert PACKAGE_DIRECTORY / "_simd/target.py" in dependencies
    unrelated_path = PACKAGE_DIRECTORY / "coding/sparse/lasso.py"
    assert unrelated_path.is_file()
    assert unrelated_path not in dependencies


def test_doctest_imports_are_not_dependencies(tmp_path):
    path = tmp_path / "module.py"
    path.write_text('"""\n>>> import pyramatch\n>>> from pyramatch import omp\n"""\n')
    assert find_dependencies(path) == {path}
