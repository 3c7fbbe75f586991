"""The `remit` command, as real processes."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.support.waiting import PATIENCE

REMIT = str(Path(sys.executable).with_name("remit"))


class Command:
    def __init__(self, folder, logs, program=REMIT):
        self.folder, self.logs, self.program, self.started = folder, logs, program, []

    def __call__(self, *arguments, code=0, stdin="", env=None, timeout=PATIENCE):
        """Run to the end, and check the exit code unless `code` is None."""
        done = subprocess.run(
            [self.program, *map(str, arguments)],
            cwd=self.folder,
            env={**os.environ, **(env or {})},
            input=stdin,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert code in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def start(self, *arguments, env=None, prefix=()):
        """Start in the background, with all output in the file `process.log`. It is killed when the test ends."""
        log = self.logs / f"process-{len(self.started)}.log"
        with log.open("w") as file:
            process = subprocess.Popen(
                [*prefix, self.program, *map(str, arguments)],
                cwd=self.folder,
                env={**os.environ, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
            )
        process.log = log
        self.started.append(process)
        return process

    def close(self):
        for process in self.started:
            process.kill()
            process.wait()
