"""Helpers for the tests of descriptor grids."""

import numpy as np
from hypothesis import strategies as st

GRID_STRATEGIES = {
    "height": st.integers(1, 30),
    "width": st.integers(1, 30),
    "step": st.integers(1, 6),
}


def compute_all_descriptors(grid, dimension):
    """Return the (len(grid), dimension) descriptors of all patches of `grid`."""
    descriptors = np.empty((len(grid), dimension), np.float32)
    grid.compute_descriptors(np.arange(len(grid)), descriptors)
    return descriptors
