"""A person's rules for the tool calls that need no question: a tool's name, or `shell:PATTERN`.

A pattern is compared with the words of one simple command. Any command that bash might read as more than that,
or whose words are known only when it runs, matches no pattern.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from itertools import takewhile
from typing import Any

from remit.domain.errors import Invalid
from remit.domain.grants import TASK_TOOLS, Grant
from remit.domain.parsing import suggest

MAX_CHARS = 2000
_SHELL = "shell"
_PIECE = re.compile(r"""'[^']*'|"[^"$\\]*"|[^ '"$\\;&|<>(){}#!]""")
_WORD = re.compile(rf"(?:{_PIECE.pattern})++")
_SIMPLE = re.compile(rf"(?:{_WORD.pattern} *+)++")
# Quotes don't make these safe: builtins such as `test -v` and `printf -v` expand their arguments again.
_SUBSTITUTION = re.compile(r"`|\$[({\[]|[<>]\(")
_RUNS_TEXT = re.compile(r"(.*/)?(eval|trap|watch|(ba|da|z|k|fi)?sh)")
# Only a bare `*` is a wildcard. The others that bash expands stand for themselves, and differ from their quoted forms.
_QUOTED, _BARE = str.maketrans("*?[~", "\1\2\3\4"), str.maketrans("?[", "\5\6")
_TEST_RUNNER = re.compile(
    r"((uv|poetry) run )?(pytest|python3? -m (pytest|unittest)|(npm|pnpm|yarn|cargo|go) test)(?= |$)"
)


def _words(command: str) -> list[str] | None:
    """The words of a simple command without their quotes, or None if it isn't one."""
    command = command.strip(" \t\n")
    if not command.isprintable() or _SUBSTITUTION.search(command) or not _SIMPLE.fullmatch(command):
        return None
    words = ["".join(map(_unquoted, _PIECE.findall(word))) for word in _WORD.findall(command)]
    passes_a_script = any(map(_RUNS_TEXT.fullmatch, words)) and re.search(r"[;&|<>$\\]", command)
    return None if passes_a_script else words


def _unquoted(piece: str) -> str:
    return piece[1:-1].translate(_QUOTED) if piece[0] in "'\"" else piece.translate(_BARE)


def _assignments(words: list[str]) -> list[str]:
    return list(takewhile(lambda word: "=" in word, words))


def _matches(pattern: str, command: object) -> bool:
    wanted, words = _words(pattern), _words(command) if isinstance(command, str) else None
    # A variable can change which program runs, so a wildcard never stands for one.
    if not (wanted and words) or _assignments(wanted) != _assignments(words):
        return False
    forms = [wanted, wanted[:-1]] if wanted[-1] == "*" else [wanted]
    return any(fnmatchcase("\0".join(words), "\0".join(form)) for form in forms)


def checked(rule: str) -> str:
    """The rule as it is stored, if it is well formed."""
    tool, colon, pattern = (part.strip() for part in rule.partition(":"))
    if not tool or len(rule) > MAX_CHARS:
        raise Invalid(f"A rule is a tool's name or shell:PATTERN, in up to {MAX_CHARS:,} characters.")
    if colon and tool != _SHELL:
        raise Invalid(f"Only shell takes a pattern, and {tool} doesn't.{suggest(tool, [_SHELL])}")
    words = _words(pattern) or []
    if colon and not words:
        raise Invalid(
            f"The rule {rule} would match nothing. A pattern is one command, such as shell:pytest *, "
            "that doesn't chain, pipe, redirect or substitute."
        )
    if any("*" in word for word in _assignments(words)):
        raise Invalid(f"In the rule {rule}, spell out the variable's value. A wildcard can't stand for it.")
    return f"{tool}{colon}{pattern}"


def tools_of(rules: Iterable[str] | None) -> set[str]:
    return {rule.partition(":")[0] for rule in rules or ()}


def grant_problems(rules: Iterable[str], grant: Grant) -> Iterator[str]:
    """A rule only saves a question, so its tool must be granted."""
    callable_tools = grant.tools - {"network"}
    # An MCP server's tools are known only once it has started.
    servers = tuple(re.sub(r"[^\w-]", "_", f"{name}__", flags=re.ASCII) for name in grant.mcp_servers)
    for tool in sorted(tools_of(rules).difference(callable_tools, TASK_TOOLS)):
        if tool == "network":
            yield "A rule can't name network, which is never called. Allow the shell commands that use it."
        elif not tool.startswith(servers):
            remedy = suggest(tool, callable_tools) or (
                f" Write a command as shell:{tool}." if " " in tool else f" Grant it with --tool +{tool}."
            )
            yield f"A rule allows {tool}, which isn't a granted tool.{remedy}"


def covering(rules: Iterable[str] | None, tool: str, arguments: Mapping[str, Any]) -> str | None:
    """The first rule that allows a call."""
    for rule in rules or ():
        name, colon, pattern = rule.partition(":")
        if name == tool and (not colon or _matches(pattern, arguments.get("command"))):
            return rule
    return None


def offered_for(tool: str, arguments: Mapping[str, Any]) -> str | None:
    """The rule that "always" makes. Other arguments can make a command do anything, so only a test runner's vary."""
    if tool != _SHELL:
        return tool
    command = str(arguments.get("command", "")).strip(" \t\n")
    if not (words := _words(command)):
        return None
    if runner := _TEST_RUNNER.match(command):
        return f"{_SHELL}:{runner[0]} *"
    rule = f"{_SHELL}:{command}"
    return rule if len(rule) <= MAX_CHARS and not any("*" in word for word in words) else None
