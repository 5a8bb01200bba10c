"""The output files of the commands."""

from pathlib import Path

from pyramatch.cli.signals import handle_sigint
from pyramatch.storage.atomic_write import write_atomically


def write_output(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically. Ctrl-C during the write removes the temporary file."""
    with handle_sigint():
        write_atomically(path, content)
