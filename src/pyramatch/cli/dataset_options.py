"""The options of every command that takes DATA, and the summary of that data set."""

import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import Option

from pyramatch.cli.output.console import print_text
from pyramatch.datasets.options import DatasetOptions, format_flag
lazy from pyramatch.datasets.dataset import Dataset


class _OptionSpec(NamedTuple):
    value_type: Any
    metavar: str
    description: str


# One entry for each field of `DatasetOptions`.
_OPTION_SPECS = {
    "path_column": _OptionSpec(str, "HEADING", "The label file's column of image paths or ids."),
    "label_column": _OptionSpec(
        list[str], "HEADING", "Its column of labels. Repeat it for 0/1 columns."
    ),
    "group_column": _OptionSpec(
        list[str], "HEADING", "Its column of groups, such as patients, or none."
    ),
    "split_column": _OptionSpec(
        str, "HEADING", "Its column of train, val and test; none ignores splits."
    ),
    "image_directory": _OptionSpec(Path, "DIR", "The base directory of its relative paths."),
    "label_separator": _OptionSpec(str, "TEXT", "The separator of an image's labels, or none."),
    "label_pattern": _OptionSpec(str, "REGEX", "Take the label from each path."),
    "group_pattern": _OptionSpec(str, "REGEX", "Take the group from each path."),
    "exclude": _OptionSpec(
        list[str], "GLOB", "Omit the matching files and directories. Repeatable."
    ),
    "encoding": _OptionSpec(str, "NAME", "The encoding of a label file that is not Unicode."),
    "sheet": _OptionSpec(str, "NAME", "The sheet of a workbook."),
}


def add_dataset_options(command: Callable[..., None]) -> Callable[..., None]:
    """Return `command` with an option for each field of its parameter `dataset_options`."""

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        values = {name: arguments.pop(name) for name in _OPTION_SPECS}
        fields: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in values.items()
            if value is not None
        }
        command(**arguments, dataset_options=DatasetOptions(**fields))

    parameters = dict(inspect.signature(command).parameters)
    del parameters["dataset_options"]
    for name, spec in _OPTION_SPECS.items():
        option = Option(format_flag(name), metavar=spec.metavar, help=spec.description)
        parameters[name] = inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[spec.value_type | None, option],
        )
    run_command.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
    return run_command


def format_dataset_arguments(options: DatasetOptions) -> list[str]:
    """Return the command-line arguments that give `options`."""
    arguments = []
    for name, value in dataclasses.asdict(options).items():
        for item in value if isinstance(value, tuple) else [value]:
            if item is not None:
                arguments += [format_flag(name), str(item)]
    return arguments


def print_dataset_summary(dataset: Dataset, *, as_json: bool = False) -> None:
    """Print the summary of `dataset` on standard output, or with `as_json` on standard error."""
    for line in (*dataset.summary_lines, ""):
        print_text(line, sys.stderr if as_json else sys.stdout)
