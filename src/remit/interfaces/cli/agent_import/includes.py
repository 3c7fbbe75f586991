"""A prompt's `@path` imports. A prompt goes to a provider, so only the project's own files are read, and no secrets."""

import contextlib
import os
import re
from pathlib import Path

from remit import documents
from remit.domain.errors import Invalid, TooLarge
from remit.domain.private_files import is_private
from remit.domain.prompt_imports import MAX_DEPTH, imports_in
from remit.domain.specs import MAX_TEXT
from remit.settings import Settings

_PROSE = (".md", ".mdc", ".markdown", ".rst")
_SECRET_NAME = re.compile(
    r"secret|credential|passw|token|api.?key|kubeconfig|^id_(rsa|dsa|ecdsa|ed25519)|\.(pem|key|p12|pfx|tfvars|tfstate)$",
    re.IGNORECASE,
)
_OPENCODE_FILE = re.compile(r"\{file:([^}\n]{1,500})\}")  # a whole prompt


def project_of(path: Path) -> Path:
    """Its repository, or else the folder that holds its `.claude` or the like. Never the user's whole home."""
    folder, home = path.parent.resolve(), Path.home().resolve()
    folders = [each for each in (folder, *folder.parents) if not home.is_relative_to(each)]
    if repository := next((each for each in folders if (each / ".git").exists()), None):
        return repository
    tools = (".claude", ".codex", ".cursor", ".gemini", ".github", ".opencode")
    own = next((each for each in folders if each.name in tools), None)
    return (own.parent if own.parent in folders else own) if own else folder


class Includes:
    def __init__(self, path: Path, settings: Settings, left_out: list[str]) -> None:
        self._path, self._project, self._left_out = path, project_of(path), left_out
        self._home = settings.home.resolve()
        self._real = Path(os.path.realpath(path))
        self._size = 0
        self.files: list[Path] = []
        if path.is_symlink() and self._real.exists():
            # People link their own agents into place, but a link in a fetched project could lead anywhere.
            alike = self._real.suffix in _PROSE or self._real.name == path.name
            if not alike and (problem := self._problem(self._real)):
                raise Invalid(f"{path} is a link to {self._real}, {problem}. If you mean that file, name it instead.")
            self.files.append(self._real)

    def expanded(self, prompt: str) -> str:
        if whole := _OPENCODE_FILE.fullmatch(prompt.strip()):
            prompt = "@" + whole[1].replace(" ", "\\ ")
        return self._expand(prompt, self._path.parent, 1).strip()

    def _expand(self, text: str, folder: Path | None, depth: int) -> str:
        """A path on a line of its own gives way to the file. One in a sentence stays, and the file follows the text."""
        self._size += len(text)
        if self._size > MAX_TEXT:
            raise TooLarge(f"{self._path}: the prompt, with its imports, is over {MAX_TEXT:,} characters. Shorten it.")
        if folder is None:  # only Markdown has imports
            return text
        lines, following = text.split("\n"), []
        for number, written, name in imports_in(text):
            if (content := self._content(name, folder, depth)) is None:
                continue
            if lines[number].strip() == written:
                lines[number] = content
            elif content:
                following.append(f"\nContents of {name}:\n\n{content}")
        return "\n".join([*lines, *following])

    def _content(self, name: str, folder: Path, depth: int) -> str | None:
        """None if it names no file, like `@team` or `@scope/package`. Empty if the file is left out, or already in."""
        if "\0" in name:
            return None
        given = os.path.expanduser(name)  # noqa: PTH111 - Path's raises for an unknown user
        places = [Path(os.path.realpath(base / given)) for base in (folder, self._project)]
        path = next((each for each in places if os.path.isfile(each)), None)  # noqa: PTH113 - never raises
        if path is None:
            if not (name.endswith((*_PROSE, ".txt", ".json")) or name.startswith(("./", "../", "~/"))):
                return None
            problem: str | None = "which was not found"
        elif path == self._real or path in self.files:
            return ""
        elif depth > MAX_DEPTH:
            problem = f"which is more than {MAX_DEPTH} imports deep"
        elif not (problem := self._problem(path)):
            text = None
            with contextlib.suppress(Invalid):
                text = documents.read_text(path)
            if text is None or "\0" in text:
                problem = "which can't be read as text"
            elif "PRIVATE KEY-----" in text and path.suffix not in _PROSE:
                problem = "which may hold secrets"
            else:
                self.files.append(path)
                return self._expand(text.strip(), path.parent if path.suffix in _PROSE else None, depth + 1)
        self._left_out.append(f"@{name[:200]}, {problem}")
        return ""

    def _problem(self, path: Path) -> str | None:
        if not path.is_relative_to(self._project):
            return f"which is outside {self._project}"
        parts = path.relative_to(self._project).parts
        is_prose = path.suffix in _PROSE or path.name == ".cursorrules"
        suspect = any(part.startswith(".") or _SECRET_NAME.search(part) for part in parts)
        if path.is_relative_to(self._home) or any(map(is_private, parts)) or (suspect and not is_prose):
            return "which may hold secrets"
        return None
