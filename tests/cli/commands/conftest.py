import pytest

from tests.synthetic_images import write_stripes


@pytest.fixture
def references_path(run_cli, tmp_path):
    """A reference set of the 12 images in `tmp_path`/pool."""
    pool = write_stripes(tmp_path / "pool", 4, seed=9)
    path = tmp_path / "references"
    status, _, _ = run_cli("reference-set", pool, "-o", path, "--per-class", 4)
    assert status == 0
    return path
