"""A person's consent to a command that would run on the host, in a folder that agents have changed."""

import asyncio
import contextlib
import fcntl
import os
from collections.abc import AsyncIterator
from pathlib import Path

from remit.domain.consent import Change, Request
from remit.domain.masking import Masker
from remit.domain.states import WorkspaceMode
from remit.runtime import sandbox
from remit.runtime.core.context import RunContext
from remit.services.core import consents
from remit.services.execution import folder_history
from remit.settings import Settings
from remit.store.async_database import Storage, through_outages

_POLL_SECONDS = 0.02


def problem(settings: Settings, owner_is_admin: bool) -> str | None:
    """Why commands need consent here. Other users' commands are refused, so nobody is asked about those."""
    return sandbox.problem(settings) if owner_is_admin and not settings.host_is_sandbox else None


def applies(context: RunContext) -> bool:
    """In a private copy nothing runs without a sandbox."""
    return context.run.workspace != WorkspaceMode.COPY and bool(problem(context.settings, context.owner_is_admin))


async def change_in(storage: Storage, folder: Path, masker: Masker) -> Change:
    history = await through_outages(lambda: storage.read(folder_history.of, str(folder)))

    def find() -> Change:
        from remit.workspaces import agent_changes  # libgit2 is slow to import

        return agent_changes.find(storage.db.settings, folder, history, masker)

    return await asyncio.to_thread(find)


async def request(context: RunContext, command: str, *, model_written: bool) -> Request | None:
    """What a person must agree to before the command runs, if anything."""
    if not applies(context):
        return None
    await context.flush()  # the run's own latest calls count too
    change = await change_in(context.runtime.storage, context.workdir(), context.masker)
    why = str(sandbox.problem(context.settings))
    return Request(context.masker.text(command), why, change, model_written) if change or model_written else None


async def shown_with_call(context: RunContext) -> dict[str, object]:
    """For a `shell` call, which a person approves each time: the changes that it might run."""
    if await context.runtime.storage.read(consents.lasting, context.run):
        return {}
    return (await change_in(context.runtime.storage, context.workdir(), context.masker)).shown()


def running(context: RunContext) -> contextlib.AbstractAsyncContextManager[None]:
    """From the look at the folder to the end of a command, so that no file tool slips in what nobody has seen."""
    return _locked(context, fcntl.LOCK_SH) if applies(context) else contextlib.nullcontext()


def writing(context: RunContext) -> contextlib.AbstractAsyncContextManager[None]:
    """Around a write to the folder itself, and its record. It waits for the commands that are `running`."""
    return contextlib.nullcontext() if context.copy else _locked(context, fcntl.LOCK_EX)


@contextlib.asynccontextmanager
async def _locked(context: RunContext, kind: int) -> AsyncIterator[None]:
    """The lock is on the folder, so that it holds between processes and ends with its own."""
    with contextlib.ExitStack() as exits:
        with contextlib.suppress(OSError):  # the folder is gone, or its file system has no locks
            exits.callback(os.close, descriptor := os.open(context.workdir(), os.O_RDONLY))
            # In this order, since trying the sandbox takes time that a run with no commands shouldn't spend.
            while not _try_lock(descriptor, kind) and applies(context):
                await asyncio.sleep(_POLL_SECONDS)
        yield


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
