"""`pyramatch reproduce`. The runner and its protocols are tested in tests/reproduction."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

from pyramatch import ImageClassifier
from pyramatch.features.channel import Channel
from pyramatch.reproduction.tables import TABLES
from tests.doc_blocks import ROOT, find_code_blocks
from tests.reproduction.builders import FAST_OVERRIDES, IGNORE_SIZE_WARNINGS, write_benchmarks

pytestmark = IGNORE_SIZE_WARNINGS
OPTIONS = ["--jobs=1", *(f"--set={name}={value}" for name, value in FAST_OVERRIDES.items())]


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    return write_benchmarks(tmp_path_factory.mktemp("benchmarks"))


@pytest.fixture
def run_reproduce(run_cli, data_directory, tmp_path, monkeypatch):
    """A function that runs the command in `tmp_path`, and returns its text or its parsed JSON."""
    monkeypatch.chdir(tmp_path)

    def run_reproduce(table_name, *options):
        arguments = ["reproduce", table_name, "--data", data_directory, *OPTIONS, *options]
        status, stdout, stderr = run_cli(*arguments)
        assert status == 0, stderr
        return json.loads(stdout) if "--json" in options else stdout

    return run_reproduce


def get_cells(record, row_name):
    return next(row["cells"] for row in record["rows"] if row["name"] == row_name)


# The table reference-protocols is slow, so tests/reproduction/test_trials.py runs a part of it.
@pytest.mark.parametrize("name", [name for name in TABLES if name != "reference-protocols"])
def test_table_prints_and_writes_every_value(run_reproduce, tmp_path, name):
    table = TABLES[name]
    stdout = run_reproduce(name, "--repeats", 1)
    record = json.loads((tmp_path / f"{name}.json").read_text())
    assert (tmp_path / f"{name}.png").exists() == (table.kind in ("curves", "confusion"))
    assert record["versions"].keys() >= {"pyramatch", "numpy", "scikit-learn"}
    for row, row_record in zip(table.rows, record["rows"], strict=True):
        is_quoted = row.method is None
        assert row_record["quoted"] == is_quoted
        assert (f"{row.name}, quoted" in stdout) == is_quoted
        assert len(row_record["cells"]) == (0 if is_quoted else len(table.columns))
        published_values = [value for value in row.published if value is not None]
        assert len(row_record["published"]) == len(published_values)
        for value in published_values:
            assert f"({value})" in stdout
        for cell in row_record["cells"]:
            (fraction,) = cell.get("repeats_11_point", cell["repeats"])
            expected = cell["dimensions"] if table.kind == "dimensions" else f"{100 * fraction:.2f}"
            assert f"| {expected}" in stdout
            assert cell["settings"]["step"] == FAST_OVERRIDES["step"]


def test_documented_example_reads_json_file(run_reproduce):
    run_reproduce("hsmk-5", "--repeats", 1)
    (example,) = find_code_blocks(ROOT / "docs/reproducing.md", "python")
    namespace = {"json": json, "Path": Path}
    exec(example, namespace)
    assert len(namespace["training"]) == 200
    assert len(namespace["testing"]) == 20


@pytest.mark.parametrize("row_name", ["HSMK", "llc"])
def test_json_suffices_to_reproduce_accuracy(run_reproduce, data_directory, row_name):
    record = run_reproduce("hsmk-7", "--json", "--repeats", 2, "--seed", 5, "--method", "llc")
    paths = np.array([data_directory / path for path in record["datasets"]["mit8"]["images"]])
    labels = np.array([path.name.split("_")[0] for path in paths])
    (cell,) = get_cells(record, row_name)
    assert cell["splits"] == [0, 1]
    for accuracy, split in zip(cell["repeats"], record["splits"], strict=True):
        training = split["training"]
        testing = split["testing"]
        assert len(training) == 200
        assert len(testing) == 20
        assert 0.5 < accuracy <= 1
        classifier = ImageClassifier(**cell["settings"], random_state=split["seed"])
        classifier.fit(paths[training], labels[training])
        assert classifier.score(paths[testing], labels[testing]) == pytest.approx(accuracy)


def test_largest_training_size_matches_evaluate(run_reproduce, run_cli, data_directory):
    cell = get_cells(run_reproduce("hsmk-6", "--json"), "HSMK")[-1]
    options = ["--method=hsmk", "--train-per-class=30", "--test-per-class=25", "--repeats=3"]
    _, stdout, _ = run_cli(
        "evaluate", data_directory / "caltech256", *options, *OPTIONS, "--no-cache", "--json"
    )
    assert json.loads(stdout)["results"][0]["repeats"] == cell["repeats"]
    assert len(set(cell["repeats"])) > 1


def test_killed_run_resumes_from_cache_with_same_results(
    run_reproduce, data_directory, cache_directory, monkeypatch
):
    script = textwrap.dedent("""
        import itertools, os
        from pyramatch.cli.app import main
        from pyramatch.features.channel import Channel
        pool = Channel.pool
        call_counter = itertools.count()
        Channel.pool = lambda *args: os._exit(9) if next(call_counter) == 300 else pool(*args)
        main()
    """)
    arguments = ["reproduce", "hsmk-2", "--data", data_directory, *OPTIONS, "--repeats=1"]
    assert subprocess.run([sys.executable, "-c", script, *arguments], check=False).returncode == 9

    pool = Channel.pool
    pool_calls = []
    monkeypatch.setattr(Channel, "pool", lambda *args: pool_calls.append(1) or pool(*args))
    options = ["--json", "--repeats=1"]
    resumed = run_reproduce("hsmk-2", *options)
    # There are 160 images at 3 resolutions. --set gives both columns the same dictionary.
    assert len(pool_calls) == 160 * 3 - 300

    pool_calls.clear()
    assert run_reproduce("hsmk-2", *options) == resumed
    assert pool_calls == []

    cache_files = sorted(cache_directory.rglob("*"))
    assert run_reproduce("hsmk-2", *options, "--no-cache", "--jobs=2") == resumed
    assert sorted(cache_directory.rglob("*")) == cache_files


def test_concurrent_runs_share_undersized_cache(
    run_reproduce, data_directory, cache_directory, monkeypatch
):
    monkeypatch.setenv("PYRAMATCH_CACHE_GB", "0.0003")
    command = [sys.executable, "-m", "pyramatch", "reproduce", "hsmk-2", "--data", data_directory]
    command += [*OPTIONS, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as first_process:
        second_record = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
        first_record = json.load(first_process.stdout)
    assert first_record == second_record
    assert first_record == run_reproduce("hsmk-2", "--json", "--no-cache")
    assert 100_000 < sum(path.stat().st_size for path in cache_directory.glob("*/*")) <= 330_000


def test_default_output_replaces_no_file(run_reproduce, tmp_path):
    (tmp_path / "hsmk-1.json").write_text("existing")
    run_reproduce("hsmk-1", "--repeats", 1)
    run_reproduce("hsmk-1", "--repeats", 1, "--json")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["hsmk-1.json", "hsmk-1_2.json"]
    assert (tmp_path / "hsmk-1.json").read_text() == "existing"


def test_output_option_names_json_file(run_reproduce, tmp_path):
    run_reproduce("hsmk-1", "--repeats", 1, "-o", "saved.json")
    assert json.loads((tmp_path / "saved.json").read_text())["table"] == "hsmk-1"


@pytest.mark.parametrize(
    ("arguments", "expected_status", "message"),
    [
        ("hsmk-6 --data empty", 1, "256_ObjectCategories.tar from https://data.caltech.edu"),
        ("hsmk-4 --data empty", 1, "unpack 101_ObjectCategories.tar.gz"),
        ("reference-4 --data absent", 1, "needs VOC 2007"),
        ("hsmk-10 --data empty", 2, "unknown table"),
        ("hsmk-1 --data empty --method sift", 2, "unknown method"),
        ("hsmk-1 --data empty --set step=0", 2, "step must be"),
        ("hsmk-4 --data empty -o curves.png", 2, "names the JSON file"),
        ("hsmk-1 --data full -o absent/out.json", 1, "does not exist"),
        ("hsmk-1 --data full -o full/flowers17/jpg/image_0001.jpg", 1, "one of the inputs"),
    ],
)
def test_invalid_arguments_fail_before_encoding(
    run_cli, data_directory, tmp_path, monkeypatch, arguments, expected_status, message
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Channel, "pool", lambda *_: pytest.fail("an image was encoded"))
    (tmp_path / "full").symlink_to(data_directory)
    (tmp_path / "empty/caltech-101").mkdir(parents=True)
    (tmp_path / "empty/caltech-101/101_ObjectCategories.tar.gz").touch()
    status, stdout, stderr = run_cli("reproduce", *arguments.split())
    assert status == expected_status
    assert stdout == ""
    assert message in stderr
    assert stderr.count("\n") == 1
