"""Making a shell command fail when any stage of a pipeline in it does.

`pipefail` alone is wrong for a reader that closes early. It fails `yes | head -1`, and in `./test.sh | head -1` the
tests are cut off before they have a result. So each stage is wrapped. A reader that is done reads on, which lets its
writer finish, and a writer that is cut off after all doesn't count.
"""

import re
from typing import NamedTuple

from remit.runtime.sandbox.commands import SHELL

_MOST_READ_ON = 16_000_000  # bytes
# On one line, so that the shell's errors have the command's own line numbers. `$?` is handed through to the stage.
# A pipe that nobody reads any more polls as ready, which tells a writer that it was cut off, whatever its exit code.
_PRELUDE = (
    "set -o pipefail; "
    '_remit_stage() { trap "exit 141" PIPE; trap "_remit_end \\$? $2 $3" EXIT; return "$1"; }; '
    "_remit_end() { case $3:$1 in writer:141|unjudged:*) set -- 0 $2;; "
    "writer:*) if [ -p /dev/stdout ] && read -t 0 <&1; then set -- 0 $2; fi;; esac; "
    f'[ "$2" = close ] || command -p head -c {_MOST_READ_ON} >/dev/null 2>&1 || :; exit "$1"; }}; '
)
# Writers that are both endless and slow, which nobody can wait for.
_FOLLOWS = re.compile(
    r"^(ping|watch)\b|\b(while\s+(true|:|sleep [\d.]+)|until\s+false)\s*[;\n]"
    r"|\b(tail|journalctl|logs)\b[^;&|\n]*\s(-[a-z]?[fF]\b|--follow)"
)
# A shell on this machine that is given its script in quotes, as `docker exec` or `ssh` wouldn't be.
_INNER_SHELL = re.compile(
    r"""(?:(?:\w+=[^\s'"]*|env|exec|nice|timeout [\d.]+[smh]?|(?:uv|poetry) run) +)*"""
    r"""(?P<shell>(?:/usr)?(?:/bin/)?(?:ba|da)?sh) +(?:-[a-z]+ +)*-[a-z]*c +"""
    r"""(?P<script>'[^']*'|"(?:\\.|[^"\\])*")(?!\S)""",
    re.DOTALL,
)
_GREPS = re.compile(r"(^|\|)\s*e?grep\b")
_FAILS_NEXT = re.compile(
    r"\s*&&\s*(exit\s+[1-9]|false\b|\{[^}]*\bexit\s+[1-9])"
    r"""|\s*[;\n]\s*(test|\[+) +"?\$\?"? +((-ne|!=) +0|(-eq|==?) +1)"""
)
_GAP = re.compile(r"(?:[ \t]|\\\n)*(?:#[^\n]*)?")
_OPERATOR = re.compile(r"\|\||&&|\|&?|&(?!>)|[;\n)]|\Z")
_HEREDOC = re.compile(r"""<<-?[ \t]*\\?['"]?([^\s'"|&;<>()]+)['"]?""")
_OPAQUE = r"\\.|`[^`]*`|\$\{[^}]*\}|\$?\(\((?:[^()]|\([^()]*\))*\)\)"
_IN_WORD = re.compile(rf"""{_OPAQUE}|\$'(?:\\.|[^'\\])*'|'[^']*'|<<<|[<>]&|&>|>\||[^\s|&;()'"]""", re.DOTALL)
_IN_QUOTES = re.compile(rf'{_OPAQUE}|(?!\$\()[^"]', re.DOTALL)
_CLOSERS = {"if": "fi", "for": "done", "while": "done", "until": "done", "{": "}"}

_Edit = tuple[int, int, str]  # the text that replaces a span of the command
_ONLY_PIPEFAIL = (0, 0, "set -o pipefail; ")


class _Unclear(Exception):
    """Syntax that isn't followed here, such as `case`."""


class _Stage(NamedTuple):
    start: int
    end: int


def strict(command: str) -> str:
    """The script that runs the command in that way."""
    for start, end, text in reversed(_edits(command)):
        command = command[:start] + text + command[end:]
    return command


def _edits(command: str) -> list[_Edit]:
    if "|" not in command:
        return []
    scanner = _Scanner(command)
    try:
        scanner.commands("")
    except (_Unclear, RecursionError):
        return [_ONLY_PIPEFAIL]
    return [(0, 0, _PRELUDE), *sorted(scanner.edits, key=lambda edit: edit[:2])] if scanner.edits else [_ONLY_PIPEFAIL]


class _Scanner:
    """Finds where each stage of each pipeline starts and ends. The shell itself does all the rest."""

    def __init__(self, text: str) -> None:
        self._text, self._at = text, 0
        self._heredocs: list[str] = []
        self.edits: list[_Edit] = []

    def commands(self, closer: str, *, is_condition: bool = False) -> None:
        stages: list[_Stage] = []
        start, end, negated = None, 0, False
        while True:
            self._take(_GAP)
            began = self._at
            if (operator := self._take(_OPERATOR)) is not None:
                if operator == "\n":
                    self._skip_heredocs()
                if start is not None:
                    stages.append(_Stage(start, end))
                    self._enter_shell(start, end)
                    if operator not in ("|", "|&"):
                        self._wrap(stages, negated=negated, is_condition=is_condition)
                        stages, negated = [], False
                start = None
                if operator == closer:
                    return
                if operator in ("", ")"):
                    raise _Unclear
                continue
            word = self._word()
            if word.endswith("()"):  # a function's name, which its body follows
                start = None
            elif start is not None:
                end = self._at
            elif word == closer:
                return
            elif word in ("case", "esac", "function", *_CLOSERS.values()):
                raise _Unclear
            elif word in ("then", "else", "elif", "do"):
                is_condition = word == "elif"
            elif word in ("!", "time") and not stages:
                negated ^= word == "!"
            else:
                self._compound(word)
                start, end = began, self._at

    def _compound(self, word: str) -> None:
        if word in _CLOSERS:
            self.commands(_CLOSERS[word], is_condition=word in ("if", "while", "until"))
        elif word == "[[" and self._take(re.compile(r".*?\s\]\]", re.DOTALL)) is None:
            raise _Unclear

    def _word(self) -> str:
        start = self._at
        while True:
            if heredoc := _HEREDOC.match(self._text, self._at):
                self._heredocs.append(heredoc[1])
                self._at = heredoc.end()
            elif self._take(_IN_WORD):
                continue
            elif self._skip("("):
                self.commands(")")
            elif self._skip('"'):
                self._quoted()
            elif self._at == start:
                raise _Unclear
            else:
                return self._text[start : self._at]

    def _quoted(self) -> None:
        while not self._skip('"'):
            if self._take(_IN_QUOTES):
                continue
            if not self._skip("$("):
                raise _Unclear
            self.commands(")")

    def _skip_heredocs(self) -> None:
        while self._heredocs:
            if self._take(re.compile(rf"(?:.*\n)*?\t*{re.escape(self._heredocs.pop(0))}(?:\n|\Z)")) is None:
                raise _Unclear

    def _enter_shell(self, start: int, end: int) -> None:
        """The pipelines in `sh -c '...'` are the check's own too."""
        if not (found := _INNER_SHELL.match(self._text, start, end)):
            return
        quote, script, at = found["script"][0], found["script"][1:-1], found.start("script") + 1
        edits = _edits(script)
        if edits and quote == '"' and re.search(r"\\|`|\$[({]", script):  # the outer shell rewrites it first
            edits = [_ONLY_PIPEFAIL]
        # dash has no pipefail, so bash stands in for it, with an echo that reads escapes as dash's does.
        if edits and SHELL.endswith("bash") and not found["shell"].endswith("bash"):
            self.edits.append((*found.span("shell"), f"{SHELL} --posix -O xpg_echo"))
        for first, last, text in edits:
            added = text if quote == "'" else re.sub(r'[$"\\]', r"\\\g<0>", text)  # it has no single quote
            self.edits.append((at + first, at + last, added))

    def _wrap(self, stages: list[_Stage], *, negated: bool, is_condition: bool) -> None:
        texts = [self._text[start:end] for start, end in stages]
        # In `! pytest | grep FAILED`, counting the failure of the tests would make the check pass.
        asks = _GREPS.search(texts[-1]) and (is_condition or _FAILS_NEXT.match(self._text, stages[-1].end))
        for index, (start, end) in enumerate(stages if len(stages) > 1 else ()):
            reads_on = index and not any(map(_FOLLOWS.search, texts[:index]))
            role = "last" if index == len(stages) - 1 else "writer"
            opening = f"( _remit_stage $? {'read' if reads_on else 'close'} {role} && :; "
            self.edits += [(start, start, f" {opening}"), (end, end, " )")]
        if negated or asks:
            self._unjudge(stages[0].start)

    def _unjudge(self, since: int) -> None:
        """Have no writer count from there on, in subshells too."""
        for index, (start, end, text) in enumerate(self.edits):
            if start >= since:
                plain = "" if text == _ONLY_PIPEFAIL[2] else text.replace(" writer &&", " unjudged &&")
                self.edits[index] = start, end, plain

    def _take(self, pattern: re.Pattern[str]) -> str | None:
        if found := pattern.match(self._text, self._at):
            self._at = found.end()
        return found and found[0]

    def _skip(self, text: str) -> bool:
        if found := self._text.startswith(text, self._at):
            self._at += len(text)
        return found
