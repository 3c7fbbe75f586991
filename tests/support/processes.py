"""Finding the processes that a test started, also inside a sandbox."""

import contextlib
import itertools
import os
import subprocess
import sys
from pathlib import Path

_numbers = itertools.count()


class Sleeper:
    """A `sleep` command that no other test runs, so that it can be found by its command line."""

    def __init__(self):
        self._seconds = f"600.{os.getpid()}0{next(_numbers)}"

    def __str__(self):
        return f"sleep {self._seconds}"

    def count(self):
        if sys.platform == "darwin":
            return subprocess.getoutput("ps -A -o args=").splitlines().count(str(self))
        found = 0
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            with contextlib.suppress(OSError):
                found += path.read_bytes() == f"sleep\0{self._seconds}\0".encode()
        return found
