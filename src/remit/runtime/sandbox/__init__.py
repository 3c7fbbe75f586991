"""The sandbox that commands run in."""

from remit.runtime.sandbox.commands import (
    CANNOT_RUN,
    KILLED,
    NETWORK,
    Command,
    Finished,
    Site,
    granted_secrets,
    has_network,
    has_newer_build,
    hint,
    require_for_copy,
    run_shell,
    started,
    surroundings_of,
    warning,
)
from remit.runtime.sandbox.slots import slot
from remit.workspaces.host import sandbox_problem as problem

__all__ = [
    "CANNOT_RUN",
    "KILLED",
    "NETWORK",
    "Command",
    "Finished",
    "Site",
    "granted_secrets",
    "has_network",
    "has_newer_build",
    "hint",
    "problem",
    "require_for_copy",
    "run_shell",
    "slot",
    "started",
    "surroundings_of",
    "warning",
]
