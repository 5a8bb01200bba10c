"""Finds the image files that the cells of a label file refer to."""

import functools
import itertools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path

from pyramatch.datasets.listing import has_image_suffix, is_directory, list_files
from pyramatch.datasets.masks import find_same_stem_masks
from pyramatch.datasets.names import (
    TEST,
    UNLABELED,
    fold_text,
    is_mask_name,
    parse_split_name,
    parse_split_value,
)
from pyramatch.datasets.options import ExclusionFilter, format_option
from pyramatch.datasets.samples import format_values
from pyramatch.errors import DataError

# A POSIX or UNC root, a drive, or the scheme of a URL.
_ANCHOR = re.compile(r"/+|[A-Za-z][\w+.-]*:/+")
_MAX_MATCH_COUNT = 16


class _NameIndex:
    """Looks up `paths` by file name, ignoring case, the image suffix and leading zeros."""

    def __init__(self, paths: Iterable[str]) -> None:
        paths_by_name = defaultdict(list)
        paths_by_number = defaultdict(list)
        for path in paths:
            name = fold_text(path.rpartition("/")[2])
            paths_by_name[name].append(path)
            if has_image_suffix(name):
                stem = name.rpartition(".")[0]
                paths_by_name[stem].append(path)
                # A spreadsheet turns the id 007 into 7.
                if stem.isdigit() and stem[0] == "0":
                    paths_by_number[stem.lstrip("0") or "0"].append(path)
        self._paths = paths_by_number | paths_by_name

    def find(self, name: str) -> Sequence[str]:
        """Return the paths whose file `name` can refer to."""
        key = fold_text(name)
        # pandas writes the ids of a column with missing values as floats.
        return self._paths.get(key) or self._paths.get(key.removesuffix(".0"), ())


class _DirectoryContents:
    """The names in one directory."""

    def __init__(self, directory: Path) -> None:
        self.files: set[str] = set()
        self.subdirectories: dict[str, list[str]] = defaultdict(list)
        try:
            with os.scandir(directory) as entries:
                for entry in entries:
                    if is_directory(entry):
                        self.subdirectories[fold_text(entry.name)].append(entry.name)
                    else:
                        self.files.add(entry.name)
        except FileNotFoundError, NotADirectoryError:
            pass

    @functools.cached_property
    def index(self) -> _NameIndex:
        """The index of the files."""
        return _NameIndex(sorted(self.files))


class ImageLocator:
    """Resolves cells to POSIX paths relative to `root`.

    Relative cells start in `start`, a prefix such as "train/". If most are not there, they are
    searched for among the `images` below `root`, which are listed on demand if None.
    """

    def __init__(
        self, root: Path, start: str, exclusions: ExclusionFilter, images: Sequence[str] | None
    ) -> None:
        self.root = root
        self._start = start
        self._exclusions = exclusions
        self._images = images
        self._absolute_root = Path(os.path.abspath(root))  # noqa: PTH100, as links must remain
        self._list_directory = functools.cache(lambda prefix: _DirectoryContents(root / prefix))
        self._resolve_directory = functools.cache(self._find_directories)

    def find_directly(self, cell: str) -> tuple[str, ...]:
        """Return the files that `cell` can refer to without a search of the subdirectories."""
        directory, slash, name = cell.replace("\\", "/").rpartition("/")
        for prefix in self._resolve_directory(directory + slash) if name else ():
            contents = self._list_directory(prefix)
            if name in contents.files:
                return (prefix + name,)
            if names := contents.index.find(name):
                return tuple(prefix + match for match in names)
        # A backslash is a valid character in a POSIX file name.
        if "\\" in cell and cell in self._list_directory(self._start).files:
            return (self._start + cell,)
        return ()

    def search(self, cell: str, row: Sequence[str] = ()) -> tuple[str, ...]:
        """Return the images at any depth whose path ends like `cell`.

        Among files with one name, a directory that `cell` or its `row` names takes precedence.
        """
        text = cell.replace("\\", "/")
        *directory_names, name = text.split("/")
        matches = self._recursive_index.find(name)
        if len(matches) > 1:
            indices = map(self._index_by_directory.get, map(fold_text, (*directory_names, *row)))
            subsets = [subset for index in indices if index and (subset := index.find(name))]
            small_subsets = [subset for subset in subsets if len(subset) < _MAX_MATCH_COUNT]
            matches = sorted(set().union(*small_subsets)) or min(subsets, key=len, default=matches)
        if directory_names and not _ANCHOR.match(text):
            parts = (part for part in directory_names if part not in ("", ".", ".."))
            suffix = fold_text("".join(f"/{part}" for part in parts))
            matches = [p for p in matches if fold_text(_get_directory(f"/{p}")).endswith(suffix)]
        # `_MAX_MATCH_COUNT` matches are an error anyway, and keeping all would take quadratic time.
        included = itertools.filterfalse(self._exclusions.matches, matches)
        return tuple(itertools.islice(included, _MAX_MATCH_COUNT)) or tuple(matches[:1])

    def select_lookup(self, rows: Sequence[Sequence[str]]) -> Callable[[str], tuple[str, ...]]:
        """Return `find_directly` if that resolves a cell in half of `rows`, or else `search`."""

        def count_matches(lookup: Callable[[str], tuple[str, ...]]) -> int:
            return sum(any(map(lookup, row)) for row in rows)

        direct_count = count_matches(self.find_directly)
        if 2 * direct_count >= len(rows) or direct_count >= count_matches(self.search):
            return self.find_directly
        return self.search

    def locate_images(
        self, cells: Sequence[str], file_split: str, rows: Sequence[Sequence[str]]
    ) -> list[str | None]:
        """Return the file of each of `cells`, or None if there is none.

        If several files match a cell, `file_split`, the split in the name of the label file, and
        the other cells of its row in `rows` select one.
        """
        matches = list(map(self.find_directly, cells))
        direct_count = len(cells) - matches.count(())
        if 2 * direct_count < len(cells):
            searched = [
                self.search(cell, () if "/" in cell else row)
                for cell, row in zip(cells, rows, strict=True)
            ]
            for cell, paths in zip(cells, searched, strict=True):
                if len(paths) == _MAX_MATCH_COUNT:
                    raise self._create_ambiguity_error(cell, paths)
            searched = self._restrict_directories(searched, file_split)
            if len(cells) - searched.count(()) > direct_count:
                matches = searched
        if any(len(paths) > 1 for paths in matches):
            matches = self._resolve_ambiguities(matches, cells, rows)
        return [paths[0] if paths else None for paths in matches]

    def get_expected_path(self, cell: str) -> str:
        """Return the path that the missing file `cell` would have."""
        text = cell.replace("\\", "/")
        return text if _ANCHOR.match(text) else self._start + text.removeprefix("./")

    @functools.cached_property
    def _all_images(self) -> Sequence[str]:
        if self._images is None:
            return list_files(self.root, skip_unreadable=True).images
        return self._images

    @functools.cached_property
    def _recursive_index(self) -> _NameIndex:
        return _NameIndex(self._all_images)

    @functools.cached_property
    def _index_by_directory(self) -> dict[str, _NameIndex]:
        """For each folded directory name, the index of the images below such a directory."""
        paths_by_name = defaultdict(list)
        for path in self._all_images:
            for name in set(fold_text(path).split("/")[:-1]):
                paths_by_name[name].append(path)
        return {name: _NameIndex(paths) for name, paths in paths_by_name.items()}

    def _find_directories(self, text: str) -> list[str]:
        """Return the prefixes of the directories that `text` can refer to, in priority order."""
        if "\0" in text:
            return []
        anchor = _ANCHOR.match(text)
        names = [name for name in text[anchor.end() if anchor else 0 :].split("/") if name]
        prefixes = []
        if anchor:
            if Path(text).is_absolute() and Path(text).is_dir():
                prefixes.append(self._get_prefix(Path(text)))
            # The data has moved, so only a trailing part of the path is valid.
            skipped_counts: Iterable[int] = range(len(names) + 1)
        else:
            # data/labels.csv can list data/a.png.
            start_names = (self._absolute_root / self._start).parts
            counts = range(1, len(names) + 1)
            skipped_counts = [0, *(n for n in counts if tuple(names[:n]) == start_names[-n:])]
        candidates = (
            self._resolve_subdirectories(self._start, names[count:]) for count in skipped_counts
        )
        return [*prefixes, *(prefix for prefix in candidates if prefix is not None)]

    def _get_prefix(self, directory: Path) -> str:
        if directory.is_relative_to(self._absolute_root):
            return "".join(f"{name}/" for name in directory.relative_to(self._absolute_root).parts)
        return f"{directory.as_posix().rstrip('/')}/"

    def _resolve_subdirectories(self, prefix: str, names: Iterable[str]) -> str | None:
        for name in names:
            if name == "..":
                parent, slash, last_name = prefix[:-1].rpartition("/")
                prefix = f"{prefix}../" if last_name in ("", "..") else parent + slash
            elif name != ".":
                spellings = self._list_directory(prefix).subdirectories.get(fold_text(name), [])
                if name not in spellings and len(spellings) != 1:
                    return None
                prefix += f"{name if name in spellings else spellings[0]}/"
        return prefix

    def _restrict_directories(
        self, matches: list[tuple[str, ...]], file_split: str
    ) -> list[tuple[str, ...]]:
        """Return `matches` without those in mask directories and outside `file_split`."""
        directories = {_get_directory(path) for paths in matches for path in paths}
        if any(len(paths) > 1 for paths in matches):
            without_masks = {d for d in directories if not any(map(is_mask_name, d.split("/")))}
            directories = without_masks or directories
        if file_split:
            splits = {directory: _get_splits(directory) for directory in directories}
            # The ids of an unlabeled test/ can repeat those of train/.
            if any(file_split in directory_splits for directory_splits in splits.values()):
                directories = {d for d in directories if file_split in splits[d] or not splits[d]}
        return _select_directories(matches, directories)

    def _resolve_ambiguities(
        self,
        matches: list[tuple[str, ...]],
        cells: Sequence[str],
        rows: Sequence[Sequence[str]],
    ) -> list[tuple[str, ...]]:
        for index, paths in enumerate(matches):
            if len(paths) > 1:
                included = [path for path in paths if not self._exclusions.matches(path)]
                matches[index] = _select_by_row(included or paths[:1], rows[index])
        ambiguous = [paths for paths in matches if len(paths) > 1]
        same_stem = [paths for paths in ambiguous if len(set(map(_get_directory, paths))) == 1]
        if masks := find_same_stem_masks(self.root, same_stem):
            matches = [tuple(path for path in paths if path not in masks) for paths in matches]

        directories = {_get_directory(p) for paths in matches if len(paths) > 1 for p in paths}
        test_directories = {d for d in directories if _get_splits(d) & {TEST, UNLABELED}}
        match_counts = Counter(_get_directory(path) for paths in matches for path in paths)
        resolved_count = len(matches) - matches.count(())
        complete = {d for d in directories if match_counts[d] == resolved_count}
        # One directory has all the images, and the others happen to repeat some of their names.
        selected = complete if len(complete) == 1 else directories - test_directories
        if len(selected) == 1:
            matches = _select_directories(matches, match_counts.keys() - (directories - selected))
        for cell, paths in zip(cells, matches, strict=True):
            if len(paths) > 1:
                raise self._create_ambiguity_error(cell, paths)
        return matches

    def _create_ambiguity_error(self, cell: str, paths: Sequence[str]) -> DataError:
        examples = format_values(paths[:3]) + (" and more" if len(paths) > 3 else "")
        return DataError(
            f"{cell!r} can be any of {examples} in {self.root}; pass "
            f"{format_option('image_directory')}, or omit the others with "
            f"{format_option('exclude')}"
        )


def _get_directory(path: str) -> str:
    return path.rpartition("/")[0]


def _get_splits(directory: str) -> set[str]:
    return {parsed.split for name in directory.split("/") if (parsed := parse_split_name(name))}


def _select_directories(
    matches: Iterable[tuple[str, ...]], directories: Collection[str]
) -> list[tuple[str, ...]]:
    return [
        tuple(path for path in paths if _get_directory(path) in directories) for paths in matches
    ]


def _select_by_row(paths: Sequence[str], row: Sequence[str]) -> tuple[str, ...]:
    """Return the `paths` with the most directory names that occur in `row`, such as its label."""

    def normalize_names(text: str) -> set[str]:
        names = text.replace("\\", "/").split("/")
        return {parse_split_value(name) or fold_text(name) for name in names}

    row_names = set().union(*map(normalize_names, filter(None, row)))
    scores = [len(row_names & normalize_names(_get_directory(path))) for path in paths]
    best_score = max(scores)
    return tuple(path for path, score in zip(paths, scores, strict=True) if score == best_score)
