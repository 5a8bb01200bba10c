import pytest

from pyramatch.reproduction.datasets import read_benchmark


def test_incomplete_benchmark_warns(data_directory):
    with pytest.warns(UserWarning, match="has 160 images, and Flowers-17 has 1360"):
        read_benchmark("flowers17", data_directory)
