"""Streaming output of a feature matrix to an .npz file, for the `encode` command."""

from collections.abc import Mapping
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import numpy as np

from pyramatch._runtime.arrays import Array
from pyramatch.storage.atomic_write import open_atomically
from pyramatch.storage.spill_file import SpillFile


def write_features(path: Path, rows: SpillFile, extra_arrays: Mapping[str, Array]) -> None:
    """Write the (n, d) array `features`, and `extra_arrays` by name, to the .npz file `path`.

    Each of the n entries of `rows` is one (d,) array. Only one at a time is read into memory.
    """
    first_row = rows[0][0]
    header = np.lib.format.header_data_from_array_1_0(first_row)
    header["shape"] = (len(rows), len(first_row))
    with open_atomically(path) as file, ZipFile(file, "w") as archive:
        with archive.open("features.npy", "w", force_zip64=True) as member:
            np.lib.format.write_array_header_1_0(member, header)
            for index in range(len(rows)):
                member.write(rows[index][0].tobytes())
        for name, array in extra_arrays.items():
            # The column names of a Fisher vector would take 50 MB, and only they compress well.
            archive.compression = ZIP_DEFLATED if name == "columns" else ZIP_STORED
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
