"""Training and prediction on a local Dask cluster, which listens on the loopback interface only."""

import os
import pickle
import platform
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

from pyramatch import (
    HardwareError,
    ImageClassifier,
    ImageEncoder,
    ImageError,
    SettingError,
    load_dataset,
)
from pyramatch._runtime import dask_backend
from pyramatch._runtime.context import use_execution_context
from pyramatch._runtime.dask_backend import connect_client, map_on_cluster
from pyramatch.kernels import pyramid_kernel
from pyramatch.pooling.pyramid import Pooler
from tests.synthetic_images import FAST_OPTIONS, FAST_SETTINGS, make_labeled_stripes, write_stripes


def create_cluster(worker_count, **options):
    return LocalCluster(
        n_workers=worker_count,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        silence_logs=100,
        **options,
    )


@pytest.fixture(scope="module")
def client():
    """A client of two worker processes."""
    with create_cluster(2) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


def get_model_bytes(classifier, directory):
    classifier.save(directory / "model")
    return (directory / "model").read_bytes()


def disable_local_pooling(monkeypatch):
    """Make encoding fail in this process, so that only the workers can do it."""
    for pooler_type in Pooler.__subclasses__():
        monkeypatch.setattr(pooler_type, "compute_parts", None)


def observe_submissions(client, monkeypatch, callback):
    """Call `callback` with the arguments and the key of each task before `client` submits it."""
    submit = client.submit

    def observe_and_submit(function, *arguments, key):
        callback(arguments, key)
        return submit(function, *arguments, key=key)

    monkeypatch.setattr(client, "submit", observe_and_submit)


def fit_classifier(client):
    ImageClassifier("bof", client=client, **FAST_SETTINGS).fit(*make_labeled_stripes(2))


@pytest.mark.parametrize(
    ("method", "settings"),
    [("hsmk", {}), ("auto", {}), ("reference", {}), ("deep", {}), ("hsmk", {"exact_limit": 0})],
)
def test_cluster_gives_identical_model_file(
    client, stripes_directory, fast_settings, method, settings, tmp_path, monkeypatch
):
    dataset = load_dataset(stripes_directory)
    classifier = ImageClassifier(method, **fast_settings | settings)
    expected = get_model_bytes(classifier.fit(dataset.paths, dataset.labels), tmp_path)

    monkeypatch.setattr(pyramid_kernel.PyramidKernel, "compute_local_gram", None)
    disable_local_pooling(monkeypatch)
    # The workers have another working directory.
    monkeypatch.chdir(stripes_directory)
    relative_paths = [path.relative_to(stripes_directory) for path in dataset.paths]
    with use_execution_context(None, "cpu", min_remote_gram_rows=10, worker_tile_size=10):
        classifier.set_params(client=client).fit(relative_paths, dataset.labels)
    assert get_model_bytes(classifier, tmp_path) == expected


def test_fitted_encoder_is_submitted_once(client, stripes_directory, monkeypatch):
    paths = load_dataset(stripes_directory).paths
    encoder = ImageEncoder("bof", **FAST_SETTINGS).fit(paths)
    expected = encoder.transform(paths)
    task_sizes = []
    observe_submissions(
        client, monkeypatch, lambda arguments, _: task_sizes.append(len(pickle.dumps(arguments)))
    )
    assert_array_equal(encoder.set_params(client=client).transform(paths), expected)
    codebook_bytes = FAST_SETTINGS["dictionary_size"] * 128 * np.float32().itemsize
    assert len(task_sizes) > 2
    assert sum(size > codebook_bytes for size in task_sizes) == 1


def test_function_is_deserialized_once_per_worker(client):
    calls = []

    def count_calls(_):
        time.sleep(0.02)
        calls.append(None)
        return os.getpid(), len(calls)

    results = []
    # On a busy machine, the scheduler can take many tasks to involve the second worker.
    for result in map_on_cluster(client, count_calls, range(2000)):
        results.append(result)
        if len(results) >= 40 and len({pid for pid, _ in results}) == 2:
            break
    assert len({pid for pid, _ in results}) == 2
    assert len(set(results)) == len(results)


@pytest.mark.parametrize("killed_count", [1, 2])
def test_killed_workers_do_not_change_model(client, killed_count, tmp_path, monkeypatch):
    images, labels = make_labeled_stripes(40)
    classifier = ImageClassifier("hsmk", **FAST_SETTINGS)
    expected = get_model_bytes(classifier.fit(images, labels), tmp_path)
    client.wait_for_workers(2)
    original_pids = list(client.run(os.getpid).values())
    pids_to_kill = original_pids[:killed_count]

    def kill_workers_midway(_, key):
        # Encoding takes 40 tasks, of which 10 have finished when this one is submitted.
        if key[1] == 17:
            while pids_to_kill:
                os.kill(pids_to_kill.pop(), signal.SIGKILL)

    observe_submissions(client, monkeypatch, kill_workers_midway)
    classifier.set_params(client=client).fit(images, labels)
    assert get_model_bytes(classifier, tmp_path) == expected
    client.wait_for_workers(2)
    assert len(set(original_pids) - set(client.run(os.getpid).values())) == killed_count


def test_image_unreadable_only_on_workers_raises_hardware_error(client, stripes_directory):
    dataset = load_dataset(stripes_directory)
    with dataset.paths[0].open("rb") as file:
        descriptor = os.dup2(file.fileno(), 777)
    # This path resolves differently in each process.
    paths = [f"/dev/fd/{descriptor}", *dataset.paths[1:]]
    try:
        with pytest.raises(HardwareError, match=r"worker .*/dev/fd/777"):
            ImageClassifier("bof", client=client, **FAST_SETTINGS).fit(paths, dataset.labels)
    finally:
        os.close(descriptor)


def test_image_unreadable_everywhere_raises_image_error(client):
    classifier = ImageClassifier("bof", client=client, **FAST_SETTINGS)
    with pytest.raises(ImageError, match=r"^image 1: "):
        classifier.fit([np.ones((40, 40)), b"no"], ["a", "b"])


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is tuned")
def test_workers_reuse_freed_memory(client):
    def count_page_faults(_):
        import resource

        initial_count = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        for _ in range(50):
            np.ones(2**18)
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - initial_count

    assert max(map_on_cluster(client, count_page_faults, range(4))) < 2000


def test_client_is_shared_by_clones_and_omitted_from_pickles(client):
    classifier = ImageClassifier("bof", client=client, **FAST_SETTINGS)
    assert clone(classifier).client is client
    assert cross_val_score(classifier, *make_labeled_stripes(4), cv=2).min() == 1
    assert pickle.loads(pickle.dumps(classifier)).client is None
    assert classifier.client is client


@pytest.mark.filterwarnings("always::UserWarning")
def test_commands_give_identical_output_with_scheduler(client, run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (write_stripes(Path("data"), 6) / "across/broken.png").write_bytes(b"\x89PNG\r\n\x1a\n")

    def run_commands(*options):
        status, _, training_stderr = run_cli("train", "data", "-o", "m", *FAST_OPTIONS, *options)
        assert status == 0
        assert training_stderr.count("warning") == 1
        _, scores, _ = run_cli("evaluate", "data", "--method", "bof", *FAST_OPTIONS, *options)
        assert "100.00%" in scores
        run_cli("encode", "m", "data", "-o", "features.npz", *options)
        with np.load("features.npz") as archive:
            features = archive["features"].tobytes()
        return {
            "training_stderr": training_stderr,
            "model": Path("m").read_bytes(),
            "features": features,
            "predictions": run_cli("predict", "m", "data", "--format", "jsonl", *options),
        }

    expected = run_commands()
    disable_local_pooling(monkeypatch)
    assert run_commands("--scheduler", client.scheduler.address) == expected


def test_worker_paused_for_memory_is_reported_once_and_awaited(monkeypatch):
    def set_pause_fraction(dask_worker, fraction):
        dask_worker.memory_manager.memory_pause_fraction = fraction

    def record_notice(message):
        notices.append(message)
        client.run(set_pause_fraction, fraction=1)

    notices = []
    monkeypatch.setattr(dask_backend, "log_notice", record_notice)
    with (
        create_cluster(1, processes=False, protocol="tcp://", memory_limit="20GB") as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        (address,) = client.run(set_pause_fraction, fraction=1e-6)
        while cluster.scheduler.running:
            time.sleep(0.01)
        assert list(map_on_cluster(client, abs, [-1, -2], poll_interval=0.01)) == [1, 2]
    (notice,) = notices
    assert f"worker {address}, which is paused near its memory limit of" in notice


def test_wait_for_replacement_worker_is_reported(monkeypatch):
    def record_notice(message):
        notices.append(message)
        cluster.scale(1)

    notices = []
    monkeypatch.setattr(dask_backend, "log_notice", record_notice)
    with (
        create_cluster(0, processes=False, protocol="tcp://") as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        assert list(map_on_cluster(client, abs, [-1], poll_interval=0.01)) == [1]
    assert notices == ["Waiting for a worker."]


def test_timeout_error_of_task_is_raised(client):
    def raise_timeout(_):
        raise TimeoutError("raised by the task")

    with pytest.raises(TimeoutError, match="raised by the task"):
        list(map_on_cluster(client, raise_timeout, [0]))


def test_client_of_wrong_type_raises():
    with pytest.raises(SettingError, match="must be a Dask Client or an address, not 2"):
        fit_classifier(2)


def test_invalid_scheduler_address_raises():
    with pytest.raises(HardwareError, match="cannot connect to a Dask scheduler at nonsense://"):
        fit_classifier("nonsense://127.0.0.1")


def test_cluster_without_workers_raises_after_timeout():
    with (
        create_cluster(0) as cluster,
        Client(cluster, set_as_default=False) as client,
        pytest.raises(HardwareError, match=r"has no workers after 0\.1 seconds"),
        connect_client(client, worker_timeout=0.1),
    ):
        pass


def test_client_closed_during_or_before_run_raises():
    with create_cluster(0) as cluster, Client(cluster, set_as_default=False) as client:
        results = map_on_cluster(client, abs, [1])
        client.loop.call_later(0.2, client._close)
        with pytest.raises(HardwareError, match="connection to the Dask scheduler was lost"):
            next(results)
    with pytest.raises(HardwareError, match="is closed"):
        fit_classifier(client)


def test_version_mismatch_raises(client, monkeypatch):
    monkeypatch.setattr(dask_backend, "__version__", "99")
    with pytest.raises(HardwareError, match=r"has pyramatch \d.*; expected pyramatch 99"):
        fit_classifier(client)


def test_missing_dask_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(HardwareError, match=r"pyramatch\[dask\]"):
        fit_classifier("nonsense://127.0.0.1")
