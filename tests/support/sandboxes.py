"""Choosing the sandbox that a test runs in."""

import os
import shutil
import sys

import pytest

from remit.workspaces import host
from remit.workspaces.jails import bubblewrap, srt
from tests.support.npm import installed

LINUX = sys.platform == "linux"
SANDBOXES = ("bubblewrap", "srt") if LINUX else ("srt",)


def forget():
    """What this process has found out about the machine."""
    for cached in (host._probe, srt._programs, bubblewrap.path):
        cached.cache_clear()


@pytest.fixture(scope="session")
def srt_folder():
    needed = ("npm", "node", *(("bwrap", "socat", "rg") if LINUX else ()))
    if missing := [name for name in needed if not shutil.which(name)]:
        pytest.skip(f"srt needs {' and '.join(missing)}")
    return installed(f"{srt.PACKAGE}@{srt.VERSION}")


@pytest.fixture
def with_srt(srt_folder, monkeypatch):
    """srt is installed, and the settings ask for it."""
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{srt_folder}")
    monkeypatch.setenv("REMIT_SANDBOX", "srt")
    forget()
    yield
    forget()


@pytest.fixture(params=SANDBOXES)
def each_sandbox(request, monkeypatch):
    if request.param == "srt":
        request.getfixturevalue("with_srt")
    elif not shutil.which("bwrap"):
        pytest.skip("bubblewrap isn't installed")
    monkeypatch.setenv("REMIT_SANDBOX", request.param)
    return request.param
