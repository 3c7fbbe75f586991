"""Running a program for a run: in bubblewrap where that works, and otherwise only for an admin."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from remit.domain.errors import Forbidden, Invalid
from remit.domain.masking import Masker
from remit.runtime.core.context import RunContext
from remit.runtime.sandbox import bubblewrap, mounts, paths, processes
from remit.runtime.sandbox.processes import Capture, Child, Sink
from remit.services.team import secrets
from remit.settings import Settings
from remit.workspaces.host import sandbox_problem

NETWORK = "network"  # granted like a tool
MAX_OUTPUT_BYTES = 512 * 1024
CANNOT_RUN = (126, 127)  # the shell's codes for a program that can't be executed or isn't there
KILLED = 137  # and for one that got SIGKILL
_INHERITED = (
    *("PATH", "LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "TZ", "USER", "LOGNAME", "CI"),
    *("VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_ROOT", "PYENV_VERSION", "JAVA_HOME", "RUSTUP_TOOLCHAIN"),
)
_SHELL = "/bin/bash" if Path("/bin/bash").exists() else "/bin/sh"


@dataclass(frozen=True)
class Site:
    """Where a command runs, and for whom."""

    settings: Settings
    folder: Path  # with links resolved
    owner_is_admin: bool
    masker: Masker
    protected: Sequence[str] = ()

    @classmethod
    def of(cls, context: RunContext) -> "Site":
        protected = paths.protected(context)
        return cls(context.settings, context.workdir(), context.owner_is_admin, context.masker, protected)


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    cwd: str = ""  # within the working folder
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    stdin: bytes = b""
    network: bool = False
    writable: bool = True  # whether it may change the working folder
    readable: Sequence[Path] = ()  # what else it must see
    scratch: Path | None = None  # a folder of its own, which outlasts it


@dataclass(frozen=True)
class Finished:
    exit_code: int | None  # None: it ran out of time
    output: str  # masked


def warning(context: RunContext) -> str | None:
    """Why a command that a model wrote needs a person's own approval."""
    if context.owner_is_admin and (why := sandbox_problem(context.settings)):
        return f"It would run unsandboxed, with all of your access to files and the network: {why}."
    return None


def hint(context: RunContext) -> str:
    """To add to the error of a program that couldn't be started."""
    where = " The sandbox shows only the working folder, the programs on PATH and the sandbox_paths setting."
    return "" if sandbox_problem(context.settings) else where


def has_network(context: RunContext) -> bool:
    """It is the host's own, with its private addresses, so a grant counts only while an admin stands behind it."""
    return NETWORK in context.grant.tools and context.owner_is_admin


async def granted_secrets(context: RunContext) -> dict[str, str]:
    """The run's secrets as variables. Its masker is renewed with them, so none is newer than it."""
    env, context.masker = await context.call(secrets.environment, context.grant.secrets)
    return env


@contextlib.asynccontextmanager
async def started(site: Site, command: Command, stdout: Sink, stderr: Sink | None = None) -> AsyncIterator[Child]:
    """The process, and all that it started, end with the block. The caller has dealt with `warning`."""
    folder, why_not = site.folder, sandbox_problem(site.settings)
    if why_not and not site.owner_is_admin:
        raise Forbidden(f"Only an admin's commands run without a sandbox, and {why_not}. Ask the operator to fix that.")
    cwd = (folder / command.cwd).resolve()
    if not (cwd.is_dir() and cwd.is_relative_to(folder)):
        raise Invalid(f"{folder / command.cwd} is not a folder inside the working folder, so nothing can run there.")
    if max(len(word.encode()) for word in command.argv) > 100_000:
        raise Invalid("A command can't be over 100 KB. Put it in a file, and run that.")
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    env = {**inherited, "HOME": str(Path.home().resolve()), "TERM": "dumb", **command.env}
    if why_not:
        async with processes.started(
            command.argv, cwd=cwd, env=env, stdout=stdout, stderr=stderr, stdin=command.stdin
        ) as child:
            yield child
        return
    plan = await asyncio.to_thread(
        mounts.plan,
        site.settings,
        folder,
        site.protected,
        writable=command.writable,
        readable=command.readable,
        scratch=command.scratch,
    )
    with bubblewrap.Jail() as jail:
        argv = jail.argv(command.argv, plan, cwd, env, network=command.network)
        async with processes.started(
            argv, cwd=Path("/"), env={}, stdout=stdout, stderr=stderr, stdin=command.stdin, pass_fds=jail.fds
        ) as child:
            yield child
        if child.exit_code == 1 and not jail.command_ended:
            child.exit_code = CANNOT_RUN[0]


async def run_shell(site: Site, script: str, timeout: float, **options: Any) -> Finished:
    """`options` are those of a `Command`."""
    output = Capture(MAX_OUTPUT_BYTES)
    async with started(site, Command([_SHELL, "-c", script], **options), output.feed) as child:
        await child.wait(timeout)
    return Finished(child.exit_code, output.text(site.masker).rstrip())
