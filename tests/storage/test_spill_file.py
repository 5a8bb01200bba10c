import tempfile
from pathlib import Path

from pyramatch.storage.spill_file import get_spill_directory


def test_spill_directory_defaults_to_cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("PYRAMATCH_CACHE_DIR", str(tmp_path / "new"))
    assert get_spill_directory() == tmp_path / "new"


def test_spill_directory_is_temporary_if_cache_directory_cannot_be_created(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("PYRAMATCH_CACHE_DIR", str(tmp_path / "file" / "new"))
    assert get_spill_directory() == Path(tempfile.gettempdir())
