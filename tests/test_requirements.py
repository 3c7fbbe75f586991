"""A host that Remit can't run on gets one line, from the command and from Python."""

import subprocess
import sys

import pytest

from tests.support.command import REMIT

WINDOWS = "sys.platform = 'win32'; sys.modules['fcntl'] = None"
NO_SQLITE = "sys.modules['_sqlite3'] = None"
OLD_SQLITE = "import sqlite3; sqlite3.sqlite_version_info = (3, 34, 1)"
COMMAND = f"sys.argv = ['remit', 'runs', 'list']; import runpy; runpy.run_path({REMIT!r}, run_name='__main__')"
CAUGHT = """
import asyncio, remit
async def main():
    async with remit.Remit(): pass
try: asyncio.run(main())
except remit.RemitError as error: sys.exit(error.message)"""


@pytest.mark.parametrize(
    ("host", "use", "expected"),
    [
        (WINDOWS, COMMAND, "WSL 2"),
        (WINDOWS, "import remit.testing", "WSL 2"),
        (NO_SQLITE, COMMAND, "SQLite 3.35 or later"),
        (NO_SQLITE, "from remit import Remit", "SQLite 3.35 or later"),
        (OLD_SQLITE, COMMAND, "SQLite 3.35 or later, and this one has 3.34.1"),
        (OLD_SQLITE, CAUGHT, "SQLite 3.35 or later, and this one has 3.34.1"),
    ],
    ids=range(6),
)
def test_one_line_says_what_is_needed(host, use, expected):
    done = subprocess.run([sys.executable, "-c", f"import sys; {host}\n{use}"], capture_output=True, text=True)

    (line,) = done.stderr.splitlines()
    assert done.returncode
    assert expected in line
