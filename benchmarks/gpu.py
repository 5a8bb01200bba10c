"""python -m benchmarks.gpu DATA: encoding files on a GPU against all of this machine's cores."""

import argparse
from pathlib import Path

import numpy as np

import pyramatch
from benchmarks.timing import TABLE_HEADER, Comparison, time_against_baseline
from pyramatch._runtime.parallel import get_thread_count

_MAX_RELATIVE_ERROR = 1e-2


def main() -> None:
    """Print a row for each method. Exit with status 1 if the devices disagree."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu")
    parser.add_argument("data", type=Path)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--images", type=int, default=1024)
    parser.add_argument("--methods", nargs="+", default=["hsmk", "hsmk-sc", "llc", "auto"])
    arguments = parser.parse_args()

    paths = pyramatch.load_dataset(arguments.data).paths
    indices = np.random.default_rng(0).permutation(len(paths))[: arguments.images]
    paths = [paths[index] for index in indices]
    print(TABLE_HEADER)
    comparisons = []
    for method in arguments.methods:
        comparisons.append(_compare_devices(method, paths, arguments.device))
        print(comparisons[-1], flush=True)
    raise SystemExit(not all(comparison.passes for comparison in comparisons))


def _compare_devices(method: str, paths: list[Path], device: str) -> Comparison:
    """Compare the time to encode `paths`, and their Gram matrix, on `device` and on the CPU."""
    encoder = pyramatch.ImageEncoder(method, device=device).fit(paths)
    device_gram = encoder.gram(paths)
    cpu_gram = encoder.set_params(device="cpu").gram(paths)
    relative_error = np.abs(device_gram - cpu_gram).max() / cpu_gram.diagonal().mean()
    return Comparison(
        f"`{method}` on {device}, {len(paths)} files",
        f"{get_thread_count(-1)} threads",
        time_against_baseline(
            lambda: encoder.set_params(device=device).transform(paths),
            lambda: encoder.set_params(device="cpu").transform(paths),
            rounds=3,
        ),
        f"kernels differ by at most {relative_error:.1e} of the diagonal",
        relative_error < _MAX_RELATIVE_ERROR,
    )


if __name__ == "__main__":
    main()
