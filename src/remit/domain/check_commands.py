"""What a check's command runs, as far as its words show."""

import itertools
import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_SHELLS = _words("sh bash dash zsh ksh source .")
_INTERPRETERS = _SHELLS | _words(
    "python pypy py node tsx ts-node deno bun ruby perl php lua Rscript julia elixir java pwsh tclsh go"
)
# The files that these are given are tests, whatever their names.
_TEST_RUNNERS = _words("pytest py.test unittest jest vitest mocha ava rspec phpunit bats prove")
_WRAPPERS = _words("""
    env time timeout nice nohup exec command xargs xvfb-run npx bunx uv uvx poetry pipenv pdm hatch bundle coverage
    conda cross-env c8 nyc
""")
_KEYWORDS = _words("if then elif else fi while until do done ! { }")
_READERS = _words("test [ [[ grep egrep fgrep rg cat head tail wc diff cmp ls find stat sort jq echo true exit")
# A program that runs recipes, and the names under which it looks for them.
_RECIPES = {
    **dict.fromkeys(("make", "gmake"), ("GNUmakefile", "makefile", "Makefile")),
    **dict.fromkeys(("npm", "yarn", "pnpm"), ("package.json",)),
    "just": ("justfile", "Justfile", ".justfile"),
    "task": ("Taskfile.yml", "Taskfile.yaml"),
    "rake": ("Rakefile", "rakefile"),
}
_KNOWN = {*_INTERPRETERS, *_TEST_RUNNERS, *_RECIPES}
_ONLY_PARSES = {("node", "--check"), ("node", "-c"), ("ruby", "-c"), ("perl", "-c"), ("php", "-l")}
_MAX_LINKS = 40


class Base(Protocol):
    """The files before the change."""

    def paths(self) -> Iterable[str]: ...

    def has(self, path: str) -> bool:
        """True of files and links, and not of folders."""

    def is_link(self, path: str) -> bool: ...

    def text(self, path: str) -> str:
        """A file's text or a link's target, and empty if there is neither."""


@dataclass
class Reach:
    """`scripts` are in the base, or would be run instead of one that is. `folders` are where programs start."""

    base: Base
    scripts: set[str] = field(default_factory=set)
    folders: set[str] = field(default_factory=set)

    def follow(self, text: str, cwd: str) -> None:
        for words in _commands(text):
            if words[0] in ("cd", "pushd"):
                cwd = cwd if not words[1:] or "$" in words[-1] else _joined(cwd, words[-1])
            else:
                self._command(words, cwd)

    def _command(self, words: Sequence[str], cwd: str) -> None:
        program, arguments = _program(words[0]), words[1:]
        if program in _READERS and "/" not in words[0]:
            return
        self.folders.add(cwd)
        if "/" in words[0] and self._add(cwd, words[0]):
            return
        if program in _WRAPPERS:
            for at, word in enumerate(arguments):
                if _program(word) in _KNOWN:
                    self._command(arguments[at:], cwd)
                    break
                if word.startswith("./") or word.endswith((".py", ".sh")):
                    self._add(cwd, word)
                if not re.fullmatch(r"-.*|\d.*|\w+=.*|run|exec", word) and not words[at].startswith("-"):
                    break
        elif program in _RECIPES:
            self._recipes(program, arguments, cwd)
        elif program in _TEST_RUNNERS and "--doctest-modules" not in arguments:
            for word in arguments:
                self._add(cwd, word.partition("::")[0].rpartition("=")[2])
                if program == "unittest":
                    self._module(cwd, word)
        elif program in _INTERPRETERS:
            self._interpreter(program, arguments, cwd)

    def _interpreter(self, program: str, arguments: Sequence[str], cwd: str) -> None:
        if program == "go" and "run" not in arguments[:1]:
            return None
        for at, word in enumerate(arguments):
            rest = arguments[at + 1 :]
            if (program, word) in _ONLY_PARSES or (program in _SHELLS and word == "-n"):
                return None
            if program in _SHELLS and rest and re.fullmatch(r"-[a-z]*c", word):
                return self.follow(rest[0], cwd)
            if word == "-m" and rest:
                self._module(cwd, rest[0])
                return self._command(rest, cwd)
            if word == "-c" or (word in ("-e", "-p", "--eval") and program not in _SHELLS):
                return None
            if self._add(cwd, word) or self._add(cwd, f"{word}.js"):
                if at == 0 or arguments[at - 1] not in ("-r", "--require", "--import"):
                    return None
            elif re.search(r"\.[a-z]+$", word) and not word.startswith("-"):
                return None  # a script that is yet to be written, so what follows are its arguments
        return None

    def _recipes(self, program: str, arguments: Sequence[str], cwd: str) -> None:
        options = dict(itertools.pairwise(arguments))
        cwd = _joined(cwd, options.get("-C") or options.get("--prefix") or ".")
        names = [options["-f"]] if "-f" in options else _RECIPES[program]
        if [name for name in names if self._add(cwd, name)]:
            self.scripts.update(_joined(cwd, name) for name in names)

    def _module(self, cwd: str, name: str) -> None:
        stem = name.replace(".", "/")
        for path in (f"{stem}.py", f"{stem}/__main__.py"):
            self._add(cwd, path)
            self._add(cwd, f"src/{path}")

    def _add(self, cwd: str, word: str) -> bool:
        parts = word.split("/")
        # Where an absolute path, or one that starts with a variable, enters the working folder isn't known.
        tails = ["/".join(parts[at:]) for at in range(1, len(parts))] if word.startswith(("/", "$")) else [word]
        for tail in tails:
            if way := self._way_to(_joined(cwd, tail)):
                self.scripts.update(way)
                return True
        return False

    def _way_to(self, path: str) -> list[str]:
        """The links that a path goes through, and the file that it ends at. Empty if the base has no such file."""
        links: list[str] = []
        while path != "." and not path.startswith(("/", "..")) and len(links) < _MAX_LINKS:
            starts = itertools.accumulate(path.split("/"), posixpath.join)
            if (link := next(filter(self.base.is_link, starts), None)) is None:
                return [*links, path] if self.base.has(path) else []
            links.append(link)
            path = _joined(posixpath.dirname(link), self.base.text(link) + path.removeprefix(link))
        return []


def _joined(cwd: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(cwd, path))


def _program(word: str) -> str:
    return re.sub(r"^(python|pypy)[\d.]+$", r"\1", posixpath.basename(word))


def _commands(text: str) -> Iterator[list[str]]:
    """The words of each simple command, without leading keywords and assignments."""
    text = re.sub(r"(?m)^\s*#.*", "", text).replace("\\\n", " ")
    lexer = shlex.shlex(text, posix=True, punctuation_chars="();&|`\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    words: list[str] = []
    with suppress(ValueError):  # an open quote, which the shell will report
        for word in lexer:
            for inner in re.findall(r"\$\(([^()]*)\)", word):
                yield from _commands(inner)
            if word and not word.strip("();&|`\n"):
                if words:
                    yield words
                words = []
            elif words or not (word in _KEYWORDS or re.match(r"\w+=|\d+$", word)):
                words.append(word.removeprefix("<"))
    if words:
        yield words
