import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from pyramatch.datasets.folds import (
    NO_FOLD,
    FoldPlan,
    OutOfFoldScores,
    assign_folds,
)
from pyramatch.datasets.targets import Labels, encode_indicators


def create_plan(targets, groups=None, seed=0):
    labels = Labels.from_values(np.asarray(targets))._replace(groups=groups)
    return FoldPlan.create(labels, 5, np.random.default_rng(seed))


def list_held_out(plan):
    return [fold.testing.tolist() for fold in plan.folds]


def test_folds_are_stratified_and_hold_out_each_image_once():
    targets = np.repeat([0, 1, 2], [5, 10, 20])
    plan = create_plan(targets)
    assert_array_equal(np.sort(np.concatenate(list_held_out(plan))), np.arange(35))
    for fold in plan.folds:
        assert np.bincount(targets[fold.testing]).tolist() == [1, 2, 4]
        assert_array_equal(fold.training, np.setdiff1d(np.arange(35), fold.testing))


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 9)), min_size=1, max_size=40))
def test_folds_never_split_group_and_train_on_every_class(samples):
    targets, groups = np.array(samples).T
    for fold in create_plan(targets, groups).folds:
        assert len(fold.testing) > 0
        assert set(groups[fold.training]).isdisjoint(groups[fold.testing])
        assert set(targets[fold.training]) == set(targets)


def test_only_image_of_class_is_never_held_out():
    labels = Labels.from_values(np.array([0, 1, 1, 2, 2]))
    assignments = assign_folds(labels, 5, np.random.default_rng(0))
    assert (assignments == NO_FOLD).tolist() == [True, False, False, False, False]


def test_multilabel_folds_are_stratified_by_rarest_class():
    is_present = np.column_stack([np.ones(50, bool), np.arange(50) < 5])
    labels = Labels(np.array(["common", "rare"]), encode_indicators(is_present))
    plan = FoldPlan.create(labels, 5, np.random.default_rng(0))
    assert [is_present[fold.testing, 1].sum() for fold in plan.folds] == [1] * 5


def test_seed_determines_folds():
    targets = np.arange(30) % 3
    assert list_held_out(create_plan(targets)) == list_held_out(create_plan(targets))
    assert list_held_out(create_plan(targets)) != list_held_out(create_plan(targets, seed=1))


def test_unassigned_image_is_in_training_part_of_every_fold():
    plan = FoldPlan.from_assignments(np.array([1, NO_FOLD, 0, 1]))
    assert list_held_out(plan) == [[2], [0, 3]]
    assert [fold.training.tolist() for fold in plan.folds] == [[0, 1, 3], [1, 2]]


@pytest.mark.parametrize(("min_image_count", "fold_count"), [(1, 1), (4, 1), (5, 2), (99, 3)])
def test_truncate_keeps_fewest_folds_that_hold_out_enough_images(min_image_count, fold_count):
    plan = FoldPlan.from_assignments(np.arange(12) % 3)
    assert plan.truncate(min_image_count).folds == plan.folds[:fold_count]


def test_cross_validate_pairs_scores_with_image_indices():
    plan = FoldPlan.from_assignments(np.array([1, NO_FOLD, 0, 1]))
    result = plan.cross_validate(lambda fold: np.outer(fold.testing, [1, 10]), (2,), "", np.float32)
    assert result.fold_count == 2
    assert result.indices.tolist() == [2, 0, 3]
    assert result.scores.tolist() == [[2, 20], [0, 0], [3, 30]]
    assert result.scores.dtype == np.float32


def test_plan_without_folds_gives_empty_scores():
    plan = create_plan([0, 1, 2]).truncate(600)
    result = plan.cross_validate(pytest.fail, (3,), "")
    assert result.fold_count == 0
    assert result.indices.dtype == np.intp
    assert result.scores.shape == (0, 3)


def test_get_scores_looks_up_rows_by_image_index():
    out_of_fold = OutOfFoldScores(2, np.array([7, 2, 5]), np.array([[70], [20], [50]]))
    assert out_of_fold.get_scores(np.array([5, 7])).tolist() == [[50], [70]]
