"""Making a shell command fail when any stage of a pipeline in it does.

`pipefail` alone is wrong for a reader that closes early. It fails `yes | head -1`, and in `./test.sh | head -1` the
tests are cut off before they have a result. So each stage is wrapped. A reader that is done reads on, which lets its
writer finish, and a writer that is cut off after all doesn't count.
"""

import re
from typing import NamedTuple

_MOST_READ_ON = 64_000_000  # bytes
# On one line, so that the shell's errors have the command's own line numbers. `$?` is handed through to the stage.
_PRELUDE = (
    "set -o pipefail; "
    '_remit_stage() { trap "exit 141" PIPE; trap "_remit_end \\$? $2 $3" EXIT; return "$1"; }; '
    f'_remit_end() {{ [ "$2" = close ] || command -p head -c {_MOST_READ_ON} >/dev/null 2>&1 || :; '
    'case $3:$1 in writer:141|unjudged:*) exit 0;; esac; exit "$1"; }; '
)
# Writers that are both endless and slow, which nobody can wait for.
_FOLLOWS = re.compile(
    r"^(ping|watch)\b|\b(while|until)\b.*\bdo\b|\b(tail|journalctl|logs)\b.*\s(-\w*[fF]|--follow)", re.DOTALL
)
_FAILS_NEXT = re.compile(r"\s*&&\s*(exit\s+[1-9]|false\b|\{[^}]*\bexit\s+[1-9])")
_GAP = re.compile(r"(?:[ \t]|\\\n)*(?:#[^\n]*)?")
_OPERATOR = re.compile(r"\|\||&&|\|&?|&(?!>)|[;\n)]|\Z")
_HEREDOC = re.compile(r"""<<-?[ \t]*\\?['"]?([^\s'"|&;<>()]+)['"]?""")
_OPAQUE = r"\\.|`[^`]*`|\$\{[^}]*\}|\$?\(\((?:[^()]|\([^()]*\))*\)\)"
_IN_WORD = re.compile(rf"""{_OPAQUE}|\$'(?:\\.|[^'\\])*'|'[^']*'|<<<|[<>]&|&>|>\||[^\s|&;()'"]""", re.DOTALL)
_IN_QUOTES = re.compile(rf'{_OPAQUE}|(?!\$\()[^"]', re.DOTALL)
_CLOSERS = {"if": "fi", "for": "done", "while": "done", "until": "done", "{": "}"}


class _Unclear(Exception):
    """Syntax that isn't followed here, such as `case`."""


class _Stage(NamedTuple):
    start: int
    end: int


def strict(command: str) -> str:
    """The script that runs the command in that way."""
    if "|" not in command:
        return command
    scanner = _Scanner(command)
    try:
        scanner.commands("")
    except (_Unclear, RecursionError):
        return f"set -o pipefail; {command}"
    for place, text in sorted(scanner.insertions, reverse=True):
        command = command[:place] + text + command[place:]
    return _PRELUDE + command


class _Scanner:
    """Finds where each stage of each pipeline starts and ends. The shell itself does all the rest."""

    def __init__(self, text: str) -> None:
        self._text, self._at = text, 0
        self._heredocs: list[str] = []
        self.insertions: list[tuple[int, str]] = []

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

    def _wrap(self, stages: list[_Stage], *, negated: bool, is_condition: bool) -> None:
        if len(stages) < 2:
            return
        texts = [self._text[start:end] for start, end in stages]
        # In `! pytest | grep FAILED`, counting the failure of the tests would make the check pass.
        asks = texts[-1].startswith(("grep", "egrep")) and (
            is_condition or _FAILS_NEXT.match(self._text, stages[-1].end)
        )
        for index, (start, end) in enumerate(stages):
            reads_on = index and not any(map(_FOLLOWS.search, texts[:index]))
            role = "last" if index == len(stages) - 1 else "unjudged" if negated or asks else "writer"
            opening = f"( _remit_stage $? {'read' if reads_on else 'close'} {role} && :; "
            self.insertions += [(start, f" {opening}"), (end, " )")]

    def _take(self, pattern: re.Pattern[str]) -> str | None:
        if found := pattern.match(self._text, self._at):
            self._at = found.end()
        return found and found[0]

    def _skip(self, text: str) -> bool:
        if found := self._text.startswith(text, self._at):
            self._at += len(text)
        return found
