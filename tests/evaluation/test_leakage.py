import numpy as np
import pytest

from pyramatch import DataError, sample_references
from pyramatch.config.overrides import resolve_settings
from pyramatch.datasets.dataset import load_dataset
from pyramatch.evaluation.evaluate import run_trials
from pyramatch.evaluation.leakage import Trial, create_guarded_trials
from pyramatch.evaluation.splits import SplitProtocol
from tests.synthetic_images import write_stripes


def guard_splits(dataset, splits, n_jobs=1, **options):
    return create_guarded_trials(dataset, dataset.encode_labels(), splits, n_jobs=n_jobs, **options)


def measure_accuracy(dataset, trials, **overrides):
    """Return the mean class accuracy of the method reference with `overrides` on `trials`."""
    presets = {"reference": resolve_settings("reference", {"dictionary_size": 200, **overrides})}
    (result,) = run_trials(dataset, dataset.encode_labels(), trials, presets, n_jobs=-1)
    return result.metrics.mean_class_accuracy


@pytest.mark.parametrize("options", [{"train_per_class": 2, "repeat_count": 2}, {}])
def test_drawn_references_are_disjoint_from_test_images(stripes_directory, options):
    dataset = load_dataset(stripes_directory)
    splits = SplitProtocol(**options, references_per_class=5).create_splits(dataset)
    for trial in guard_splits(dataset, splits, references_per_class=5):
        assert trial.references.labels.counts.tolist() == [5, 5, 5]
        assert trial.split.excluded_count == 0
        assert len(trial.split.testing) > 0
        assert set(trial.references.images).isdisjoint(dataset.subset(trial.split.testing).paths)


def test_class_with_only_references_warns(stripes_directory):
    dataset = load_dataset(stripes_directory)
    splits = SplitProtocol(train_per_class=4).create_splits(dataset)
    references = sample_references(dataset.paths[:16], dataset.labels[:16], per_class=8)
    with pytest.warns(UserWarning, match="2 class.* go unscored, such as 'across'"):
        (trial,) = guard_splits(dataset, splits, references=references)
    assert trial.split.excluded_count == 8


def test_dataset_with_only_references_raises(stripes_directory):
    dataset = load_dataset(stripes_directory)
    splits = SplitProtocol(train_per_class=4).create_splits(dataset)
    references = sample_references(dataset.paths, dataset.labels, per_class=8)
    with pytest.raises(DataError, match="every test image is in the reference set"):
        guard_splits(dataset, splits, references=references)


def test_accuracy_with_shuffled_labels_is_at_chance_only_with_guard(tmp_path):
    dataset = load_dataset(write_stripes(tmp_path, 40))
    dataset = dataset._replace(labels=np.random.default_rng(0).permutation(dataset.labels))
    references = sample_references(dataset.paths, dataset.labels, per_class=25)
    splits = SplitProtocol(train_per_class=15, repeat_count=3).create_splits(dataset)
    overrides = {"dof": 2, "dictionary_iterations": 2}
    unguarded_trials = [Trial(split, references) for split in splits]
    assert measure_accuracy(dataset, unguarded_trials, **overrides) > 0.6
    for reference_set in (references, None):
        trials = guard_splits(dataset, splits, references=reference_set)
        assert measure_accuracy(dataset, trials, **overrides) < 0.45


@pytest.mark.parametrize(("descriptor", "min_accuracy"), [("mean", 0.66), ("fitted", 0.7)])
def test_reference_accuracy_on_real_scenes(shared_directory, descriptor, min_accuracy):
    dataset = load_dataset(shared_directory / "data" / "scene15-sample")
    splits = SplitProtocol(train_per_class=30).create_splits(dataset)
    trials = guard_splits(dataset, splits, n_jobs=-1)
    assert measure_accuracy(dataset, trials, reference_descriptor=descriptor) > min_accuracy
