"""The `@path` imports of a CLAUDE.md, AGENTS.md or GEMINI.md."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

MAX_DEPTH = 5
_CODE = re.compile(r"^[ \t]*(`{3,}|~{3,}).*?(?:^[ \t]*\1|\Z)|`[^`\n]+`", re.MULTILINE | re.DOTALL)
_IMPORT = re.compile(r"(?<![^\s(*_])@((?:\\ |\S){1,500})")


def imports_in(text: str) -> Iterator[tuple[int, str, str]]:
    """For each one outside code: the index of its line, the import as it is written, and its path."""
    prose = _CODE.sub(lambda code: "\n" * code[0].count("\n"), text)
    for index, line in enumerate(prose.split("\n")):
        for found in _IMPORT.finditer(line):
            path = found[1].replace("\\ ", " ").partition("#")[0].rstrip(".,;:!?)*_")
            if not path.startswith("/") or PurePosixPath(path).suffix:  # @/lib/utils is a project's alias for a module
                yield index, found[0], path
