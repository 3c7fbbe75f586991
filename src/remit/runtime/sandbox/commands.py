"""Running a program for a run: in a sandbox where one works, and otherwise only for an admin."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from remit.domain.errors import Forbidden, Invalid, RemitError
from remit.domain.masking import Masker
from remit.domain.states import WorkspaceMode
from remit.runtime.core.context import RunContext
from remit.runtime.sandbox import (
    caches,
    copy_mounts,
    limits,
    mounts,
    paths,
    processes,
    project_tools,
    slots,
    subfolder_git,
)
from remit.runtime.sandbox.processes import Capture, Child, Sink
from remit.runtime.sandbox.view import View
from remit.services.team import secrets
from remit.settings import Settings
from remit.workspaces import host
from remit.workspaces.host import copy_problem, sandbox_problem
from remit.workspaces.jails.base import SHELL as SHELL
from remit.workspaces.jails.base import Jail
from remit.workspaces.jails.bubblewrap import Bubblewrap

if TYPE_CHECKING:
    from remit.workspaces.copies import Copy

NETWORK = "network"  # granted like a tool
MAX_OUTPUT_BYTES = 512 * 1024
CANNOT_RUN = (126, 127)  # the shell's codes for a program that can't be executed or isn't there
KILLED = 137  # and for one that got SIGKILL
_INHERITED = (
    *("PATH", "LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "TZ", "USER", "LOGNAME", "CI"),
    *("VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_ROOT", "PYENV_VERSION", "JAVA_HOME", "RUSTUP_TOOLCHAIN"),
    *("RUSTUP_HOME", "GOROOT"),
)


@dataclass(frozen=True)
class Site:
    """Where a command runs, and for whom."""

    settings: Settings
    folder: Path  # with links resolved
    owner_is_admin: bool
    masker: Masker
    protected: Sequence[str] = ()
    copy: "Copy | None" = None  # shown in the folder's place

    @classmethod
    def of(cls, context: RunContext, copy: "Copy | None" = None) -> "Site":
        """In the given copy, or else in the run's own if it has one."""
        folder, protected = context.workdir(), paths.protected(context)
        if copy and context.run.workspace == WorkspaceMode.IN_PLACE and copy_problem(context.settings):
            folder, copy = _at_its_own_path(copy), None
        return cls(context.settings, folder, context.owner_is_admin, context.masker, protected, copy or context.copy)


def _at_its_own_path(copy: "Copy") -> Path:
    """For a check's second run where nothing can be mounted. Imports may lead to the folder, which has its source."""
    for layer in copy.layers:
        with contextlib.suppress(OSError):
            layer.upper.rmdir()
        with contextlib.suppress(FileExistsError):
            layer.upper.symlink_to(layer.lowers[0])
    return copy.path.resolve()


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    cwd: str = ""  # within the working folder
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    stdin: bytes = b""
    network: bool = False
    port: int | None = None  # on the host's loopback, which a sandbox on macOS leaves open to it
    writable: bool = True  # whether it may change the working folder
    readable: Sequence[Path] = ()  # what else it must see
    scratch: Path | None = None  # a folder of its own, which outlasts it
    overlaps: bool = False  # whether other commands of its run may start while it runs
    disposable: bool = False  # whether its copy is discarded afterwards
    folder_programs: bool = False  # whether the folder's own virtualenv and node_modules/.bin come first on PATH


@dataclass(frozen=True)
class Finished:
    exit_code: int | None  # None: it ran out of time
    output: str  # masked
    had_network: bool = True
    exceeded: str | None = None  # the limit that stopped it, as the rest of a sentence about it


def require_for_copy(settings: Settings, copy: "Copy | None") -> None:
    """Without a sandbox a command would run on the user's real folder. The run waits for a worker that has one."""
    if copy and (why := copy_problem(settings)):
        raise RemitError(f"Commands in a private copy need the sandbox, and {why}. Fix that.", code="no_sandbox")


def warning(context: RunContext) -> str | None:
    """Why a command that a model wrote needs a person's own approval."""
    asks = context.owner_is_admin and context.copy is None and not context.settings.host_is_sandbox
    if asks and (why := sandbox_problem(context.settings)):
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
    """The process, and all that it started, end with the block. The caller has any consent that it needs."""
    require_for_copy(site.settings, site.copy)
    folder, view, why_not = site.folder, View(site.folder, site.copy), sandbox_problem(site.settings)
    if why_not and not site.owner_is_admin:
        raise Forbidden(f"Only an admin's commands run without a sandbox, and {why_not}. Ask the operator to fix that.")
    cwd = view.resolve(folder / command.cwd)
    if not (cwd.is_relative_to(folder) and view.locate(cwd).is_dir()):
        raise Invalid(f"{folder / command.cwd} is not a folder inside the working folder, so nothing can run there.")
    if max(len(word.encode()) for word in command.argv) > 100_000:
        raise Invalid("A command can't be over 100 KB. Put it in a file, and run that.")
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    async with slots.slot(site.settings, "program" if command.overlaps else "command"):
        inherited |= project_tools.variables(view, cwd, _above(site)) if command.folder_programs else {}
        env = {**inherited, "HOME": str(Path.home().resolve()), "TERM": "dumb"}
        start = partial(processes.started, stdout=stdout, stderr=stderr, stdin=command.stdin)
        if (kind := host.jail(site.settings)) is None:
            env |= (caches.moved() if command.folder_programs else {}) | dict(command.env)
            async with start(command.argv, cwd=cwd, env=env) as child:
                with limits.watched(site.settings, child):
                    yield child
            return
        with kind(site.settings.sandbox_tmp_mb * limits.MB) as jail:
            plan = await asyncio.to_thread(_mounts, site, view, replace(command, cwd=str(cwd)), jail, env)
            env |= command.env
            async with contextlib.AsyncExitStack() as running:
                async with slots.starting():
                    argv = jail.argv(command.argv, plan, cwd, env, network=command.network, port=command.port)
                    child = await running.enter_async_context(start(argv, cwd=Path("/"), env={}, pass_fds=jail.fds))
                    jail.close_fds()
                with limits.watched(site.settings, child, jail.on_disk):
                    yield child
            child.exit_code = jail.exit_code(child.exit_code)


def _above(site: Site) -> list[Path]:
    return project_tools.folders_above(site.folder) if site.owner_is_admin else []


def _surroundings(site: Site, command: Command, kind: type[Jail]) -> tuple[mounts.Surroundings, dict[str, str]]:
    """What it sees outside the folder, and the variables that lead there. Only admins get the machine's caches."""
    tools = project_tools.shown(site.folder, site.folder / command.cwd, _above(site))
    outside = mounts.Surroundings(site.settings, site.folder, command.readable, command.scratch, tools)
    return outside, caches.show(outside, kind, network=command.network) if site.owner_is_admin else {}


def surroundings_of(context: RunContext, cwd: str, *, network: bool) -> mounts.Surroundings:
    """What a command that ran in the sandbox saw."""
    kind = host.jail(context.settings)
    assert kind
    return _surroundings(Site.of(context), Command([], cwd, network=network), kind)[0]


def _mounts(site: Site, view: View, command: Command, jail: Jail, env: dict[str, str]) -> list[mounts.Mount]:
    """It adds to `env` what goes with them."""
    (outside, variables), writable = _surroundings(site, command, type(jail)), command.writable
    env |= variables | {"GIT_DISCOVERY_ACROSS_FILESYSTEM": "1"}  # each mount is a file system to git
    # uv would install the project anew, which takes a cache and a virtualenv that it can write to.
    if "VIRTUAL_ENV" in env and (site.copy or not command.network):
        storage = site.copy.store.root.parent if site.copy else None
        env |= {} if jail.moves and host.has_overlays(storage) else {"UV_NO_SYNC": "1"}
    if site.copy is None:
        inner = mounts.in_place(outside, site.folder, site.protected, writable=writable)
        repository, programs = subfolder_git.plan(outside, site.folder, inner, jail, can_mount=jail.moves)
        env |= {"PATH": os.pathsep.join([str(programs), *os.get_exec_path(env)])} if programs else {}
        return outside.around([*inner, *repository])
    if command.disposable:
        copy_mounts.take_over_small_layers(view, outside)
    copy_mounts.outdate_builds(view, outside)
    return outside.around(
        copy_mounts.plan(outside, view, site.protected, jail, writable=writable, overlaps=command.overlaps)
    )


def has_newer_build(site: Site) -> bool:
    """Whether the user has built in the folder since the copy's last command began."""
    outside = mounts.Surroundings(site.settings, site.folder)
    return copy_mounts.outdate_builds(View(site.folder, site.copy), outside)


async def run_shell(site: Site, script: str, timeout: float, **options: Any) -> Finished:
    """`options` are those of a `Command`."""
    output = Capture(MAX_OUTPUT_BYTES)
    wrapper = limits.TELL_IF_FULL if host.jail(site.settings) is Bubblewrap else ()
    command = Command([*wrapper, SHELL, "-c", script], folder_programs=True, **options)
    async with started(site, command, output.feed) as child:
        await child.wait(timeout)
    exit_code = KILLED if child.exceeded else child.exit_code
    return Finished(exit_code, output.text(site.masker).rstrip(), command.network, child.exceeded)
