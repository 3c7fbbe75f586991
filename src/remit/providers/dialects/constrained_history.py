"""What a small model has done so far, which decides what its grammar lets it do next."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise

from remit.domain.grants import WRITE_TOOLS
from remit.providers.types import AssistantMessage, Message, ToolCall, ToolResult, ToolResults

CHECK = "run_check"
_NUMBERED = re.compile(r"^\d+\|(.*)$", re.MULTILINE)  # a line as read_file shows it
_OUTLINE = re.compile(r"^Files:\n((?:.+\n?)+)", re.MULTILINE)  # as a brief has it
_MAX_LINES = 300
_TEST = re.compile(r"(^|[/_.])(tests?|spec|conftest)[/_.]")


class History:
    def __init__(self, system: str, messages: Sequence[Message], *, is_judged: bool) -> None:
        self._system, self._is_judged = system, is_judged
        self.calls: list[ToolCall] = []  # since its last write
        self.files: dict[str, str] = {}  # as it has seen them, with its own changes
        self.last_result = ""
        self.just_wrote = self.repeats_itself = False
        self.passed = False  # the check of its last write
        self.failed_checks = 0  # of its writes
        for asked, answered in pairwise(messages):
            if isinstance(asked, AssistantMessage) and isinstance(answered, ToolResults):
                for call, result in zip(asked.calls, answered.results, strict=True):
                    self._add(call, result)
        if not isinstance(messages[-1], ToolResults):  # a person or Remit has said something since
            self.passed, self.repeats_itself, self.last_result = False, False, ""

    def _add(self, call: ToolCall, result: ToolResult) -> None:
        checks_a_write = call.name == CHECK and self.just_wrote
        self.passed = checks_a_write and not result.is_error
        self.failed_checks = 0 if self.passed else self.failed_checks + checks_a_write
        self.repeats_itself = any((call.name, call.arguments) == (each.name, each.arguments) for each in self.calls)
        self.just_wrote = call.name in WRITE_TOOLS and not result.is_error
        self.calls = [call] if self.just_wrote else [*self.calls, call]
        self.last_result = result.output
        if not result.is_error and call.arguments:
            self._note_text(call.name, {name: str(value) for name, value in call.arguments.items()}, result.output)

    def _note_text(self, tool: str, given: dict[str, str], output: str) -> None:
        path = given.get("path", "")
        if tool == "read_file":
            self.files[path] = "\n".join(_NUMBERED.findall(output))
        elif tool == "write_file":
            self.files[path] = given["content"]
        elif tool == "edit_file" and path in self.files:
            self.files[path] = self.files[path].replace(given["old"], given["new"])

    @cached_property
    def editable_lines(self) -> dict[str, list[str]]:
        """For each file that it has seen, the lines that an edit can name, since each appears only once.

        Tests are left out where a check will judge it, or it would make them agree with the code.
        """
        files = {path: text for path, text in self.files.items() if not (self._is_judged and _TEST.search(path))}
        return {path: lines for path, text in files.items() if (lines := list(_unique_lines(text)))}

    @cached_property
    def files_to_read(self) -> list[str]:
        """The other files, once it has read only tests. Otherwise it tends to read those again, and then give up."""
        outline = _OUTLINE.search(self._system)
        if not (outline and self._is_judged and self.files and all(map(_TEST.search, self.files))):
            return []
        paths = outline[1].splitlines()
        if any(path.endswith(" files)") or path.startswith("[") for path in paths):  # it doesn't name them all
            return []
        return [path for path in paths if not _TEST.search(path)]


def _unique_lines(text: str) -> Iterator[str]:
    """Without their indentation where possible: a model that miscounts it would be forced onto another line."""
    for line in text.split("\n")[:_MAX_LINES]:
        if line.strip() and text.count(line) == 1:
            yield line.strip() if text.count(line.strip()) == 1 else line
