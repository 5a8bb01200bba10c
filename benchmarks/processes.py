"""The time and memory of a pyramatch command, measured over its entire process."""

import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple


class ResourceUsage(NamedTuple):
    """The wall time and the peak resident memory of a process. The memory is valid on Linux."""

    seconds: float
    peak_bytes: int


def build_command(*arguments: object) -> list[str]:
    """Return the command line that runs pyramatch with `arguments`."""
    return [sys.executable, "-m", "pyramatch", *map(str, arguments)]


def measure_command(*arguments: object, **environment: str) -> ResourceUsage:
    """Run pyramatch with `arguments` and additional `environment` variables. Return its usage."""
    # A process inherits its parent's peak memory, so this file runs as a small launcher.
    launcher = [sys.executable, "-P", __file__, *map(str, arguments)]
    output = subprocess.check_output(launcher, env=os.environ | environment, text=True)
    seconds, peak_bytes = output.split()
    return ResourceUsage(float(seconds), int(peak_bytes))


def measure_training(data_path: Path, model_path: Path, *options: object) -> ResourceUsage:
    """Return the usage of `pyramatch train` with `options`, from `data_path` to `model_path`."""
    return measure_command("train", data_path, "-o", model_path, *options)


if __name__ == "__main__":
    start = time.perf_counter()
    subprocess.run(build_command(*sys.argv[1:]), stdout=subprocess.DEVNULL, check=True)
    peak_bytes = 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    print(time.perf_counter() - start, peak_bytes)
