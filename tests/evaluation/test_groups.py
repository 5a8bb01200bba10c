"""Groups and exact duplicates stay in one fold, also in the cross-validation within training."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyramatch import DataError, ImageClassifier
from pyramatch.datasets.folds import FoldPlan
from pyramatch.datasets.targets import Labels
from pyramatch.solvers import mkl_loo
from tests.synthetic_images import FAST_SETTINGS, make_slides


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 11)), min_size=1, max_size=60))
def test_folds_split_no_group_and_train_on_every_class(samples):
    targets, groups = np.transpose(samples)
    plan = FoldPlan.create(Labels(np.arange(4), targets, groups), 5, np.random.default_rng(0))
    held_out = [index for fold in plan.folds for index in fold.testing]
    assert len(held_out) == len(set(held_out))
    for fold in plan.folds:
        assert sorted([*fold.training, *fold.testing]) == list(range(len(samples)))
        assert set(groups[fold.training]).isdisjoint(groups[fold.testing])
        assert set(targets[fold.training]) == set(targets)


def test_folds_are_balanced_with_unequal_group_sizes():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(60), rng.integers(1, 20, 60))
    targets = groups % 3
    plan = FoldPlan.create(Labels(np.arange(3), targets, groups), 5, rng)
    counts = np.array([np.bincount(targets[fold.testing]) for fold in plan.folds])
    assert counts.sum() == len(groups)
    assert np.ptp(counts, axis=0).max() <= 4


@pytest.mark.parametrize("method", ["auto", "hsmk", "reference"])
def test_inner_folds_split_no_group_and_no_duplicates(method, monkeypatch):
    view_count = 3
    images, labels, slide_indices = make_slides(8, view_count)
    create_plan = FoldPlan.create
    batch_groups = mkl_loo._batch_groups_by_size
    held_out_sets = []

    def record_folds(*arguments):
        plan = create_plan(*arguments)
        held_out_sets.extend(fold.testing for fold in plan.folds)
        return plan

    def record_leave_one_out_groups(groups):
        batches = batch_groups(groups)
        held_out_sets.extend(group for batch in batches for group in batch)
        return batches

    def count_sets_with_partial_slide(images, groups=None):
        held_out_sets.clear()
        ImageClassifier(method, **FAST_SETTINGS).fit(images, labels, groups=groups)
        assert held_out_sets
        return sum(
            len(indices) != view_count * len(set(slide_indices[indices]))
            for indices in held_out_sets
        )

    monkeypatch.setattr(FoldPlan, "create", record_folds)
    monkeypatch.setattr(mkl_loo, "_batch_groups_by_size", record_leave_one_out_groups)
    slide_names = [f"slide {index}" for index in slide_indices]
    duplicates = [images[index] for index in view_count * slide_indices]
    assert count_sets_with_partial_slide(images) > 0
    assert count_sets_with_partial_slide(images, slide_names) == 0
    assert count_sets_with_partial_slide(duplicates) == 0


def test_groups_of_wrong_length_raise():
    images, labels, _ = make_slides(4, 2)
    with pytest.raises(DataError, match="8 images but 2 values in groups"):
        ImageClassifier().fit(images, labels, groups=[1, 2])
