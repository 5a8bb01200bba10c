import numpy as np
import pytest
from numpy.testing import assert_allclose

from pyramatch import KSVD, RKSVD
from pyramatch.dictionaries.ksvd import ClassIndices, initialize_class_atoms, learn_ksvd
from tests.synthetic_points import compute_recovered_fraction, draw_planted_samples

SAMPLES, PLANTED_ATOMS = draw_planted_samples(np.random.default_rng(0), 1500)

LABELS = np.repeat(["a", "b", "c"], [300, 100, 50])
SAMPLE_CLASSES = np.unique_inverse(LABELS).inverse_indices
#: The four coordinates in which the samples of each class are nonzero.
CLASS_SUPPORTS = {label: np.arange(12) // 4 == index for index, label in enumerate("abc")}
LABELED_SAMPLES = np.random.default_rng(0).normal(size=(450, 12))
LABELED_SAMPLES *= [CLASS_SUPPORTS[label] for label in LABELS]


def assert_in_class_subspace(atom, label):
    assert np.linalg.norm(atom[CLASS_SUPPORTS[label]]) == pytest.approx(1)


@pytest.mark.parametrize("update", ["exact", "approximate"])
@pytest.mark.parametrize("seed", range(3))
def test_ksvd_recovers_planted_dictionary(update, seed):
    X, atoms = draw_planted_samples(np.random.default_rng(seed), 1500)
    model = KSVD(50, n_nonzero=3, max_iter=80, update=update, random_state=seed).fit(X)
    assert compute_recovered_fraction(model.components_, atoms) >= 0.9
    assert_allclose(np.linalg.norm(model.components_, axis=1), 1)


def test_learning_curve_records_mean_squared_error():
    X = 7 * SAMPLES
    model = KSVD(50, n_nonzero=3, max_iter=40).fit(X)
    residuals = X - model.inverse_transform(model.transform(X))
    assert len(model.error_) == 40
    assert model.n_iter_ == 40
    assert model.error_[-1] == pytest.approx((residuals**2).sum(axis=1).mean(), rel=0.05)
    assert model.error_[-1] < model.error_[0] / 3


def test_weight_is_equivalent_to_scaling_by_its_square_root():
    weights = np.random.default_rng(0).uniform(0, 4, len(SAMPLES))
    options = {"max_iter": 3, "dict_init": SAMPLES[:50]}
    weighted = KSVD(50, **options).fit(SAMPLES, sample_weight=weights)
    scaled = KSVD(50, **options).fit(np.sqrt(weights)[:, None] * SAMPLES)
    assert_allclose(weighted.components_, scaled.components_, atol=1e-6)
    assert_allclose(weighted.error_ * weights.mean(), scaled.error_)


@pytest.mark.parametrize(
    "redundant_atom", [[0, 0, 0, 1], [1, -0.01, 0, 0]], ids=["unused", "duplicate"]
)
def test_redundant_atom_is_replaced_by_sample_with_largest_error(redundant_atom):
    X = np.zeros((401, 4))
    X[:400, 0] = 1
    X[:400, 1] = np.random.default_rng(0).normal(0, 0.01, 400)
    X[400, 2] = 1
    model = KSVD(2, max_iter=2, dict_init=[[1, 0.01, 0, 0], redundant_atom]).fit(X)
    assert model.components_[:, 2].max() == pytest.approx(1)


@pytest.mark.parametrize(
    ("classes", "expected_label"),
    [(ClassIndices(SAMPLE_CLASSES, np.array([0, 1, 2, 2])), "c"), (None, "a")],
    ids=["with classes", "without classes"],
)
def test_redundant_atom_is_replaced_within_its_class(classes, expected_label):
    # The two atoms of class c are duplicates, while class a has by far the largest errors.
    samples = LABELED_SAMPLES * np.where(LABELS == "a", 100, 1)[:, None]
    learned = learn_ksvd(
        samples,
        atom_count=4,
        n_nonzero=1,
        max_iter=2,
        seed=0,
        n_jobs=1,
        initial_atoms=np.eye(12)[[0, 4, 8, 8]],
        classes=classes,
    )
    assert_in_class_subspace(learned.atoms[3], expected_label)


@pytest.mark.parametrize("scale", [1e-20, 1e14])
def test_atoms_are_invariant_to_scale_of_float32_samples(scale):
    expected, actual = (
        KSVD(50, max_iter=1, dict_init=PLANTED_ATOMS).fit((factor * SAMPLES).astype(np.float32))
        for factor in (1, scale)
    )
    assert_allclose(actual.components_, expected.components_, atol=1e-3)


def test_rksvd_atoms_are_divided_evenly_and_keep_their_class():
    model = RKSVD(10, n_nonzero=2).fit(LABELED_SAMPLES, LABELS)
    assert "".join(model.atom_classes_) == "aaaabbbccc"
    for atom, label in zip(model.components_, model.atom_classes_, strict=True):
        assert_in_class_subspace(atom, label)


def test_rksvd_with_more_classes_than_atoms_uses_first_classes():
    assert RKSVD(2).fit(LABELED_SAMPLES, LABELS).atom_classes_.tolist() == ["a", "b"]


def test_rksvd_equals_ksvd_with_references_scaled_by_sqrt_mu():
    references = np.random.default_rng(1).normal(size=(200, 12))
    actual = RKSVD(6, n_nonzero=2, mu=9, max_iter=3).fit(LABELED_SAMPLES, LABELS, references)
    classes = ClassIndices(SAMPLE_CLASSES, atom_classes=np.repeat([0, 1, 2], 2))
    initial_atoms = initialize_class_atoms(LABELED_SAMPLES, classes, n_nonzero=2, seed=0, n_jobs=1)
    expected = KSVD(6, n_nonzero=2, max_iter=3, dict_init=initial_atoms)
    expected.fit(np.vstack([LABELED_SAMPLES, 3 * references]))
    assert_allclose(actual.components_, expected.components_, atol=1e-6)
