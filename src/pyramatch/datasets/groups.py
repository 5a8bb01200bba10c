"""Converts the group columns of a label file to group indices."""

import re
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch.datasets.headings import NESTED_GROUP_HEADINGS, normalize_heading
from pyramatch.datasets.names import fold_text
from pyramatch.datasets.samples import ReadLog, Sample
from pyramatch.datasets.targets import merge_groups


def parse_group_columns(
    columns: dict[str, list[str]], log: ReadLog
) -> list[tuple[tuple[str, str], ...]]:
    """Return the `Sample.group_keys` of each row, from the cells of `columns` by heading."""
    columns = {heading: _normalize_values(cells) for heading, cells in columns.items()}
    nested_headings = [
        heading
        for kind in NESTED_GROUP_HEADINGS
        for heading in columns
        if normalize_heading(heading) == kind
    ]
    for heading in nested_headings[1:]:
        outer_cells = columns[nested_headings[0]]
        if _is_numbered_within(columns[heading], outer_cells):
            log.notes.append(f"{heading!r} is numbered within each {nested_headings[0]!r}")
            # The outer column already joins the rows in which it is filled.
            pairs = zip(columns[heading], outer_cells, strict=True)
            columns[heading] = ["" if outer_cell else cell for cell, outer_cell in pairs]
    log.group_sources += [f"the column {name!r}" for name, cells in columns.items() if any(cells)]
    key_columns = []
    for heading, cells in columns.items():
        keys = {cell: (fold_text(heading), cell) for cell in set(cells) if cell}
        key_columns.append(map(keys.get, cells))
    return [tuple(filter(None, keys)) for keys in zip(*key_columns, strict=True)]


def compute_group_indices(samples: Sequence[Sample]) -> Array | None:
    """Return the (n,) group index of each of `samples`, or None if none has a group key.

    A group is a connected component of the samples that share keys.
    """
    if not any(sample.group_keys for sample in samples):
        return None
    # An edge joins a sample to one of its keys, or to itself.
    edges = [(i, key) for i, sample in enumerate(samples) for key in sample.group_keys or (i,)]
    sample_indices, keys = zip(*edges, strict=True)
    edge_samples = np.array(sample_indices)
    groups = np.empty(len(samples), np.intp)
    groups[edge_samples] = edge_samples[merge_groups(edge_samples, _encode_values(keys))]
    return groups


def _encode_values(values: Iterable[Hashable]) -> Array:
    """Return integer codes for `values`. A string array would pad all to the longest."""
    codes: dict[Hashable, int] = {}
    return np.array([codes.setdefault(value, len(codes)) for value in values], np.intp)


def _normalize_values(cells: Sequence[str]) -> list[str]:
    """Return `cells` with P1 equal to p1, and 7.0 equal to 7."""
    values = {cell: re.sub(r"^(\d+)\.0+$", r"\1", fold_text(cell)) for cell in set(cells)}
    return [values[cell] for cell in cells]


def _is_numbered_within(inner_cells: Sequence[str], outer_cells: Sequence[str]) -> bool:
    """Return whether the inner values restart in each outer unit, like slides 1, 2 per patient."""
    pairs = [pair for pair in set(zip(inner_cells, outer_cells, strict=True)) if all(pair)]
    if not pairs:
        return False
    inner_values, outer_values = zip(*pairs, strict=True)
    outer_count = len(set(outer_values))
    first_value = min(inner_values, key=lambda value: (len(value), value))
    group_count = len(
        set(merge_groups(*map(_encode_values, (inner_values, outer_values))).tolist())
    )
    is_first_value_common = 2 * inner_values.count(first_value) > outer_count
    is_collapsed = group_count <= max(1, outer_count // 4)
    return group_count < outer_count and (is_first_value_common or is_collapsed)
