"""Child processes, each in a process group of its own."""

import asyncio
import contextlib
import os
import signal
from dataclasses import dataclass
from pathlib import Path

_INHERITED = ("PATH", "LANG", "LC_ALL", "TZ")


@dataclass(frozen=True)
class Finished:
    exit_code: int | None  # None: it ran out of time
    output: str


async def run_shell(command: str, cwd: Path, timeout: float) -> Finished:
    process = await asyncio.create_subprocess_shell(
        command,
        cwd=cwd,
        env={name: os.environ[name] for name in _INHERITED if name in os.environ},
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        start_new_session=True,
    )
    try:
        output, _ = await asyncio.wait_for(process.communicate(), timeout)
    except TimeoutError:
        return Finished(None, "")
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    return Finished(process.returncode, output.decode(errors="replace"))
