import numpy as np
import pytest
from numpy.testing import assert_allclose

from pyramatch import L1Dictionary
from pyramatch.dictionaries.online_l1 import update_atoms
from tests.synthetic_points import compute_recovered_fraction, draw_planted_samples, draw_unit_rows


@pytest.mark.compiled
def test_repeated_updates_satisfy_kkt_conditions():
    rng = np.random.default_rng(0)
    codes = rng.normal(size=(200, 12)) * (rng.random((200, 12)) < 0.3)
    X = codes @ (draw_unit_rows(rng, 12, 9) * rng.uniform(0.3, 2, (12, 1)))
    atoms = draw_unit_rows(rng, 12, 9)
    for _ in range(100):
        update_atoms(atoms, codes.T @ codes, codes.T @ X, np.empty(9))
    # The negative gradient is a multiple λ ≥ 0 of each atom, with λ = 0 inside the unit ball.
    negative_gradient = codes.T @ (X - codes @ atoms)
    multipliers = (negative_gradient * atoms).sum(axis=1)
    norms = np.linalg.norm(atoms, axis=1)
    assert_allclose(negative_gradient, multipliers[:, None] * atoms, atol=1e-9)
    assert_allclose(multipliers * (1 - norms), 0, atol=1e-9)
    assert multipliers.min() > -1e-9
    assert norms.min() < 0.9
    assert 0.9 < norms.max() < 1 + 1e-12


@pytest.mark.parametrize(
    ("sample_count", "max_increase"),
    [(1500, 1e-12), (13_000, 1e-4)],
    ids=["one batch", "several batches"],
)
def test_objective_decreases_and_planted_dictionary_is_recovered(sample_count, max_increase):
    X, atoms = draw_planted_samples(np.random.default_rng(0), sample_count)
    model = L1Dictionary(50, alpha=0.2, max_iter=60).fit(X)
    codes = model.transform(X)
    objective = ((X - codes @ model.components_) ** 2).sum() / 2 + model.alpha * abs(codes).sum()
    assert model.error_[-1] == pytest.approx(objective / sample_count, rel=1e-3)
    assert np.diff(model.error_).max() < max_increase
    assert np.linalg.norm(model.components_, axis=1).max() < 1 + 1e-12
    assert compute_recovered_fraction(model.components_, atoms) >= 0.9


def test_unused_atoms_are_replaced_by_samples_with_largest_errors():
    # Most initial atoms come from the first 100 samples, which are so small that their codes are 0.
    X = np.zeros((105, 8))
    X[:100, :3] = 1e-3 * np.random.default_rng(0).random((100, 3))
    X[100:, 3:] = np.eye(5)
    model = L1Dictionary(5, max_iter=2).fit(X)
    assert compute_recovered_fraction(model.components_, X[100:]) == 1
