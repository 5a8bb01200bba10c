"""`pyramatch reproduce`."""

import itertools
import json
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pyramatch.cli.options import (
    DeviceOption,
    JobsOption,
    NoCacheOption,
    SchedulerOption,
    SeedOption,
    SetOption,
)
from pyramatch.cli.output.console import print_text
from pyramatch.cli.output.files import write_output
from pyramatch.errors import SettingError
from pyramatch.reproduction.tables import TABLES
from pyramatch.storage.atomic_write import check_writable
lazy from pyramatch._runtime.context import use_execution_context
lazy from pyramatch.config.constraints import check_name
lazy from pyramatch.config.overrides import parse_overrides
lazy from pyramatch.features.cache import NO_CACHE, open_user_cache
lazy from pyramatch.reproduction.json_report import build_table_record
lazy from pyramatch.reproduction.markdown_report import iterate_markdown_lines
lazy from pyramatch.reproduction.plots import PLOTS
lazy from pyramatch.reproduction.runner import Reproduction
lazy from pyramatch.reproduction.trials import TaskTrials


def reproduce_table(
    table_name: Annotated[str, Argument(metavar="TABLE", help=f"One of {', '.join(TABLES)}.")],
    data_directory: Annotated[
        Path,
        Option("--data", metavar="DIR", help="The directory of caltech101, scene15 and so on."),
    ],
    repeats: Annotated[
        int | None,
        Option(min=1, metavar="R", help="Split and train R times.  [default: 3, for most rows]"),
    ] = None,
    methods: Annotated[
        list[str] | None, Option("--method", metavar="M", help="Add a row for this method.")
    ] = None,
    assignments: SetOption = None,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="The JSON file to write. Any plot gets its stem.  [default: a new TABLE.json]",
        ),
    ] = None,
    seed: SeedOption = 0,
    n_jobs: JobsOption = -1,
    scheduler: SchedulerOption = None,
    device: DeviceOption = "cpu",
    no_cache: NoCacheOption = False,
    as_json: Annotated[
        bool, Option("--json", help="Print the JSON, and write files only with --output.")
    ] = False,
) -> None:
    """Measure a paper's table, next to its published values."""
    check_name("table", table_name, TABLES)
    overrides = parse_overrides(assignments or [])
    table = TABLES[table_name].apply_options(methods or [], overrides)
    if output and output.suffix.lower() == ".png":
        raise SettingError(
            f"--output names the JSON file, but is {output}; any plot gets its stem and .png"
        )
    writes_files = output is not None or not as_json

    with use_execution_context(scheduler, device):
        cache = NO_CACHE if no_cache else open_user_cache()
        trials = TaskTrials(table, data_directory, seed, n_jobs)
        plot_table = PLOTS.get(table.kind)
        if writes_files:
            images = [path for dataset in trials.datasets.values() for path in dataset.paths]
            json_path, plot_path = _select_output_paths(output, table_name)
            check_writable(json_path, images)
            if plot_table:
                check_writable(plot_path, images)

        reproduction = Reproduction(table, trials, overrides, repeats, n_jobs, cache)
        rows_to_print, rows_to_save = itertools.tee(reproduction.measure_rows())
        if not as_json:
            for line in iterate_markdown_lines(reproduction, rows_to_print):
                print_text(line, sys.stdout)
        rows = list(rows_to_save)
        json_text = json.dumps({"table": table_name, **build_table_record(reproduction, rows)})

    if as_json:
        print(json_text)
    if writes_files:
        # Another run may have taken the default names in the meantime.
        json_path, plot_path = _select_output_paths(output, table_name)
        _write_and_report(json_path, f"{json_text}\n".encode())
        if plot_table:
            _write_and_report(plot_path, plot_table(table, rows))


def _select_output_paths(output: Path | None, table_name: str) -> tuple[Path, Path]:
    """Return the paths of the JSON file and the plot: by `output`, or else two that are unused."""
    if output:
        return output, output.with_name(f"{output.stem}.png")
    stems = itertools.chain([table_name], (f"{table_name}_{n}" for n in itertools.count(2)))
    candidates = ((Path(f"{stem}.json"), Path(f"{stem}.png")) for stem in stems)
    return next(paths for paths in candidates if not any(path.exists() for path in paths))


def _write_and_report(path: Path, content: bytes) -> None:
    write_output(path, content)
    print_text(f"Wrote {path}", sys.stderr)
