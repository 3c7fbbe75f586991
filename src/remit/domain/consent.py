"""Where there is no sandbox, a command that might run what agents wrote waits for a person's consent."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

# The name under which consent for the rest of a goal is shown. It is no allow rule, and no allow rule can stand for it.
RULE = "run agents' changes without a sandbox"
NOTICE = "consent.expected"  # the event that tells a goal's owner at its start
WAYS_OUT = (
    "To avoid such questions, set up the sandbox as `remit doctor` describes, "
    "or on a disposable machine set host_is_sandbox."
)
_RUNS_INPUT = re.compile(
    r"(?:^|[\s;&|(/])(?:python[\d.]*|node|deno|bun|ruby|perl|php|(?:ba|da|z)?sh)(?: +-[a-z]*)* *(?:$|[\n;&|)>]|- |\d>)"
    r"|\b(?:eval|exec|tee|xargs|source)\b|\bcat *(?:- *)?>|/dev/stdin|-c +\"?\$\("
)


class Edit(NamedTuple):
    """A goal's or a lone run's recorded change, as far as its folder holds it."""

    workspace: str
    owner_id: str
    folder: str
    base: str
    held: str | None  # the tree that the folder holds; None if it holds none of the change
    paths: Sequence[str]  # for when the trees are gone


class Interval(NamedTuple):
    """A time in which an agent could write files that no snapshot records. In seconds since 1970."""

    start: float
    end: float


@dataclass(frozen=True)
class History:
    """What agents have done in a folder, and how far a person has consented to it."""

    edits: Sequence[Edit]  # oldest first
    intervals: Sequence[Interval]
    agreed_at: float = 0
    agreed_trees: Mapping[str, str] = field(default_factory=dict)  # by workspace


@dataclass(frozen=True)
class Change:
    """What agents have changed in a folder since the last consent. It is false if that is nothing."""

    folder: str
    seen_at: float
    trees: Mapping[str, str]  # by workspace
    sha256: str
    files: Sequence[str]
    diff: str
    diff_is_cut: bool

    def __bool__(self) -> bool:
        return bool(self.files)

    def shown(self) -> dict[str, Any]:
        """For the payload of an approval."""
        details = {"files": list(self.files), "diff": self.diff, "diff_is_cut": self.diff_is_cut}
        return {"change_sha256": self.sha256, **(details if self else {})}


@dataclass(frozen=True)
class Request:
    """A command that is about to run on the host. Its texts are masked."""

    command: str
    problem: str  # why there is no sandbox
    change: Change
    model_written: bool = False
    answer: str | None = None  # an agent's answer, which the command runs

    @property
    def asks_anyway(self) -> bool:
        """Whether it runs an agent's code even in a folder that is unchanged."""
        return self.model_written or self.answer is not None

    @property
    def warning(self) -> str:
        reasons = [
            f"It would run unsandboxed, with all of your access to files and the network: {self.problem}.",
            "A model wrote the command." * self.model_written,
            "It may run the agent's answer." * (self.answer is not None),
            "It may run what agents wrote in the files below." * bool(self.change),
        ]
        return " ".join(filter(None, reasons))


def runs_its_input(command: str) -> bool:
    """Whether a shell command looks as if it runs its standard input, or saves it to a file."""
    return bool(_RUNS_INPUT.search(command.strip()))
