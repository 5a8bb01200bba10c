"""Limits are read from a mock of /proc/self and of the cgroup mounts."""

from types import SimpleNamespace

import pytest

from pyramatch._runtime.system_limits import get_cpu_count, get_memory_limit

AFFINITY_CPU_COUNT = 8
PHYSICAL_MEMORY = 16 * 10**9
NO_MEMORY_LIMIT_V1 = 9223372036854771712
ROOT_MOUNT = "20 1 8:1 / / rw - ext4 /dev/sda1 rw"
MOUNT_V2 = "30 20 0:26 {root} {directory} rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
MEMORY_MOUNT_V1 = "31 20 0:27 {root} {directory} rw,nosuid - cgroup cgroup rw,memory"
CPU_MOUNT_V1 = "32 20 0:28 {root} {directory} rw,nosuid - cgroup cgroup rw,cpu,cpuacct"


@pytest.fixture(autouse=True)
def mock_hardware(monkeypatch):
    monkeypatch.setattr("os.process_cpu_count", lambda: AFFINITY_CPU_COUNT)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=PHYSICAL_MEMORY))


def write_cgroups(process_directory, cgroups, mount, mount_root, files):
    """Write the procfs files of a process in `cgroups`, and `files` under one cgroup `mount`."""
    mount_point = process_directory / "mount"
    for name, content in files.items():
        (mount_point / name).parent.mkdir(parents=True, exist_ok=True)
        (mount_point / name).write_text(f"{content}\n")
    cgroup_mount = mount.format(root=mount_root, directory=mount_point)
    (process_directory / "mountinfo").write_text(f"{ROOT_MOUNT}\n{cgroup_mount}\n")
    (process_directory / "cgroup").write_text(f"{cgroups}\n")


@pytest.mark.parametrize(
    ("cgroup", "files", "expected"),
    [
        ("/", {"memory.max": 500}, 500),
        ("/", {"memory.max": "max"}, PHYSICAL_MEMORY),
        ("/a/b", {"a/memory.max": 700, "a/b/memory.max": "max"}, 700),
        ("/a/b", {"a/memory.max": 700, "a/b/memory.max": 300}, 300),
        ("/a", {"sibling/memory.max": 1}, PHYSICAL_MEMORY),
    ],
)
def test_memory_limit_is_lowest_cgroup_v2_limit(cgroup, files, expected, tmp_path):
    write_cgroups(tmp_path, f"0::{cgroup}", MOUNT_V2, "/", files)
    assert get_memory_limit(tmp_path) == expected


@pytest.mark.parametrize(
    ("cgroups", "mount_root", "files", "expected"),
    [
        ("4:memory:/job:1\n1:cpu:/\n0::/", "/", {"job:1/memory.limit_in_bytes": 9}, 9),
        ("4:memory:/", "/", {"memory.limit_in_bytes": NO_MEMORY_LIMIT_V1}, PHYSICAL_MEMORY),
        ("4:memory:/docker/a", "/docker/a", {"memory.limit_in_bytes": 800}, 800),
        ("4:memory:/docker/a/b", "/docker/a", {"b/memory.limit_in_bytes": 600}, 600),
        ("4:memory:/", "/pod/a", {"memory.stat": "rss 1\nhierarchical_memory_limit 4"}, 4),
    ],
)
def test_memory_limit_is_lowest_cgroup_v1_limit(cgroups, mount_root, files, expected, tmp_path):
    write_cgroups(tmp_path, cgroups, MEMORY_MOUNT_V1, mount_root, files)
    assert get_memory_limit(tmp_path) == expected


def test_memory_limit_is_physical_memory_without_cgroups(tmp_path):
    assert get_memory_limit(tmp_path) == PHYSICAL_MEMORY


@pytest.mark.parametrize(
    ("cgroup", "files", "expected"),
    [
        ("/", {"cpu.max": "200000 100000"}, 2),
        ("/", {"cpu.max": "125000 50000"}, 3),
        ("/", {"cpu.max": "1000 100000"}, 1),
        ("/", {"cpu.max": "6400000 100000"}, AFFINITY_CPU_COUNT),
        ("/", {"cpu.max": "max 100000"}, AFFINITY_CPU_COUNT),
        ("/", {"cpu.max": ""}, AFFINITY_CPU_COUNT),
        ("/a/b", {"a/cpu.max": "400000 100000", "a/b/cpu.max": "max 100000"}, 4),
        ("/a/b", {"a/cpu.max": "400000 100000", "a/b/cpu.max": "300000 100000"}, 3),
        ("/a", {"sibling/cpu.max": "100000 100000"}, AFFINITY_CPU_COUNT),
    ],
)
def test_cpu_count_is_lowest_cgroup_v2_quota(cgroup, files, expected, tmp_path):
    write_cgroups(tmp_path, f"0::{cgroup}", MOUNT_V2, "/", files)
    assert get_cpu_count(tmp_path) == expected


@pytest.mark.parametrize(
    ("cgroups", "mount_root", "directory", "quota", "expected"),
    [
        ("2:cpu,cpuacct:/", "/", ".", 150_000, 2),
        ("2:cpu,cpuacct:/", "/", ".", -1, AFFINITY_CPU_COUNT),
        ("2:cpu,cpuacct:/docker/a", "/docker/a", ".", 300_000, 3),
        ("2:cpu,cpuacct:/job/step\n1:cpuset:/other\n0::/", "/", "job", 400_000, 4),
        ("4:memory:/job\n2:cpu,cpuacct:/", "/", "job", 100_000, AFFINITY_CPU_COUNT),
    ],
)
def test_cpu_count_is_cgroup_v1_quota(cgroups, mount_root, directory, quota, expected, tmp_path):
    files = {f"{directory}/cpu.cfs_quota_us": quota, f"{directory}/cpu.cfs_period_us": 100_000}
    write_cgroups(tmp_path, cgroups, CPU_MOUNT_V1, mount_root, files)
    assert get_cpu_count(tmp_path) == expected


def test_cpu_count_is_affinity_count_without_cgroups(tmp_path):
    assert get_cpu_count(tmp_path) == AFFINITY_CPU_COUNT


def test_cpu_count_is_one_if_undetermined(tmp_path, monkeypatch):
    monkeypatch.setattr("os.process_cpu_count", lambda: None)
    assert get_cpu_count(tmp_path) == 1
