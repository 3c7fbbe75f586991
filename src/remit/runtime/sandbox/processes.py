"""Child processes. Each has a process group of its own, which dies with it, with a cancel, and with the worker."""

import asyncio
import contextlib
import os
import signal
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from pathlib import Path
from typing import cast

from remit.domain.masking import Masker

Sink = Callable[[bytes], None]
_DRAIN_SECONDS = 2  # only a process that left the group can keep a pipe open for longer
# The worker alone holds the other end of the lifeline, so the read returns when the worker is gone, however it went.
_WATCHED = '( (trap "" HUP INT TERM; read _ <"/dev/fd/$0"; kill -s KILL 0) >/dev/null 2>&1 & ); exec "$@"'


class Capture:
    """The start and the end of a stream, in bounded memory."""

    def __init__(self, limit: int) -> None:
        self._half = limit // 2
        self._head, self._tail = bytearray(), bytearray()
        self._dropped = 0

    def feed(self, data: bytes) -> None:
        room = self._half - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        if (extra := len(self._tail) - self._half) > 0:
            del self._tail[:extra]
            self._dropped += extra

    def text(self, masker: Masker) -> str:
        if not self._dropped:
            return masker.text((self._head + self._tail).decode(errors="replace"))
        head, tail = (masker.text(part.decode(errors="replace")) for part in (self._head, self._tail))
        # A secret that the cut went through can't be recognised, so as much as it could cover goes too.
        edge = masker.longest
        return f"{head[: max(len(head) - edge, 0)]}\n[about {self._dropped:,} bytes left out]\n{tail[edge:]}"


class Lines:
    """Hands on each line of a stream, except those over `limit` bytes."""

    def __init__(self, take: Sink, limit: int) -> None:
        self._take, self._limit = take, limit
        self._line = bytearray()

    def feed(self, data: bytes) -> None:
        for index, piece in enumerate(data.split(b"\n")):
            if index:
                self.end()
            if len(self._line) <= self._limit:
                self._line += piece

    def end(self) -> None:
        line, self._line = self._line, bytearray()
        if 0 < len(line) <= self._limit:
            self._take(bytes(line))


class Child(asyncio.SubprocessProtocol):
    """Its output goes to the sinks as it comes, so neither pipe ever fills up."""

    def __init__(self, stdout: Sink, stderr: Sink | None) -> None:
        self._sinks = {1: stdout, 2: stderr or stdout}
        self.exit_code: int | None = None  # stays None if Remit had to end it
        self.exceeded: str | None = None  # the limit that it was stopped at
        self.exited, self.drained = asyncio.Event(), asyncio.Event()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.pid = cast(asyncio.SubprocessTransport, transport).get_pid()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._sinks[fd](data)

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.drained.set()

    async def wait(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.exited.wait(), seconds)


@contextlib.asynccontextmanager
async def started(
    argv: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    stdout: Sink,
    stderr: Sink | None = None,
    stdin: bytes = b"",
    pass_fds: Sequence[int] = (),
) -> AsyncIterator[Child]:
    """Input is closed after `stdin`. Without `stderr`, both streams share one pipe and keep their order."""
    with contextlib.ExitStack() as exits:
        lifeline, held = os.pipe()
        exits.callback(os.close, lifeline)
        exits.callback(os.close, held)
        transport, child = await asyncio.get_running_loop().subprocess_exec(
            lambda: Child(stdout, stderr),
            *("/bin/sh", "-c", _WATCHED, str(lifeline), *argv),
            cwd=cwd,
            env=env,
            stderr=asyncio.subprocess.PIPE if stderr else asyncio.subprocess.STDOUT,
            start_new_session=True,
            pass_fds=(lifeline, *pass_fds),
        )
        exits.callback(transport.close)
        try:
            pipe = cast(asyncio.WriteTransport, transport.get_pipe_transport(0))
            pipe.write(stdin)
            pipe.write_eof()
            yield child
        finally:
            code = transport.get_returncode()
            child.exit_code = 128 - code if code and code < 0 else code  # a signal, as shells and bubblewrap put it
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(transport.get_pid(), signal.SIGKILL)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(child.drained.wait(), _DRAIN_SECONDS)
