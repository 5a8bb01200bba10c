import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from pyramatch.datasets.targets import encode_indicators
from pyramatch.solvers.calibration import (
    MAX_MATRIX_CLASS_COUNT,
    fit_calibration,
    fit_multilabel_calibration,
)

CLASS_COUNT = MAX_MATRIX_CLASS_COUNT + 1


def test_calibration_memory_is_not_quadratic_in_classes():
    class_count = 3000
    targets = np.arange(class_count)
    scores = np.random.default_rng(0).standard_normal((class_count, class_count), np.float32)
    scores[targets, targets] += 3
    tracemalloc.start()
    result = fit_calibration(
        scores, targets, np.full(class_count, 2), uses_matrix=True, max_score_count=300_000
    )
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < scores.nbytes
    # For unit Gaussians whose means are 3 apart, that is the exact slope of the log odds.
    assert result.logit_scale == pytest.approx(3, rel=0.15)
    assert_array_equal(result.mix_scores(scores[:5]), scores[:5])


def test_multilabel_calibration_fits_each_of_many_classes_alone():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(60, CLASS_COUNT))
    indicators = encode_indicators(rng.random(scores.shape) < expit(2 * scores))
    result = fit_multilabel_calibration(scores, indicators, uses_matrix=True)
    expected = fit_multilabel_calibration(scores[:, -3:], indicators[:, -3:], uses_matrix=False)
    assert_allclose(result.mix_scores(scores)[:, -3:], expected.mix_scores(scores[:, -3:]))
    weights = rng.normal(size=(CLASS_COUNT, 4))
    assert_allclose(result.mix_weights(weights)[-3:], expected.mix_weights(weights[-3:]))
