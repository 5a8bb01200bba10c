"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pyramatch.config.presets import DEFAULT_METHOD
from pyramatch.errors import SettingError
from pyramatch.storage.atomic_write import check_writable

DEFAULT_METHOD_HELP = f"[default: {DEFAULT_METHOD}; with references, reference]"

# Without `readable=False`, Typer would report the first unreadable file as a usage error.
DataArgument = Annotated[
    Path,
    Argument(
        metavar="DATA",
        help="A directory of class directories or with label files, or a label file.",
        readable=False,
    ),
]
ImagesArgument = Annotated[
    list[Path], Argument(metavar="PATH...", help="Images, or directories of them.", readable=False)
]
ModelArgument = Annotated[
    Path, Argument(metavar="MODEL", help="A file that `train` wrote.", readable=False)
]

SetOption = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Override a setting; see `pyramatch methods`."),
]
ReferencesOption = Annotated[
    Path | None, Option("--references", metavar="FILE", help="A file that `reference-set` wrote.")
]
JobsOption = Annotated[
    int, Option("--jobs", metavar="N", help="The number of threads; -1 is all cores.")
]
SchedulerOption = Annotated[
    str | None, Option(metavar="ADDRESS", help="Encode and compare images on this Dask cluster.")
]
DeviceOption = Annotated[
    str, Option(metavar="cpu|cuda", help="The device that encodes and compares images.")
]
SeedOption = Annotated[int, Option(min=0, metavar="S", help="The random seed.")]
NoCacheOption = Annotated[
    bool, Option("--no-cache", help="Neither read nor write the feature cache.")
]
StrictOption = Annotated[bool, Option("--strict", help="Fail on an unreadable image.")]
PlotOption = Annotated[
    Path, Option("--output", "-o", metavar="FILE.png", help="The file to write.")
]
JsonOption = Annotated[bool, Option("--json", help="Print JSON.")]


def check_plot_path(output: Path, input_paths: list[Path]) -> None:
    """Raise unless `output` is a writable .png file that is not one of `input_paths`."""
    check_writable(output, input_paths)
    if output.suffix.lower() != ".png":
        raise SettingError(f"the output is a PNG file, so its name must end in .png: {output}")
