"""Selects the candidate atoms, those with low integer scores, for a panel of samples.

Which scores are low is unpredictable, so a scan with a branch for each score would cost more than
computing the scores. Instead, only the minima of the tiles of atoms are scanned, with one sample in
each SIMD lane. Lists are compacted without branches: every element is written at the end of the
list, and the result of its comparison is added to the length.

A search has two passes. `select_initial_candidates` partitions the atoms into groups, and takes the
best atom from each of the k groups with the lowest minima. The exact distances of those atoms give
a score threshold, and `select_remaining_candidates` takes all other atoms within it.
"""

from typing import NamedTuple

import numpy as np

from pyramatch._runtime.arrays import Array, aligned_empty
from pyramatch._simd.gemm import TILE_ROWS
from pyramatch._simd.intrinsics import (
    broadcast,
    compare_less_equal,
    count_trailing_zeros,
    load,
    maximum,
    minimum,
    store,
)
from pyramatch._simd.jit import jit_inline
from pyramatch.coding.neighbors.quantized import EXCLUDED_SCORE, PANEL_SIZE, QuantizedAtoms

#: Extracts the atom index from the low 32 bits of a candidate or a ranking key.
ATOM_MASK = 2**32 - 1
#: Above the score of every atom, and below `EXCLUDED_SCORE`.
MAX_THRESHOLD = 2**30 - 1
# With fewer tiles per neighbor, too many of a sample's neighbors would share a tile.
_MIN_TILES_PER_NEIGHBOR = 4


class CandidateBuffers(NamedTuple):
    """The working memory of the selection. Each 2-D array has one column for each sample."""

    #: The score of each atom, and the minimum score of each tile of atoms.
    scores: Array
    tile_minima: Array
    #: The minimum score of each group of `group_size` atoms. A group is a tile or a single atom, so
    #: this shares its memory with `tile_minima` or `scores`.
    group_minima: Array
    group_size: int
    #: The k lowest group keys, in ascending order. A key is the group's minimum times `key_scale`,
    #: with the bits of `group_mask` replaced by the group index.
    lowest_keys: Array
    key_scale: int
    group_mask: int
    #: For each sample, the highest score that one of its k nearest atoms can have.
    thresholds: Array
    #: The indices of the tiles, and of the atoms, that are within the threshold of some sample.
    selected_tiles: Array
    selected_atoms: Array
    #: For each selected atom, a bit for every lane in which it is within the threshold.
    lane_masks: Array
    #: The result, with each (sample, atom) pair packed as lane · 2³² + atom.
    candidates: Array


def allocate_candidate_buffers(grid: QuantizedAtoms, atom_count: int, k: int) -> CandidateBuffers:
    """Return the working memory for finding the `k` nearest of the `atom_count` atoms in `grid`."""
    scores = aligned_empty((len(grid.rows), PANEL_SIZE), np.int32)
    tile_minima = aligned_empty((len(scores) // TILE_ROWS, PANEL_SIZE), np.int32)
    # For such a large k, computing all exact distances is faster than selecting k atoms. With fewer
    # than k initial candidates, the threshold admits all atoms.
    initial_count = 1 if 3 * k > atom_count else k
    uses_tiles = initial_count == 1 or initial_count * _MIN_TILES_PER_NEIGHBOR <= len(tile_minima)
    group_minima = tile_minima if uses_tiles else scores[:atom_count]
    return CandidateBuffers(
        scores=scores,
        tile_minima=tile_minima,
        group_minima=group_minima,
        group_size=TILE_ROWS if uses_tiles else 1,
        lowest_keys=aligned_empty((initial_count, PANEL_SIZE), np.int32),
        key_scale=max(1, 2**30 // grid.score_bound),
        group_mask=2 ** (len(group_minima) - 1).bit_length() - 1,
        thresholds=np.empty(PANEL_SIZE, np.int32),
        selected_tiles=np.empty(len(tile_minima), np.int64),
        selected_atoms=np.empty(len(scores), np.int64),
        lane_masks=np.empty(len(scores), np.int64),
        candidates=np.empty(PANEL_SIZE * atom_count, np.int64),
    )


@jit_inline
def select_initial_candidates(buffers: CandidateBuffers, sample_count: int) -> int:
    """Write the best atom of each of the k best groups, for each of `sample_count` samples.

    Return the number of `buffers.candidates`. Their scores are set to `EXCLUDED_SCORE`, so that the
    second pass skips them.
    """
    scores = buffers.scores
    group_minima = buffers.group_minima
    lowest_keys = buffers.lowest_keys
    # An insertion sort by compare-exchange. The lowest key stays in a register.
    min_key = broadcast(scores, EXCLUDED_SCORE, PANEL_SIZE)
    for rank in range(1, len(lowest_keys)):
        store(lowest_keys, (rank, 0), min_key)
    for group in range(len(group_minima)):
        scaled_minima = load(group_minima, (group, 0), PANEL_SIZE) * buffers.key_scale
        key = scaled_minima & ~buffers.group_mask | group
        min_key, key = minimum(min_key, key), maximum(min_key, key)
        for rank in range(1, len(lowest_keys)):
            stored_key = load(lowest_keys, (rank, 0), PANEL_SIZE)
            store(lowest_keys, (rank, 0), minimum(stored_key, key))
            key = maximum(stored_key, key)
    store(lowest_keys, (0, 0), min_key)

    candidate_count = 0
    for rank in range(len(lowest_keys)):
        for lane in range(sample_count):
            best_group = np.uintp(lowest_keys[rank, lane] & buffers.group_mask)
            atom = group_start = np.intp(best_group) * buffers.group_size
            if buffers.group_size == TILE_ROWS:
                for i in range(TILE_ROWS):
                    score = scores[np.uintp(group_start + i), lane]
                    is_minimum = score == group_minima[best_group, lane]
                    atom = group_start + i if is_minimum else atom
            scores[np.uintp(atom), lane] = EXCLUDED_SCORE
            buffers.candidates[np.uintp(candidate_count)] = (lane << 32) + atom
            candidate_count += 1
    return candidate_count


@jit_inline
def select_remaining_candidates(buffers: CandidateBuffers, sample_count: int) -> int:
    """Write all other atoms within `buffers.thresholds`, for each of `sample_count` samples.

    Return the number of `buffers.candidates`, which replace those of the first pass.
    """
    thresholds = load(buffers.thresholds, (0,), PANEL_SIZE)
    # The lowest `sample_count` bits. This form avoids a shift by 64.
    sample_mask = ~(-2 << (sample_count - 1))
    tile_count = 0
    for tile in range(len(buffers.tile_minima)):
        buffers.selected_tiles[np.uintp(tile_count)] = tile
        minima = load(buffers.tile_minima, (tile, 0), PANEL_SIZE)
        tile_count += compare_less_equal(minima, thresholds) & sample_mask != 0

    atom_count = 0
    for tile in buffers.selected_tiles[:tile_count]:
        for i in range(TILE_ROWS):
            scores = load(buffers.scores, (tile * TILE_ROWS + i, 0), PANEL_SIZE)
            lane_mask = compare_less_equal(scores, thresholds) & sample_mask
            buffers.selected_atoms[np.uintp(atom_count)] = tile * TILE_ROWS + i
            buffers.lane_masks[np.uintp(atom_count)] = lane_mask
            atom_count += lane_mask != 0

    # Each round outputs the lowest lane of every atom, and retains the atoms that have more lanes.
    candidate_count = 0
    while atom_count:
        round_size = atom_count
        atom_count = 0
        for i in range(round_size):
            atom = buffers.selected_atoms[i]
            lane_mask = buffers.lane_masks[i]
            lane = count_trailing_zeros(lane_mask)
            buffers.candidates[np.uintp(candidate_count + i)] = (lane << 32) + atom
            lane_mask &= lane_mask - 1
            buffers.selected_atoms[np.uintp(atom_count)] = atom
            buffers.lane_masks[np.uintp(atom_count)] = lane_mask
            atom_count += lane_mask != 0
        candidate_count += round_size
    return candidate_count
