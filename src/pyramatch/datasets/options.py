"""The options that determine how a dataset is read."""

import glob
import re
from dataclasses import dataclass
from pathlib import Path

from pyramatch.errors import SettingError

#: The value of `group_column`, `split_column` or `label_separator` that disables its detection.
DISABLED = "none"


@dataclass(frozen=True)
class DatasetOptions:
    """The keywords of `load_dataset`, which documents them."""

    path_column: str | None = None
    label_column: tuple[str, ...] = ()
    group_column: tuple[str, ...] = ()
    split_column: str | None = None
    image_directory: Path | None = None
    label_separator: str | None = None
    label_pattern: str | None = None
    group_pattern: str | None = None
    exclude: tuple[str, ...] = ()
    encoding: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        for name in ("label_pattern", "group_pattern"):
            pattern = getattr(self, name) or ""
            try:
                re.compile(pattern)
            except re.PatternError as error:
                raise SettingError(
                    f"{format_option(name)} is {pattern!r}; expected a regular expression: {error}"
                ) from None
        if self.label_pattern and self.label_column:
            raise SettingError("pass either --label-pattern or --label-column, not both")
        if self.label_separator == "":
            raise SettingError(f"{format_option('label_separator')} is ''; expected text, like ';'")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise SettingError(
                f"{format_option('encoding')} is {self.encoding!r}; "
                "expected the name of a text encoding, such as cp1252"
            ) from None

    def list_label_file_options(self) -> list[str]:
        """Return the names of the options that are set and require a label file."""
        names = ("path_column", "label_column", "group_column", "split_column", "image_directory")
        unset_values = (None, (), DISABLED, (DISABLED,))
        return [name for name in (*names, "sheet") if getattr(self, name) not in unset_values]


def format_flag(name: str) -> str:
    """Return the command-line flag of the option `name`."""
    return f"--{name.replace('_', '-')}"


def format_option(name: str) -> str:
    """Return the option `name` in both of its spellings, for an error message."""
    return f"{format_flag(name)} ({name}= in Python)"


class ExclusionFilter:
    """Matches POSIX paths relative to `root` against glob `patterns`.

    A pattern matches a file or a directory at any depth. It may also start with `root`.
    """

    def __init__(self, patterns: tuple[str, ...], root: Path) -> None:
        self._expressions = {pattern: _compile_glob(pattern, root) for pattern in patterns}
        self.unmatched_patterns = set(patterns)

    def matches(self, path: str) -> bool:
        """Return whether any pattern matches `path`."""
        is_match = False
        for pattern, expression in self._expressions.items():
            if expression.match(path):
                self.unmatched_patterns.discard(pattern)
                is_match = True
        return is_match


def _compile_glob(pattern: str, root: Path) -> re.Pattern[str]:
    path = Path(pattern.replace("\\", "/"))
    globs = [f"**/{path.as_posix().lstrip('/')}"]
    if root.parts and path.absolute().is_relative_to(root.absolute()):
        globs.append(path.absolute().relative_to(root.absolute()).as_posix())
    expressions = (
        glob.translate(prefix + suffix, recursive=True, include_hidden=True, seps="/")
        for prefix in globs
        for suffix in ("", "/**")
    )
    # Only a path outside `root` starts with a slash.
    return re.compile(f"/?(?:{'|'.join(expressions)})")
