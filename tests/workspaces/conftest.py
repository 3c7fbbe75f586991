import os
import tempfile
from pathlib import Path

import pygit2  # noqa: F401  # while it can still be read
import pytest

from remit.settings import Settings
from remit.workspaces import disk
from remit.workspaces.store import Store

NOBODY = 65534


@pytest.fixture(autouse=True)
def user_home(tmp_path, monkeypatch):
    """So that the machine's own git settings play no part."""
    (path := tmp_path / "user").mkdir()
    monkeypatch.setenv("HOME", str(path))
    return path


@pytest.fixture
def store(folder):
    return Store(Settings.load(), "someone", folder)


@pytest.fixture
def unprivileged_store(monkeypatch):
    """A store of a user whom permissions stop, as they don't stop root."""
    is_root, top = os.geteuid() == 0, Path(tempfile.mkdtemp(dir="/tmp"))
    monkeypatch.setenv("HOME", str(top / "user"))
    if is_root:
        os.chown(top, NOBODY, -1)
        os.seteuid(NOBODY)
    try:
        (top / "folder").mkdir()
        yield Store(Settings(home=top / "home").model_copy(update={"home": top / "home"}), "someone", top / "folder")
    finally:
        if is_root:
            os.seteuid(0)
        disk.remove(top)
