"""Exact k-nearest-neighbor search over a dictionary, by filtering and refinement.

`index` has the entry points and the search loop. Its steps are `lower_bound` (reduce the
dimension), `quantized` (score all atoms in integers) and `candidates` (select the atoms that need
an exact distance). `extreme_distances` is the float64 fallback for input of extreme scale.
"""
