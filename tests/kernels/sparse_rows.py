"""Random input for the kernel tests."""


def draw_sparse_rows(rng, shape, density, min_value=0):
    """Return a matrix of `shape` that is uniform in [`min_value`, 200) with probability `density`.

    Its other entries are 0.
    """
    return rng.uniform(min_value, 200, shape) * (rng.random(shape) < density)
