"""The entry point. Only the command that was asked for is imported, so that the others cost nothing."""

import gc
import io
import os
import sys
from importlib import import_module
from typing import Annotated, Any

import typer

from remit import __version__
from remit.domain.errors import Invalid, RemitError, Unavailable
from remit.runtime.worker import garbage

# name: (module, attribute, help panel, summary). An attribute is a function, or a Typer of subcommands.
COMMANDS = {
    "run": ("start", "run", "Work", "Run one agent on a prompt."),
    "delegate": ("start", "delegate", "Work", "Hand a goal to a coordinator and its team."),
    "exec": ("exec", "execute", "Work", "Run any program under a budget, with a trace."),
    "approvals": ("approvals", "app", "Work", "Decide what waits for you."),
    "runs": ("runs", "app", "Look and steer", "Runs and their traces."),
    "steps": ("steps", "app", "Look and steer", "Search tool calls across runs."),
    "goals": ("goals", "app", "Look and steer", "Goals and their task trees."),
    "tasks": ("tasks", "app", "Look and steer", "Single tasks."),
    "agents": ("agents", "app", "Look and steer", "Agents and their records."),
    "stats": ("stats", "stats", "Look and steer", "Cost, tokens, latency and errors."),
    "evals": ("evals", "app", "Look and steer", "Score agents on a suite of cases."),
    "serve": ("serve", "serve", "Operate", "Start the dashboard, the API, MCP and a worker."),
    "worker": ("worker", "worker", "Operate", "Work on queued runs."),
    "providers": ("providers", "app", "Operate", "Providers in trouble, and what waits for them."),
    "secrets": ("secrets", "app", "Operate", "Secrets for agents' processes."),
    "users": ("users", "app", "Operate", "People who can sign in."),
    "keys": ("keys", "app", "Operate", "API keys for people and agents."),
    "doctor": ("doctor", "doctor", "Operate", "Check the set-up, and audit the books."),
    "backup": ("maintenance", "backup", "Operate", "Save a consistent copy of the database."),
    "restore": ("maintenance", "restore", "Operate", "Load a backup into an empty database."),
    "prune": ("maintenance", "prune", "Operate", "Drop old payloads, and keep the figures."),
    "db": ("maintenance", "db", "Operate", "Upgrade the database."),
}
_HELP = ["--help", "-h"]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"remit {__version__}")
        raise typer.Exit


def _label(command: Any) -> None:
    """Arguments are named in capitals. Flags lose their type, since `--yes <bool>` reads as if it took a value."""
    for param in command.get_params(typer.Context(command, help_option_names=_HELP)):
        if getattr(param, "is_flag", False):
            param.metavar = ""
        elif param.param_type_name == "argument" and not param.metavar:
            param.metavar = param.name.upper()
    for below in getattr(command, "commands", {}).values():
        _label(below)


def build(wanted: str | None = None) -> Any:
    """The command line, with `wanted` loaded in full, or every command if it is None."""
    app = typer.Typer(no_args_is_help=True, context_settings={"help_option_names": _HELP})

    @app.callback()
    def remit(
        _: Annotated[
            bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
        ] = False,
    ) -> None:
        """Run teams of LLM agents on a budget that holds."""

    for name, (module, attribute, panel, summary) in COMMANDS.items():
        loaded = wanted in (None, name)
        command = (
            getattr(import_module(f"remit.interfaces.cli.commands.{module}"), attribute) if loaded else lambda: None
        )
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, help=summary, rich_help_panel=panel, no_args_is_help=True)
        else:
            # Options after the program's name are the program's own.
            passing_on = {"allow_interspersed_args": False} if name == "exec" else None
            app.command(name, short_help=summary, rich_help_panel=panel, context_settings=passing_on)(command)
    root = typer.main.get_command(app)
    _label(root)
    return root


def _loaded(wanted: str | None) -> Any:
    """What is imported stays until the exit, so it is never searched for garbage."""
    gc.disable()
    command = build(wanted)
    gc.freeze()
    gc.enable()
    return command


def main() -> None:
    gc.set_threshold(garbage.THRESHOLD)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a result is never lost to the terminal's encoding
    completing = "_REMIT_COMPLETE" in os.environ
    try:
        _loaded(None if completing else next(iter(sys.argv[1:]), ""))(prog_name="remit")
    except RemitError as error:
        from remit.domain.text import printable

        print(f"remit: {printable(error.message)}", file=sys.stderr)
        sys.exit(2 if isinstance(error, Invalid | Unavailable) or error.code == "not_found" else 1)
