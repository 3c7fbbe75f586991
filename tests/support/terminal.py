"""The `remit` command at a real terminal."""

import fcntl
import os
import pty
import re
import struct
import subprocess
import termios
import threading
from contextlib import suppress

from tests.support.command import REMIT
from tests.support.waiting import PATIENCE, wait_for

_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Terminal:
    def __init__(self, *arguments, columns=100, rows=40, program=REMIT):
        self._ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        env = {**os.environ, "TERM": "xterm-256color", "LC_ALL": "C.UTF-8"}
        self.process = subprocess.Popen([program, *map(str, arguments)], env=env, start_new_session=True, **streams)
        os.close(theirs)
        self.raw, self._seen = b"", 0
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with suppress(OSError):  # how Linux says that the other end has closed
            while chunk := os.read(self._ours, 2**16):
                self.raw += chunk

    @property
    def text(self):
        """All that was ever drawn, without colours and cursor moves."""
        return _ESCAPE.sub("", self.raw.decode(errors="ignore")).replace("\r", "")

    def until(self, words):
        """Wait for the words, and return what was drawn from the last wait up to them."""
        try:
            wait_for(lambda: words in self.text[self._seen :] or not self._reader.is_alive())
        finally:
            assert words in self.text[self._seen :], self.text[-3000:]
        start, self._seen = self._seen, self.text.index(words, self._seen) + len(words)
        return self.text[start : self._seen]

    def type(self, line):
        os.write(self._ours, f"{line}\n".encode())

    def exit_code(self):
        self.process.wait(PATIENCE)
        self._reader.join(PATIENCE)
        assert "Traceback" not in self.text, self.text
        return self.process.returncode

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self._reader.join(PATIENCE)
        os.close(self._ours)
