import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pyramatch.datasets.folds import Fold
from pyramatch.datasets.targets import Labels
from pyramatch.heads.kernel_svm import KernelSvmHead
from pyramatch.heads.linear import LinearHead
from pyramatch.heads.training_features import TrainingFeatures
from pyramatch.kernels.pyramid_kernel import PyramidKernel
from pyramatch.pooling.pyramid import FeaturePart
from tests.heads.synthetic_classes import create_head_context

PART = FeaturePart("sift", 0, 0, "", width=6, weight=1)
KERNEL = PyramidKernel("linear", "none", parts=(PART,), groups=(0,), theta=(1.0,))


def create_one_hot_features():
    return [np.eye(6, dtype=np.float32)[:, None].copy()]


@pytest.mark.parametrize("head_type", [KernelSvmHead, LinearHead])
def test_fit_frees_the_features_and_the_gram_matrix(head_type):
    features = TrainingFeatures(KERNEL, create_one_hot_features)
    pooled = weakref.ref(features.pooled[0])
    gram = weakref.ref(features.get_gram(1))
    head = head_type.fit(features, Labels.from_values(np.arange(6) % 2), create_head_context())
    assert pooled() is None
    assert gram() is None
    assert head.bias.shape == (2,)


def test_inner_fold_excludes_the_references_of_both_folds():
    def compute_features_without(indices):
        (values,) = create_one_hot_features()
        values[..., indices] = 0
        return [values]

    features = TrainingFeatures(
        KERNEL, create_one_hot_features, compute_features_without=compute_features_without
    )
    outer = Fold(training=np.array([1, 2, 4, 5]), testing=np.array([0, 3]))
    inner = Fold(training=np.array([0, 1, 3]), testing=np.array([2]))
    version = features.get_fold_version(outer).subset(outer.training).get_fold_version(inner)
    assert_array_equal(version.pooled[0], compute_features_without([0, 3, 4])[0][outer.training])
