"""Writes docs/cli.md from the commands themselves: `python -m tests.docs.reference`."""

import inspect
from pathlib import Path
from typing import get_args

from remit.interfaces.cli.main import build

PAGE = Path(__file__).parents[2] / "docs/cli.md"
HEAD = """\
# Command line

`remit COMMAND --help` prints the same. `remit --install-completion` adds tab completion to your shell.

Results go to standard output, and progress to standard error. The command line acts as the first user, an admin.

| Exit code | Meaning |
|---|---|
| 0 | Done. |
| 1 | Failed, stuck or cancelled. |
| 2 | Bad usage or input. |
| 3 | Waiting for a person or a budget. The command that goes on is printed. |
| 130 | Interrupted. `resume` goes on. |

Every command that reports takes `--json`, and prints what the HTTP API would. Lists are paged, with `--limit` and
`--cursor`. A duration is written like `90s`, `15m`, `2h` or `30d`.

A run's id may be shortened to any unique start or end, or written `last` for your newest run. At a terminal, lists and
hints show the last 8 characters. Pipes and `--json` get the whole id.

## Piped input

`run`, `delegate` and `continue` add standard input to your words, as in `git diff | remit run "Review this"`. Without
words, it is the whole prompt. It must be UTF-8 text of at most 1 MB.

| Standard input | What Remit does |
|---|---|
| A file, or a pipe that has data within 3 seconds | Reads it to its end. |
| A pipe from a slower command, on Linux | Says that it waits, and reads it to its end. |
| Any other pipe that stays silent for 3 seconds | Says so, and goes on without it. |
| A file that another command has begun to read, as in `while read ...; done < list` | Leaves it alone. |

`--stdin` always waits and reads, and `--no-stdin` never does. In `cat list | while read ...`, pass `--no-stdin`, or the
first run takes the rest of the list.
"""
COMMON = {"--json", "--limit", "--cursor"}


def commands(command=None, path="remit"):
    """Every command that does something, by its full name."""
    command = command or build()
    for name, below in getattr(command, "commands", {}).items():
        if hasattr(below, "commands"):
            yield from commands(below, f"{path} {name}")
        else:
            yield f"{path} {name}", below


def _argument(param):
    name = param.metavar
    name += "..." if param.nargs == -1 and not name.endswith("...") else ""
    return name if param.required else f"[{name}]"


def _option(param):
    choices = [each for each in get_args(param.type_descriptor.annotation) if isinstance(each, str)]
    value = param.metavar or "|".join(choices) or param.name.upper()
    usage = " / ".join(param.opts + param.secondary_opts) + ("" if param.is_flag else f" {value}")
    default = "" if param.is_flag or param.default in (None, "", (), []) else f" Default: `{param.default}`."
    return f"- `{usage}`: {param.help}{default}"


def _section(name, command):
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    options = [each for each in command.params if each.param_type_name == "option" and each.opts[0] not in COMMON]
    parts = [f"## `{' '.join([name, *map(_argument, arguments)])}`", inspect.cleandoc(command.help or "")]
    lines = [*(f"- `{each.metavar}`: {each.help}" for each in arguments), *map(_option, options)]
    return "\n\n".join(filter(None, [*parts, "\n".join(lines)]))


def page():
    return "\n".join([HEAD, *(f"{_section(*each)}\n" for each in commands())]).rstrip() + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
