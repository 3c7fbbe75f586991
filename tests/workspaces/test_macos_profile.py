"""The Seatbelt profile that the real srt writes when it is told that it is on a Mac.

This reads the profile, in which the last rule that matches decides. Only a Mac can enforce one.
"""

import re
import shlex
import subprocess
from pathlib import Path

import pytest

from remit.runtime.sandbox import mounts
from remit.settings import Settings
from remit.workspaces.jails import srt

_AS_A_MAC = """
import processes from "node:child_process";
import { writeSync } from "node:fs";
import { syncBuiltinESMExports } from "node:module";
Object.defineProperty(process, "platform", { value: "darwin" });
processes.spawn = (command) => { writeSync(1, command); process.exit(0); };
syncBuiltinESMExports();
"""
_RULE = re.compile(r"(?m)^\((allow|deny) ([^(\n]*)(.*(?:\n  .*)*)")
_FILTER = re.compile(r'(\(require-not )?\((subpath|literal|regex) "([^"]*)"')


def allows(profile, operation, path):
    path, verdict = Path(path), "deny"
    tests = {
        "subpath": path.is_relative_to,
        "literal": lambda text: path == Path(text),
        "regex": lambda text: re.search(text.replace("\\\\", "\\"), str(path)),
    }
    for action, operations, filters in _RULE.findall(profile):
        if any(operation.startswith(each.rstrip("*)")) for each in operations.split()):
            matches = [negated for negated, kind, text in _FILTER.findall(filters) if tests[kind](text)]
            if not filters or (matches and not any(matches)):
                verdict = action
    return verdict == "allow"


@pytest.fixture
def profile_for(with_srt, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(srt, "MACOS", True)
    (preload := tmp_path / "mac.mjs").write_text(_AS_A_MAC)

    def write(**options):
        outside = mounts.Surroundings(Settings.load(), folder)
        plan = outside.around(mounts.in_place(outside, folder, ["tests"], writable=True))
        with srt.Srt() as jail:
            *node, driver, request = jail.argv(["true"], plan, folder, {"TOKEN": "private-words"}, **options)
            argv = [*node, "--import", preload, driver, request]
            done = subprocess.run(argv, env={}, pass_fds=jail.fds, capture_output=True, text=True, check=True)
        assert "private-words" not in done.stdout
        words = shlex.split(done.stdout)
        return words[words.index("/usr/bin/sandbox-exec") + 2]

    return write


def test_it_shows_and_guards_the_same_files(profile_for, folder, home, tmp_path, monkeypatch):
    for name in (".git/HEAD", "api/.env", "tests/test_a.py", "../private/tools/bin/a"):
        (folder / name).parent.mkdir(parents=True)
        (folder / name).write_text("text")
    (tmp_path / "link").symlink_to("private")  # as /etc, /tmp and /var are on a Mac
    monkeypatch.setenv("PATH", f"{tmp_path}/link/tools/bin", prepend=":")

    profile = profile_for(network=False)

    def access(path):
        needs = {"r": "file-read-data", "w": "file-write-data", "m": "file-write-unlink"}
        return "".join(letter for letter, operation in needs.items() if allows(profile, operation, path))

    expected = {
        folder / "a.py": "rwm",
        folder / "api": "rw",
        folder / "api/.env": "",
        folder / ".git/HEAD": "r",
        folder / "tests/test_a.py": "r",
        home / "config.toml": "",
        tmp_path / "link": "r",
        tmp_path / "private/tools/bin/a": "r",
        tmp_path / "private/other": "",
        "/usr/bin/env": "r",
        "/Users/someone/.ssh/id": "",
        "/System/Volumes/Data/Users/someone/.ssh/id": "",
        "/dev/ttys001": "",
    }
    assert {path: access(path) for path in expected} == expected


def test_a_program_without_the_network_reaches_only_the_gateway(profile_for):
    assert re.findall(r'network-outbound \(remote ip "(.*?)"', profile_for(network=False, port=4321)) == [
        "localhost:4321"
    ]


def test_the_network_opens_no_socket_outside_the_commands_own_folders(profile_for, folder):
    profile = profile_for(network=True)

    assert '(remote ip "localhost:*")' in profile
    assert "(allow network*)" not in profile
    sockets = [Path(path) for path in re.findall(r'remote unix-socket \(\S+ #?"(.*?)"', profile)]
    assert sockets[0] == folder
    assert all(path.match("remit-*/*") for path in sockets[1:])
