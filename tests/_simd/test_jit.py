"""Compilation and its disk cache, in new processes."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import llvmlite.binding
import pytest

import pyramatch

HOST_FEATURES = llvmlite.binding.get_host_cpu_features()
INTERSECTION_SCRIPT = (
    "import pyramatch; print(pyramatch.intersection_kernel([[1, 5]], [[3, 2]])[0, 0])"
)


def run_python(*arguments, **environment):
    """Run Python with `arguments` and the extra `environment`, and assert that it succeeds."""
    result = subprocess.run(
        [sys.executable, *arguments],
        cwd=Path(__file__).parents[2],
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.fixture
def package_copy(tmp_path, monkeypatch):
    """An uncompiled copy of the package, which subprocesses import and cache their code in."""
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    ignore = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(Path(pyramatch.__file__).parent, tmp_path / "pyramatch", ignore=ignore)


def append_line(path, line):
    with path.open("a") as file:
        file.write(f"{line}\n")


@pytest.mark.parametrize(
    ("cpu_name", "features"),
    [
        ("generic", ""),
        ("haswell", "avx2"),
        ("haswell", "avx2 avxvnni"),
        ("skylake-avx512", "avx512bw"),
    ],
)
def test_compiled_functions_pass_on_other_processors(cpu_name, features):
    if not all(HOST_FEATURES.get(feature) for feature in features.split()):
        pytest.skip(f"this processor lacks one of: {features}")
    flags = ",".join(f"+{feature}" for feature in features.split())
    result = run_python(
        "-m", "pytest", "-qxm", "compiled", NUMBA_CPU_NAME=cpu_name, NUMBA_CPU_FEATURES=flags
    )
    assert " passed" in result.stdout


def test_functions_run_without_writable_cache_directory(package_copy):
    # Not even root can create a directory where a file has its name.
    for directory in [package_copy, *package_copy.glob("**/")]:
        (directory / "__pycache__").touch()
    unwritable = str(package_copy / "__pycache__")
    result = run_python("-c", INTERSECTION_SCRIPT, HOME=unwritable, XDG_CACHE_HOME=unwritable)
    assert result.stdout == "3.0\n"
    assert re.fullmatch("Compiling .* Every run will.*\n", result.stderr)
    assert not list(package_copy.parent.rglob("*.nbi"))


def test_cache_is_reused_until_an_inlined_dependency_changes(package_copy):
    first_run = run_python("-c", INTERSECTION_SCRIPT)
    assert first_run.stdout == "3.0\n"
    assert re.fullmatch("Compiling .* Later runs .*\n", first_run.stderr)
    assert list(package_copy.rglob("*.nbi"))

    cached_run = run_python("-c", INTERSECTION_SCRIPT)
    assert cached_run.stdout == "3.0\n"
    assert cached_run.stderr == ""

    append_line(package_copy / "_simd/intrinsics.py", "minimum = maximum")
    assert run_python("-c", INTERSECTION_SCRIPT).stdout == "8.0\n"


def test_edit_to_file_without_compiled_code_recompiles(package_copy):
    (package_copy / "probe.py").write_text(
        "from pyramatch._simd.jit import jit\n"
        "from pyramatch._simd.target import LANES\n"
        "print(jit(lambda: LANES)())\n"
    )
    assert run_python("-c", "import pyramatch.probe").stdout in ("8\n", "16\n")
    append_line(package_copy / "_simd/target.py", "LANES = 4")
    assert run_python("-c", "import pyramatch.probe").stdout == "4\n"
