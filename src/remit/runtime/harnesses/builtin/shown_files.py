"""Which of a history's images and PDFs its model is shown. It is told of the others in words.

That follows from the steps alone, so a resumed run, and the next message of a thread, choose the same.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from remit.domain.attachments import KEY, Attachment, excess, listed_in
from remit.domain.states import StepType
from remit.providers import vision
from remit.providers.catalog import Model
from remit.services.core.steps import Step

WITHOUT_FILES = "without_files"  # on a step: the request failed, so the files that the run can do without are left out


class Given(NamedTuple):
    """The files of one prompt or step."""

    number: int  # its index among the steps
    files: Sequence[Attachment]
    by_tool: bool = False
    clears: bool = False
    is_prompt: bool = False


def bears_on_files(step: Step) -> bool:
    return bool(step["extra"]) and (KEY in step["extra"] or WITHOUT_FILES in step["extra"])


def is_for(step: Step, model: Model) -> bool:
    """Whether a refusal, or a note that shortened the history, was about this model and not one that stood in."""
    return (step["model"] or step["extra"].get("for_model")) in (None, model.spec)


def given_in(steps: Iterable[Step], keep_from: int, model: Model) -> Iterable[Given]:
    for step in filter(bears_on_files, steps):
        by_tool = step["step_type"] == StepType.TOOL_RESULT
        if not by_tool or step["step_index"] >= keep_from:
            clears = WITHOUT_FILES in step["extra"] and is_for(step, model)
            yield Given(step["step_index"], listed_in(step["extra"]), by_tool, clears)


class ShownFiles:
    def __init__(self, model: Model, history: Iterable[Given] = ()) -> None:
        self._model = model
        self._shown: list[Given] = []
        self._prompt_at = 0  # where the latest message began
        self.hidden: dict[int, str] = {}  # why, by index
        self.changed_at: int | None = None  # where a file that had been shown was last taken out
        for given in history:
            self._add(given)

    def _add(self, given: Given) -> None:
        if given.is_prompt:
            self._prompt_at = given.number
        if given.clears:
            self._hide(self._spare(), given.number, "it was refused, or is too large for you")
        if taken := [file for file in given.files if vision.takes(self._model, file)]:
            self._shown.append(given._replace(files=taken))
        # Tools' files go first, oldest first, and half at once, since each change costs the prompt cache.
        while len(self._shown) > 1 and _is_too_much(self.files):
            older = [each for each in self._shown[:-1] if each.by_tool] or self._shown[:-1]
            self._hide(older[: max(1, len(older) // 2)], given.number, "newer files have taken its place")

    def _spare(self) -> list[Given]:
        return [each for each in self._shown if each.by_tool or each.number < self._prompt_at]

    def _hide(self, dropped: list[Given], at: int, why: str) -> None:
        self.hidden |= {each.number: why for each in dropped}
        self._shown = [each for each in self._shown if each.number not in self.hidden]
        self.changed_at = at if dropped else self.changed_at

    @property
    def files(self) -> list[Attachment]:
        return [file for given in self._shown for file in given.files]

    @property
    def spare(self) -> list[Attachment]:
        """Those from tools and from a thread's earlier messages. What a person just gave is the point of the run."""
        return [file for given in self._spare() for file in given.files]

    def split(self, text: str, index: int, files: Sequence[Attachment]) -> tuple[str, tuple[Attachment, ...]]:
        """The text with a line for each file that is left out, and the other files."""
        shown = []
        for file in files:
            cannot = f"this model can't take {'PDFs' if file.is_pdf else 'images'}"
            if why := self.hidden.get(index) if vision.takes(self._model, file) else cannot:
                text += f"\n[You are not shown {file.name}: {why}.]"
            else:
                shown.append(file)
        return text, tuple(shown)


def _is_too_much(files: list[Attachment]) -> bool:
    return bool(excess(len(files), sum(file.size for file in files), sum(file.pages or 0 for file in files)))
