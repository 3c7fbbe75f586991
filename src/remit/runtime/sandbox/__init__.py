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
    hint,
    problem,
    run_shell,
    started,
    warning,
)

__all__ = [
    "CANNOT_RUN",
    "KILLED",
    "NETWORK",
    "Command",
    "Finished",
    "Site",
    "granted_secrets",
    "has_network",
    "hint",
    "problem",
    "run_shell",
    "started",
    "warning",
]
