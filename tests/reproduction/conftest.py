import shutil

import pytest

from tests.reproduction.builders import write_benchmarks


@pytest.fixture(scope="session")
def data_directory(tmp_path_factory):
    """A directory with all the synthetic benchmarks, which no test may change."""
    return write_benchmarks(tmp_path_factory.mktemp("benchmarks"))


@pytest.fixture
def writable_data_directory(data_directory, tmp_path):
    """A directory with a private copy of flowers17."""
    return shutil.copytree(data_directory / "flowers17", tmp_path / "data/flowers17").parent
