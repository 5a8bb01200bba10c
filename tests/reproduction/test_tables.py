import numpy as np
import pytest

from pyramatch.reproduction.tables import TABLES


def test_published_voc_means_match_their_class_values():
    for row in TABLES["reference-4"].rows:
        *class_values, mean = row.published
        assert np.mean(class_values) == pytest.approx(mean, abs=0.06)
