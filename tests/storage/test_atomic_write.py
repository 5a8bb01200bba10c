import errno
import os
import shutil
import stat

import pytest

from pyramatch.storage.atomic_write import check_writable, write_atomically


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_failed_write_keeps_old_file_and_removes_temporary_file(tmp_path, monkeypatch, error):
    def raise_error(_):
        raise error

    model_path = tmp_path / "model"
    model_path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", raise_error)
    with pytest.raises(type(error)):
        write_atomically(model_path, b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_symbolic_link_and_permissions_are_preserved(tmp_path):
    target_path = tmp_path / "target"
    target_path.write_bytes(b"old")
    target_path.chmod(0o640)
    link_path = tmp_path / "link"
    link_path.symlink_to(target_path)
    write_atomically(link_path, b"new")
    assert link_path.is_symlink()
    assert target_path.read_bytes() == b"new"
    assert stat.S_IMODE(target_path.stat().st_mode) == 0o640


def test_check_writable_leaves_no_file(tmp_path):
    check_writable(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_special_file_is_not_replaced(tmp_path):
    pipe_path = tmp_path / "pipe"
    os.mkfifo(pipe_path)
    with pytest.raises(OSError, match="special file"):
        write_atomically(pipe_path, b"new")
    assert pipe_path.is_fifo()


@pytest.mark.parametrize(("module", "name"), [(os, "access"), (shutil, "copymode")])
def test_write_succeeds_if_old_file_is_deleted_concurrently(tmp_path, monkeypatch, module, name):
    path = tmp_path / "entry"
    path.write_bytes(b"old")
    function = getattr(module, name)

    def delete_and_call(*args):
        path.unlink()
        return function(*args)

    monkeypatch.setattr(module, name, delete_and_call)
    write_atomically(path, b"new")
    assert path.read_bytes() == b"new"


def test_file_without_write_permission_is_kept(tmp_path, monkeypatch):
    path = tmp_path / "model"
    path.write_bytes(b"old")
    # Permission bits do not restrict root.
    monkeypatch.setattr(os, "access", lambda *_: False)
    with pytest.raises(PermissionError, match="it is read-only"):
        write_atomically(path, b"new")
    assert path.read_bytes() == b"old"
