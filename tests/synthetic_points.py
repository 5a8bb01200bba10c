"""Random point sets that are numerically difficult, or that have a known structure."""

import numpy as np

#: Functions of (rng, shape) that draw points whose distances are difficult to rank.
DISTRIBUTIONS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "many ties": lambda rng, shape: rng.integers(0, 2, shape),
    "heavy tails": lambda rng, shape: rng.standard_cauchy(shape),
    "far from zero": lambda rng, shape: 1000 + rng.random(shape),
    "one huge column": lambda rng, shape: rng.random(shape) * np.r_[1e4, np.ones(shape[1] - 1)],
    "tight clusters": lambda rng, shape: (
        rng.integers(0, 3, (shape[0], 1)) + rng.random(shape) / 1e3
    ),
    "tiny": lambda rng, shape: 1e-14 * rng.random(shape),
    "constant": lambda rng, shape: np.ones(shape),
}


def _draw_near_duplicates(rng, shape):
    """Return points that repeat about four times each, with random signs and little or no noise."""
    originals = rng.normal(size=(shape[0] // 4 + 1, shape[1]))
    duplicates = rng.choice(originals, shape[0]) * rng.choice([-1, 1], (shape[0], 1))
    return duplicates + rng.choice([0, 1e-7, 1e-4, 1e-2]) * rng.normal(size=shape)


#: `DISTRIBUTIONS`, and points that make least-squares problems ill-conditioned.
DEPENDENT_DISTRIBUTIONS = {
    **DISTRIBUTIONS,
    "near duplicates": _draw_near_duplicates,
    "rank 3": lambda rng, shape: rng.normal(size=(shape[0], 3)) @ rng.normal(size=(3, shape[1])),
    "uneven norms": lambda rng, shape: (
        rng.normal(size=shape) * 10 ** rng.uniform(-3, 3, (shape[0], 1))
    ),
}


def draw_unit_rows(rng, row_count, d):
    """Return `row_count` uniformly distributed unit vectors of dimension `d`."""
    rows = rng.normal(size=(row_count, d))
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def draw_planted_samples(rng, n, n_atoms=50, d=20, n_nonzero=3, noise=0.05):
    """Return `n` noisy combinations of `n_nonzero` random unit atoms each, and all the atoms."""
    atoms = draw_unit_rows(rng, n_atoms, d)
    supports = rng.random((n, n_atoms)).argsort(axis=1)[:, :n_nonzero]
    X = np.einsum("nk,nkd->nd", rng.normal(size=supports.shape), atoms[supports])
    return X + noise * rng.normal(size=X.shape), atoms


def draw_low_rank_samples(rng, n, n_atoms, d, rank, noise):
    """Return `n` float32 samples, and `n_atoms` atoms within `noise` of a subspace of `rank`.

    A sample is the midpoint of two atoms, plus noise that ranges from 0 to far outside the atoms.
    """
    basis = rng.normal(size=(rank, d))
    atoms = rng.normal(size=(n_atoms, rank)) @ basis + noise * rng.normal(size=(n_atoms, d))
    X = atoms[rng.integers(n_atoms, size=(2, n))].mean(axis=0)
    X += rng.choice([0, noise, 1, 100], (n, 1)) * rng.normal(size=X.shape)
    return X.astype(np.float32), atoms.astype(np.float32)


def compute_recovered_fraction(learned_atoms, true_atoms):
    """Return the fraction of the unit `true_atoms` that match one of `learned_atoms` up to sign."""
    return (np.abs(true_atoms @ learned_atoms.T).max(axis=1) > 0.99).mean()
