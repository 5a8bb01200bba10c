"""python -m benchmarks.cluster DATA: `train` on two Dask workers against two local threads."""

import argparse
import os
import signal
import tempfile
import threading
from pathlib import Path
from typing import NamedTuple

from distributed import Client, LocalCluster

from benchmarks.processes import measure_training
from benchmarks.timing import TABLE_HEADER, Comparison, Timing


class TrainingRun(NamedTuple):
    """The duration of a `train` command, and the file that it wrote."""

    seconds: float
    model_bytes: bytes


def main() -> None:
    """Print a row for each method, and one for a run in which a worker is killed."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cluster")
    parser.add_argument("data", type=Path)
    parser.add_argument("--methods", nargs="+", default=["auto", "hsmk"])
    arguments = parser.parse_args()

    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        Client(cluster) as client,
    ):
        cluster_options = ["--scheduler", cluster.scheduler_address]
        print(TABLE_HEADER)
        for method in arguments.methods:
            local_run = _train_model(arguments.data, method)
            cluster_run = _train_model(arguments.data, method, *cluster_options)
            print(_compare_runs(f"`{method}` on two workers", cluster_run, local_run))
        worker_pid = min(client.run(os.getpid).values())
        threading.Timer(local_run.seconds / 2, os.kill, (worker_pid, signal.SIGKILL)).start()
        cluster_run = _train_model(arguments.data, method, *cluster_options)
        print(_compare_runs("The same, with one killed halfway", cluster_run, local_run))


def _train_model(data_path: Path, method: str, *options: str) -> TrainingRun:
    with tempfile.TemporaryDirectory() as directory:
        model_path = Path(directory, "model")
        usage = measure_training(data_path, model_path, "--method", method, "--jobs", 2, *options)
        return TrainingRun(usage.seconds, model_path.read_bytes())


def _compare_runs(stage: str, cluster_run: TrainingRun, local_run: TrainingRun) -> Comparison:
    timing = Timing(cluster_run.seconds, local_run.seconds)
    is_same_model = cluster_run.model_bytes == local_run.model_bytes
    return Comparison(stage, "two threads", timing, "same model file", is_same_model)


if __name__ == "__main__":
    main()
