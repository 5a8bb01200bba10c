import numpy as np

from pyramatch.config.overrides import apply_overrides
from pyramatch.config.resolve import build_config
from pyramatch.heads.base import Head
from pyramatch.heads.registry import HEADS
from pyramatch.kernels.pyramid_kernel import PyramidKernel
from pyramatch.reproduction import shared_gram
from pyramatch.reproduction.tables import TABLES
from tests.reproduction.builders import IGNORE_SIZE_WARNINGS, run_table


@IGNORE_SIZE_WARNINGS
def test_smaller_training_sets_use_submatrices_of_one_gram(data_directory, monkeypatch):
    compute_gram = PyramidKernel.compute_gram
    fit_dual_svm = shared_gram.fit_dual_svm
    training_grams = []
    svm_grams = []

    def record_gram(kernel, x, y, n_jobs):
        gram = compute_gram(kernel, x, y, n_jobs)
        if y is None:
            training_grams.append(gram)
        return gram

    def record_fit(gram, *arguments):
        svm_grams.append(gram)
        return fit_dual_svm(gram, *arguments)

    monkeypatch.setattr(PyramidKernel, "compute_gram", record_gram)
    monkeypatch.setattr(shared_gram, "fit_dual_svm", record_fit)
    table = TABLES["hsmk-3"]
    reproduction, (row,) = run_table(table._replace(rows=table.rows[-1:]), data_directory)

    splits = [cell.trials[0].split for cell in row.cells]
    *smaller_splits, largest_split, split_without_background = splits
    assert [len(gram) for gram in training_grams] == [90]
    assert [len(gram) for gram in svm_grams] == [15, 30, 45, 60, 75, 90, 60]
    for split, gram in zip(splits, svm_grams, strict=True):
        rows = [largest_split.training.tolist().index(index) for index in split.training]
        assert np.array_equal(gram, training_grams[0][np.ix_(rows, rows)])
    for split in smaller_splits:
        assert np.array_equal(split.testing, largest_split.testing)
    assert set(largest_split.training).isdisjoint(largest_split.testing)
    paths = reproduction.trials.datasets["caltech101"].paths
    expected = [i for i in largest_split.testing if paths[i].parent.name != "BACKGROUND_Google"]
    assert split_without_background.testing.tolist() == expected
    assert list(row.cells[-1].metrics.class_accuracy) == ["ant", "crab"]


def test_gram_is_shared_only_for_in_memory_svm_on_unsupervised_features(monkeypatch):
    def can_share(method, **overrides):
        return shared_gram.can_share_gram(build_config(apply_overrides(method, overrides)), 100)

    class OtherHead(Head):
        type_name = "other"

    monkeypatch.setitem(HEADS, "other", OtherHead)
    assert can_share("hsmk")
    assert not can_share("hsmk", head="other")
    assert not can_share("hsmk", exact_limit=99)
    assert not can_share("hsmk", kernel_weights="learned")
    assert not can_share("reference")
