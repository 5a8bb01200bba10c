"""The `pyramatch` command: its subcommands, and the exit status of each kind of error."""

import io
import sys
from typing import Annotated, NoReturn

import typer

from pyramatch._version import __version__
from pyramatch.cli.commands.dictionary import draw_dictionary
from pyramatch.cli.commands.encode import encode_images
from pyramatch.cli.commands.evaluate import evaluate_accuracy
from pyramatch.cli.commands.explain import explain_prediction
from pyramatch.cli.commands.info import describe_model
from pyramatch.cli.commands.methods import list_methods
from pyramatch.cli.commands.predict import predict_labels
from pyramatch.cli.commands.reference_set import create_reference_set
from pyramatch.cli.commands.reproduce import reproduce_table
from pyramatch.cli.commands.train import train_model
from pyramatch.cli.output.console import print_diagnostic, report_warnings
from pyramatch.cli.signals import terminate_on_sigint
from pyramatch.errors import PyramatchError, SettingError

_FAILURE_STATUS = 1
_USAGE_STATUS = 2

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
# The docstring of each function is the help of its command.
app.command("train")(train_model)
app.command("predict")(predict_labels)
app.command("evaluate")(evaluate_accuracy)
app.command("explain")(explain_prediction)
app.command("dictionary")(draw_dictionary)
app.command("encode")(encode_images)
app.command("reference-set")(create_reference_set)
app.command("reproduce")(reproduce_table)
app.command("info")(describe_model)
app.command("methods")(list_methods)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"pyramatch {__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Train an image classifier from a directory of labeled images."""


def main() -> None:
    """Run the command line. The exit status is 0 for success, 1 for failure, 2 for wrong usage."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    with report_warnings(), terminate_on_sigint():
        try:
            app(prog_name="pyramatch")
        except SettingError as error:
            _exit_with_error(error, _USAGE_STATUS)
        except PyramatchError as error:
            _exit_with_error(error)
        except OSError as error:
            _exit_with_error(f"{error.filename}: {error.strerror}" if error.filename else error)
        except MemoryError as error:
            _exit_with_error(f"out of memory. {error}")


def _exit_with_error(message: object, status: int = _FAILURE_STATUS) -> NoReturn:
    print_diagnostic("error", message)
    sys.exit(status)
