"""python -m benchmarks DATA [--only SUITE] [--per-class N] [--seed S]."""

import argparse
import os
import sys
from pathlib import Path

import llvmlite.binding


def main() -> None:
    """Print a Markdown table. Exit with status 1 if any output disagrees with the baseline's."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("data", type=Path, help="a directory with a subdirectory for each class")
    parser.add_argument(
        "--only",
        choices=["stages", "coding", "fisher", "pipeline", "references", "shapes", "probe"],
    )
    parser.add_argument(
        "--per-class", type=int, default=20, help="training images per class, and test images"
    )
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    # OpenBLAS reads its environment variables when it is loaded, so the imports follow this.
    _select_openblas_core_type()

    import faiss
    import numpy as np
    import threadpoolctl

    from benchmarks.coding import compare_coding
    from benchmarks.fisher import compare_fisher, compare_with_probe
    from benchmarks.pipeline import compare_pipelines
    from benchmarks.references import compare_references, measure_paper_size_model
    from benchmarks.shapes import compare_shapes
    from benchmarks.stages import compare_stages
    from benchmarks.timing import TABLE_HEADER
    from pyramatch import load_dataset
    from pyramatch.evaluation.splits import SplitProtocol

    faiss.omp_set_num_threads(1)
    threadpoolctl.threadpool_limits(1)
    core_types = {pool.get("architecture") for pool in threadpoolctl.threadpool_info()} - {None}
    cpu_name = llvmlite.binding.get_host_cpu_name()
    print(f"{cpu_name}; faiss {faiss.__version__}; BLAS core type {', '.join(core_types)}\n")
    print(TABLE_HEADER)

    dataset = load_dataset(arguments.data)
    permutation = np.random.default_rng(arguments.seed).permutation(len(dataset.paths))
    shuffled_paths = dataset.subset(permutation).paths

    protocol = SplitProtocol(
        train_per_class=arguments.per_class, test_per_class=arguments.per_class, seed=arguments.seed
    )
    [split] = protocol.create_splits(dataset)
    training_set, test_set = dataset.subset(split.training), dataset.subset(split.testing)

    # These are generators, so only the selected suites run.
    suites = {
        "stages": compare_stages(shuffled_paths),
        "coding": compare_coding(shuffled_paths),
        "fisher": compare_fisher(shuffled_paths),
        "pipeline": compare_pipelines(training_set, test_set),
        "references": compare_references(shuffled_paths, training_set, test_set),
        "shapes": compare_shapes(shuffled_paths, arguments.seed),
        "probe": compare_with_probe(training_set, test_set),
    }
    all_pass = True
    for name in [arguments.only] if arguments.only else suites:
        for comparison in suites[name]:
            print(comparison, flush=True)
            all_pass &= comparison.passes
    if arguments.only in (None, "references"):
        print(*measure_paper_size_model(shuffled_paths, training_set), sep="\n")
    sys.exit(0 if all_pass else 1)


def _select_openblas_core_type() -> None:
    """Set OPENBLAS_CORETYPE to the fastest type for the instructions that Numba uses.

    The baselines' OpenBLAS does not recognize recent CPUs, and would be up to 4 times slower.
    """
    cpu_features = (
        os.environ.get("NUMBA_CPU_FEATURES") or llvmlite.binding.get_host_cpu_features().flatten()
    )
    os.environ.pop("OPENBLAS_L2_SIZE", None)
    for feature, core_type in (("+avx2", "Haswell"), ("+avx512bw", "SkylakeX")):
        if feature in cpu_features.split(","):
            os.environ["OPENBLAS_CORETYPE"] = core_type


if __name__ == "__main__":
    main()
