"""python -m benchmarks.interfaces DIRECTORY PHOTOS: every feature, as a command and from Python.

DIRECTORY receives the workloads, which are generated from the images below PHOTOS, and the rows, so
a run can be resumed. A complete run ends with the stage functions on data other than SIFT.
"""

import argparse
import compileall
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

from PIL import Image
from sklearn.model_selection import cross_val_score

import pyramatch
from benchmarks.processes import measure_command
from benchmarks.timing import format_duration, measure_times
from benchmarks.workloads import WORKLOADS, Workload
from pyramatch import Dataset
from pyramatch._runtime.parallel import map_in_threads
from pyramatch.config.presets import METHODS
from pyramatch.features.batching import extract_features

#: The cells of a table row, by column name.
type Row = dict[str, str]


def main() -> None:
    """Print two Markdown tables for each workload: for the commands, and for Python."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.interfaces")
    parser.add_argument("directory", type=Path)
    parser.add_argument("photos", type=Path, help="a directory of at least 1,020 images")
    parser.add_argument("--workload", action="append", choices=WORKLOADS)
    parser.add_argument("--method", action="append", choices=METHODS)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()

    # pip compiles the bytecode at installation. Without that, every process would.
    compileall.compile_dir(Path(pyramatch.__file__).parent, quiet=1)
    help_seconds = median(measure_command("--help").seconds for _ in range(5))
    print(f"`--help` takes {format_duration(help_seconds)}.")
    for name in arguments.workload or WORKLOADS:
        workload = WORKLOADS[name]
        data_directory = arguments.directory / name
        workload.write_images(arguments.photos, data_directory, arguments.seed)
        dataset = pyramatch.load_dataset(data_directory)
        training_set, test_set = dataset.subset(~dataset.is_test), dataset.subset(dataset.is_test)
        [decode_seconds] = measure_times(partial(_decode_images, training_set.paths), rounds=3)
        print(
            f"\n{workload.title}. "
            f"Pillow decodes the training images in {format_duration(decode_seconds)}.",
            flush=True,
        )
        command_rows: dict[str, Row] = {}
        python_rows: dict[str, Row] = {}
        for method in arguments.method or workload.methods:
            if not (rows_path := arguments.directory / f"{name}-{method}.json").exists():
                # Python runs first, because it also fills the compilation cache.
                python_row = _measure_python_calls(workload, method, training_set, test_set)
                command_row = _measure_commands(workload, method, data_directory, test_set.paths[0])
                rows_path.write_text(json.dumps([command_row, python_row]))
            command_rows[method], python_rows[method] = json.loads(rows_path.read_text())
        for rows in (command_rows, python_rows):
            print("", *_format_table(rows), sep="\n")
    if not (arguments.workload or arguments.method):
        print(flush=True)
        command = [sys.executable, "-m", "benchmarks", data_directory / "train", "--only", "shapes"]
        command += ["--per-class", "5", "--seed", str(arguments.seed)]
        sys.exit(subprocess.call(command))


def _decode_images(paths: list[Path]) -> None:
    """Decode `paths` with Pillow on all cores, which is a lower bound on any method's time."""

    def decode_image(path: Path) -> None:
        with Image.open(path) as image:
            image.load()

    list(map_in_threads(decode_image, paths, -1))


def _measure_commands(
    workload: Workload, method: str, data_directory: Path, image_path: Path
) -> Row:
    """Return the times of the commands for `method`, each as a process with an empty cache."""
    with tempfile.TemporaryDirectory() as directory:
        model_path = Path(directory, "model")
        test_directory = data_directory / "test"

        def time_command(*arguments: object, **environment: str) -> float:
            environment["PYRAMATCH_CACHE_DIR"] = tempfile.mkdtemp(dir=directory)
            return measure_command(*arguments, **environment).seconds

        train_command = ["train", data_directory, "-o", model_path, "--method", method]
        evaluate_command = ["evaluate", data_directory, "--model", model_path]
        if workload.is_small:
            evaluate_command = ["evaluate", data_directory / "train", "--method", method]
        training_usage = measure_command(*train_command)
        times = {
            "`train`": training_usage.seconds,
            "`predict` one": median(
                time_command("predict", model_path, image_path) for _ in range(3)
            ),
            "`predict`": time_command("predict", model_path, test_directory),
            "`evaluate`": time_command(*evaluate_command),
            "`--report`": time_command(*evaluate_command, "--report", Path(directory, "out.html")),
            "`encode`": time_command(
                "encode", model_path, test_directory, "-o", Path(directory, "out.npz")
            ),
            "`explain`": time_command(
                "explain", model_path, image_path, "-o", Path(directory, "out.png")
            ),
        }
        if workload is WORKLOADS["few"]:
            empty_numba_cache = f"{directory}/compiled"
            times["First `train`"] = time_command(*train_command, NUMBA_CACHE_DIR=empty_numba_cache)
        row = {column: format_duration(seconds) for column, seconds in times.items()}
        if not workload.is_small:
            row["Memory"] = f"{training_usage.peak_bytes / 1e9:.1f} GB"
            row["Model"] = f"{model_path.stat().st_size / 1e6:.0f} MB"
        return row


def _measure_python_calls(
    workload: Workload, method: str, training_set: Dataset, test_set: Dataset
) -> Row:
    """Return the times of the estimator's calls for `method`, after a warm-up on a few images."""
    classifier = pyramatch.ImageClassifier(method)
    image_path = test_set.paths[0]
    per_class = workload.train_per_class
    warm_up_set = training_set.subset(slice(None, 2 * per_class, per_class // 3))
    classifier.fit(warm_up_set.paths, warm_up_set.labels).explain(image_path)
    [fit_seconds] = measure_times(
        lambda: classifier.fit(training_set.paths, training_set.labels), rounds=1
    )
    # An `ImageEncoder` would have to be fitted again, and does not expose the extraction alone.
    model = classifier._model

    def evaluate_classifier() -> object:
        if workload.is_small:
            return cross_val_score(classifier, training_set.paths, training_set.labels)
        return classifier.score(test_set.paths, test_set.labels)

    predict_seconds, extract_seconds = measure_times(
        lambda: classifier.predict([image_path]),
        lambda: extract_features(model.extractor, [image_path], -1),
        rounds=21,
    )
    single_calls = {
        "`predict`": lambda: classifier.predict(test_set.paths),
        "`cross_val_score`" if workload.is_small else "`score`": evaluate_classifier,
        "`transform`": lambda: model.compute_vectors(test_set.paths, -1),
        "`explain`": lambda: classifier.explain(image_path),
    }
    single_call_times = measure_times(*single_calls.values(), rounds=1)
    return {
        "`fit`": format_duration(fit_seconds),
        "`predict` one": format_duration(predict_seconds),
        "Ratio to its encoding": f"{predict_seconds / extract_seconds:.1f}×",
        **dict(zip(single_calls, map(format_duration, single_call_times), strict=True)),
    }


def _format_table(rows: dict[str, Row]) -> Iterator[str]:
    """Yield the lines of a Markdown table of `rows`, which are keyed by method."""
    columns = ["Method", *next(iter(rows.values()))]
    yield f"| {' | '.join(columns)} |"
    yield "|---" * len(columns) + "|"
    for method, row in rows.items():
        yield f"| `{method}` | {' | '.join(row.values())} |"


if __name__ == "__main__":
    main()
