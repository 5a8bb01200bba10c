from pathlib import Path

import numpy as np
import pytest

from pyramatch import DataError
from pyramatch.datasets.dataset import Dataset
from pyramatch.evaluation.splits import SplitProtocol


def make_dataset(training_counts, test_counts=(0, 0)):
    """Return a data set whose classes a and b have these image counts in its two splits."""
    labels = np.repeat(["a", "b", "a", "b"], [*training_counts, *test_counts])
    indices = np.arange(len(labels))
    return Dataset([Path(str(index)) for index in indices], labels, indices >= sum(training_counts))


def make_grouped_dataset(groups, is_test=False):
    """Return a data set with an image for each of `groups`, in alternating classes."""
    indices = np.arange(len(groups))
    return Dataset(
        paths=[Path(str(index)) for index in indices],
        labels=np.array(["a", "b"])[indices % 2],
        is_test=np.broadcast_to(is_test, len(groups)),
        groups=np.array(groups),
    )


def count_per_class(dataset, indices):
    return [int((dataset.labels[indices] == label).sum()) for label in "ab"]


@pytest.mark.parametrize(
    ("test_counts", "protocol", "expected_training", "expected_testing"),
    [
        ((0, 0), SplitProtocol(train_per_class=4), [4, 4], [2, 16]),
        ((0, 0), SplitProtocol(train_per_class=4, test_per_class=5), [4, 4], [2, 5]),
        ((0, 0), SplitProtocol(test_per_class=5), [1, 15], [5, 5]),
        ((3, 7), SplitProtocol(), [6, 20], [3, 7]),
        ((3, 7), SplitProtocol(train_per_class=6, test_per_class=4), [6, 6], [3, 4]),
    ],
)
def test_split_has_requested_sizes(test_counts, protocol, expected_training, expected_testing):
    dataset = make_dataset([6, 20], test_counts)
    (split,) = protocol.create_splits(dataset)
    assert count_per_class(dataset, split.training) == expected_training
    assert count_per_class(dataset, split.testing) == expected_testing
    assert set(split.training).isdisjoint(split.testing)
    assert not dataset.is_test[split.training].any()


def test_default_protocol_tests_every_image_once_in_five_folds():
    splits = SplitProtocol().create_splits(make_dataset([6, 20]))
    assert len(splits) == 5
    assert sorted(np.concatenate([split.testing for split in splits])) == list(range(26))


def test_splits_depend_on_seed_and_repeat_index_only():
    def draw_training_sets(repeat_count, seed):
        protocol = SplitProtocol(
            train_per_class=5, test_per_class=5, repeat_count=repeat_count, seed=seed
        )
        return [tuple(split.training) for split in protocol.create_splits(make_dataset([30, 30]))]

    assert draw_training_sets(2, seed=0) == draw_training_sets(3, seed=0)[:2]
    assert len({*draw_training_sets(3, seed=0), *draw_training_sets(3, seed=1)}) == 6


@pytest.mark.parametrize(
    ("counts", "protocol", "message"),
    [
        ([6, 20], SplitProtocol(train_per_class=6), "'a' has 6 image.*needs 7"),
        ([6, 20], SplitProtocol(test_per_class=6), "'a' has 6 image.*needs 7"),
        ([1, 1], SplitProtocol(), "no image is left to test on"),
    ],
)
def test_impossible_split_raises(counts, protocol, message):
    with pytest.raises(DataError, match=message):
        protocol.create_splits(make_dataset(counts))


@pytest.mark.parametrize(
    ("sizes", "training_count", "testing_count", "excluded_count"),
    [
        ({}, 80, 20, 0),
        ({"train_per_class": 12}, 24, 70, 6),
        ({"train_per_class": 12, "test_per_class": 7}, 24, 14, 0),
        ({"test_per_class": 7}, 80, 14, 0),
    ],
)
def test_no_group_is_on_both_sides(sizes, training_count, testing_count, excluded_count):
    dataset = make_grouped_dataset(np.arange(100) // 10)
    for split in SplitProtocol(**sizes, repeat_count=3).create_splits(dataset):
        assert set(dataset.groups[split.training]).isdisjoint(dataset.groups[split.testing])
        assert len(split.training) == training_count
        assert len(split.testing) == testing_count
        assert split.excluded_count == excluded_count


def test_test_split_excludes_images_of_training_groups():
    dataset = make_grouped_dataset([0, 0, 1, 1, 1, 2], is_test=np.arange(6) > 2)
    (split,) = SplitProtocol().create_splits(dataset)
    assert split.testing.tolist() == [5]
    assert split.excluded_count == 2


@pytest.mark.parametrize("sizes", [{}, {"train_per_class": 2}, {"test_per_class": 2}])
def test_one_group_per_class_raises(sizes):
    with pytest.raises(DataError, match="group"):
        SplitProtocol(**sizes).create_splits(make_grouped_dataset([0, 1] * 5))
