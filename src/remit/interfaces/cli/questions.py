"""Asking for approvals at the terminal as they come, while the rest of the work goes on."""

import asyncio
import contextlib
import os
import sys
import termios
from collections.abc import Iterator

from remit.domain.errors import Conflict, Invalid, Unavailable
from remit.interfaces.cli.render import approvals as render
from remit.interfaces.cli.render.progress import Display
from remit.interfaces.cli.render.terminal import err, say, text
from remit.services.core import views
from remit.services.core.actors import Actor
from remit.services.core.leases import Scope
from remit.services.operations import approvals, tasks
from remit.store.async_database import Storage
from remit.store.transaction import Tx

_POLL_SECONDS = 0.2
_PAUSE_SECONDS = 1.5  # after a question has gone, so that an answer meant for it doesn't reach the next
_STDIN = 0


def can_ask() -> bool:
    """Not in a background job, which reading the terminal would stop."""
    if not (os.isatty(_STDIN) and err.is_terminal):
        return False
    try:
        return os.tcgetpgrp(_STDIN) == os.getpgrp()
    except OSError:  # it isn't this process's own terminal, so it has no job control
        return True


class _DecidedElsewhere(Exception):
    pass


class Questions:
    def __init__(self, storage: Storage, actor: Actor, scope: Scope, display: Display) -> None:
        self._storage, self._actor, self._scope, self._display = storage, actor, scope, display
        self._put_off: frozenset[int] = frozenset()
        self._input_ended = False

    def next(self, tx: Tx) -> views.Approval | None:
        if self._input_ended or not can_ask():
            return None
        return approvals.next_waiting(tx, self._actor, self._scope, self._put_off)

    async def keep_asking(self) -> None:
        while True:
            pause = _POLL_SECONDS
            with contextlib.suppress(Unavailable):
                if approval := await self._storage.read(self.next):
                    async with self._display.paused():
                        pause = 0 if await self._settle(approval) else _PAUSE_SECONDS
            await asyncio.sleep(pause)

    async def _settle(self, approval: views.Approval) -> bool:
        """Returns False if it was taken out of the person's hands."""
        try:
            await self._ask(approval)
        except EOFError:
            self._input_ended = True
        except _DecidedElsewhere as gone:
            say(f"Approval {approval.id} was {gone} elsewhere.")
            return False
        except (Conflict, Invalid) as error:  # decided elsewhere just now, or no longer possible
            say(error.message)
            return False
        return True

    async def _ask(self, approval: views.Approval) -> None:
        err.print("", render.approval(approval), "")
        if approval.offered_rule:
            say(f"Answer always to {render.always(approval)}")
        question, choices = _verdict_question(approval) if approval.kind == "verdict" else _question(approval)
        termios.tcflush(_STDIN, termios.TCIFLUSH)  # what was typed before the question appeared doesn't answer it
        while not (choice := choices.get((await self._line(approval, question)).strip().lower())):
            pass
        write, asked = self._storage.write, (self._actor, approval.id)
        if choice == "later":
            self._put_off |= {approval.id}
        elif choice == "recheck":
            await write(tasks.recheck, self._actor, str(approval.task_id))
        elif choice in ("no", "reject"):
            await write(approvals.reject, *asked, await self._line(approval, "Why? The agent is told") or None)
        elif approval.kind == "resource":
            with _unechoed():
                value = await self._line(approval, f"Value of {approval.payload['name']}")
            await write(approvals.approve, *asked, value or None)
        else:
            await write(approvals.approve, *asked, always=choice == "always")

    async def _line(self, approval: views.Approval, prompt: str) -> str:
        """Read without blocking the loop, which the worker shares."""
        err.print(text(f"{prompt}: "), end="", soft_wrap=True)
        loop, typed, line = asyncio.get_running_loop(), asyncio.Event(), b""
        try:
            while not line.endswith(b"\n"):
                typed.clear()
                loop.add_reader(_STDIN, typed.set)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_POLL_SECONDS):
                        await typed.wait()
                loop.remove_reader(_STDIN)
                if typed.is_set():
                    line += _read()
                elif (
                    status := (await self._storage.read(approvals.get, self._actor, approval.id)).status
                ) != "pending":
                    raise _DecidedElsewhere(status)
        finally:
            loop.remove_reader(_STDIN)
            if not line.endswith(b"\n"):
                err.print()
                with contextlib.suppress(termios.error):  # half an answer, or half a secret, mustn't reach the shell
                    termios.tcflush(_STDIN, termios.TCIFLUSH)
        return line.decode(sys.stdin.encoding, "replace").rstrip("\r\n")


def _question(approval: views.Approval) -> tuple[str, dict[str, str]]:
    """The question, and the choice that each answer stands for."""
    words, question = ["yes", "no", "later"], "Approve? [y]es, [n]o, [l]ater"
    if approval.offered_rule:
        words, question = [*words, "always"], f"{question}, [a]lways for this {render.holder(approval)}"
    return question, {spelling: word for word in words for spelling in (word, word[0])}


def _verdict_question(approval: views.Approval) -> tuple[str, dict[str, str]]:
    """It takes whole words of its own, so that a `y` typed out of habit passes nothing."""
    words = ["pass", "reject", *(["recheck"] if render.is_broken_check(approval) else [])]
    question = f"Your verdict? Work that you pass counts as verified. Type {', '.join(words)} or later"
    return question, {word: word for word in (*words, "later")}


def _read() -> bytes:
    with contextlib.suppress(OSError):  # the terminal has hung up
        if data := os.read(_STDIN, 2**16):
            return data
    raise EOFError


@contextlib.contextmanager
def _unechoed() -> Iterator[None]:
    usual, quiet = termios.tcgetattr(_STDIN), termios.tcgetattr(_STDIN)
    quiet[3] = quiet[3] & ~termios.ECHO | termios.ECHONL
    termios.tcsetattr(_STDIN, termios.TCSANOW, quiet)
    try:
        yield
    finally:
        termios.tcsetattr(_STDIN, termios.TCSANOW, usual)
