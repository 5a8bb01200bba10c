"""Behavior that needs a new process: imports, terminals, signals and resource limits."""

import contextlib
import json
import os
import re
import select
import signal
import subprocess
import sys
import textwrap

import pytest

from pyramatch import load_dataset
from tests.cli.parsing import parse_json_lines
from tests.synthetic_images import FAST_OPTIONS

# `patch` raises for a name that does not exist, whereas an assignment would silently do nothing.
SCRIPT_TEMPLATE = """
import signal
from unittest import mock

def patch(target, value):
    mock.patch(target, value).start()

# The handler of a foreground process, even if these tests run in the background.
signal.signal(signal.SIGINT, signal.default_int_handler)
{setup}
from pyramatch.cli.app import main
main()
"""
BLOCK_IN_TRAINING = """
    import hashlib

    def train(*args, **kwargs):
        print("ready", flush=True)
        # This compiled code would run for hours, and Python cannot interrupt it.
        hashlib.pbkdf2_hmac("sha1", b"", b"", 2**31 - 1, 999)

    patch("pyramatch.training.train.train", train)
"""
BLOCK_IN_WRITING = """
    import time

    def fsync(descriptor):
        print("ready", flush=True)
        # A signal that arrives just before the system call would not end one long sleep.
        while True:
            time.sleep(0.01)

    patch("os.fsync", fsync)
"""
# The limit starts with the output file, because Numba and Matplotlib write their caches earlier.
LIMIT_OUTPUT_SIZE = """
    import resource
    from pyramatch.storage.atomic_write import open_atomically

    def open_with_size_limit(*args, **kwargs):
        resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999))
        return open_atomically(*args, **kwargs)

    patch("pyramatch.storage.atomic_write.open_atomically", open_with_size_limit)
"""


def run_module(*arguments, python_options=()):
    command = [sys.executable, *python_options, "-m", "pyramatch", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True)


def list_imported_packages(*arguments):
    log = run_module(*arguments, python_options=["-X", "importtime"]).stderr
    return {line.split("|")[-1].strip().split(".")[0] for line in log.splitlines()}


def start_cli(setup, *arguments, stderr=subprocess.PIPE):
    """Start the command line with `arguments`, in a process that first runs the code `setup`."""
    script = SCRIPT_TEMPLATE.format(setup=textwrap.dedent(setup))
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr, text=True)


def test_saved_model_predicts_identically_in_new_process(classifier, model_path, stripes_directory):
    result = run_module("predict", model_path, stripes_directory, "--format", "jsonl")
    records = parse_json_lines(result.stdout)
    paths = load_dataset(stripes_directory).paths
    assert [record["label"] for record in records] == classifier.predict(paths).tolist()
    expected_probabilities = classifier.predict_proba(paths).max(axis=1).tolist()
    assert [record["probability"] for record in records] == expected_probabilities


@pytest.mark.parametrize("argument", ["--help", "--version", "methods"])
def test_informational_command_imports_no_numeric_library(argument):
    assert list_imported_packages(argument) & {"typer", "numpy", "numba", "sklearn"} == {"typer"}


def test_predict_imports_only_required_packages(model_path, stripes_directory):
    packages = list_imported_packages("predict", model_path, stripes_directory)
    assert packages & {"numba", "sklearn", "torch", "rich"} == {"numba"}


def test_default_training_imports_neither_deep_extra_nor_sklearn(stripes_directory, tmp_path):
    options = ["-o", tmp_path / "model", *FAST_OPTIONS]
    packages = list_imported_packages("train", stripes_directory, *options)
    assert packages & {"numba", "sklearn", "torch", "transformers", "huggingface_hub"} == {"numba"}


def test_deep_exits_without_leak_reports(stripes_directory, backbone_directory, tmp_path):
    options = ["-o", tmp_path / "model", "--method", "deep"]
    options += ["--set", f"backbone={backbone_directory}", "--set", "backbone_side=56"]
    assert "nanobind" not in run_module("train", stripes_directory, *options).stderr


def test_terminal_shows_progress_bar_with_remaining_time(stripes_directory, tmp_path):
    pty = pytest.importorskip("pty")
    termios = pytest.importorskip("termios")
    controller, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    setup = 'patch("pyramatch._runtime.progress._BAR_DELAY_SECONDS", 0)'
    arguments = ["train", stripes_directory, "-o", tmp_path / "model", *FAST_OPTIONS]
    terminal_output = b""
    with start_cli(setup, *arguments, stderr=terminal) as process:
        os.close(terminal)
        with contextlib.suppress(OSError):  # Linux raises EIO once the process has ended.
            while chunk := os.read(controller, 4096):
                terminal_output += chunk
        stdout = process.stdout.read()
    os.close(controller)
    assert "\nTrained" in stdout, terminal_output.decode()
    assert re.search(r"Encoding images: .*/24, \S+ left", terminal_output.decode())


@pytest.mark.parametrize(
    "setup", [BLOCK_IN_TRAINING, BLOCK_IN_WRITING], ids=["training", "writing"]
)
def test_sigint_stops_immediately_and_preserves_existing_model(stripes_directory, tmp_path, setup):
    output = tmp_path / "model"
    output.write_text("old")
    with start_cli(setup, "train", stripes_directory, "-o", output, *FAST_OPTIONS) as process:
        try:
            assert "ready\n" in process.stdout
            process.send_signal(signal.SIGINT)
            assert process.wait(60) in (-signal.SIGINT, 128 + signal.SIGINT)
        finally:
            process.kill()
        assert "Traceback" not in process.stderr.read()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("command", ["train", "encode", "explain", "evaluate"])
def test_full_disk_preserves_existing_output(stripes_directory, model_path, tmp_path, command):
    pytest.importorskip("resource")
    evaluation_options = [*FAST_OPTIONS, "--train-per-class", 2, "--no-cache"]
    arguments = {
        "train": [stripes_directory, *FAST_OPTIONS, "-o"],
        "encode": [model_path, stripes_directory, "-o"],
        "explain": [model_path, stripes_directory / "across/00.png", "-o"],
        "evaluate": [stripes_directory, *evaluation_options, "--report"],
    }[command]
    output = tmp_path / "old.png"
    output.write_text("old")
    with start_cli(LIMIT_OUTPUT_SIZE, command, *arguments, output) as process:
        _, stderr = process.communicate()
    assert process.returncode == 1
    assert re.fullmatch(
        r"(Compiling .*\n)?error: .*old.png: cannot write: File too large\n", stderr
    )
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_predict_prints_before_reading_later_images(stripes_directory, model_path, tmp_path):
    # Opening a named pipe without a writer blocks forever.
    blocking_image = tmp_path / "pipe.png"
    os.mkfifo(blocking_image)
    setup = 'patch("pyramatch.cli.commands.predict._FIRST_BATCH_TIMEOUT", 0)'
    arguments = ["predict", model_path, stripes_directory, blocking_image, "--format", "jsonl"]
    with start_cli(setup, *arguments) as process:
        try:
            readable_files, _, _ = select.select([process.stdout], [], [], 120)
            assert readable_files
            assert json.loads(process.stdout.readline())["label"] == "across"
        finally:
            process.kill()
