"""Worked examples of Remit's own tools. A small model learns far more from these than from descriptions."""

from collections.abc import Iterator, Set
from typing import Any, NamedTuple

from remit.providers.types import AssistantMessage, Message, ToolCall, ToolResult, ToolResults, UserMessage

ANSWER = "final_answer"


class _Example(NamedTuple):
    prompt: str
    calls: list[tuple[str, dict[str, Any], str]]  # each tool, with its arguments and its result
    answer: str


_PLAN = {
    "agents": [
        {"name": "reader", "system_prompt": "You find facts in files.", "tools": ["read_file"]},
        {"name": "calculator", "system_prompt": "You do arithmetic.", "tools": ["calculate"]},
        {"name": "writer", "system_prompt": "You write files.", "tools": ["write_file"]},
    ],
    "tasks": [
        {"key": "route", "title": "Find the length of the walk in route.txt", "agent": "reader", "after": []},
        {"key": "diary", "title": "Find the day of the walk in diary.txt", "agent": "reader", "after": []},
        {"key": "km", "title": "Convert the length to kilometres", "agent": "calculator", "after": ["route"]},
        {"key": "invite", "title": "Write the invitation to invite.txt", "agent": "writer", "after": ["diary", "km"]},
    ],
}

_EXAMPLES = (
    _Example(
        "The goal:\nInvite the club to the walk. Its length is in route.txt and its day is in diary.txt. "
        "Give the length in kilometres, and write the invitation to invite.txt.",
        [("propose_plan", _PLAN, "All the work is done.\n- km: It is 8 km.\n- invite: I wrote invite.txt.")],
        "The invitation to the 8 km walk is in invite.txt.",
    ),
    _Example(
        "Find the closing time on Saturday in hours.txt",
        [("read_file", {"path": "hours.txt"}, "Library hours\nFriday: 9 to 20\nSaturday: 10 to 18\nSunday: 12 to 16")],
        "The closing time on Saturday is 18.",
    ),
    _Example(
        "Which files are in the folder maps?",
        [("list_files", {"path": "maps"}, "maps/north.txt\nmaps/south.txt")],
        "north.txt and south.txt.",
    ),
    _Example(
        "Which file mentions otters?",
        [("search_files", {"query": "otters"}, "river.md:3: Otters live here.")],
        "river.md mentions otters.",
    ),
    _Example(
        "The hall is 12.5 m long and 8 m wide. Work out its area",
        [("calculate", {"expression": "12.5 * 8"}, "100.0")],
        "The area is 100.0 square metres.",
    ),
    _Example(
        "The door code is 4711. Write it to door.txt",
        [("write_file", {"path": "door.txt", "content": "The door code is 4711.\n"}, "Wrote 23 bytes to door.txt.")],
        "I wrote the door code, 4711, to door.txt.",
    ),
    _Example(
        "Check that sign.txt says Welcome",
        [
            ("read_file", {"path": "sign.txt"}, "Closed"),
            ("verify_task", {"reason": "It says Closed, not Welcome.", "passed": False}, "The verdict is recorded."),
        ],
        "It is rejected.",
    ),
)

ARGUMENTS = {ANSWER: {"answer": ""}} | {name: given for example in _EXAMPLES for name, given, _ in example.calls}
PATTERNS = {"calculate": {"expression": "^[0-9(-][0-9.+*/() -]*$"}}  # or currency signs and units creep in


def showing(tools: Set[str]) -> Iterator[Message]:
    """The examples that need no other tools than these, as turns of a conversation."""
    for prompt, calls, answer in _EXAMPLES:
        if all(name in tools for name, _, _ in calls):
            yield UserMessage(prompt)
            for name, arguments, result in calls:
                yield AssistantMessage(calls=(ToolCall("", name, arguments),))
                yield ToolResults((ToolResult("", name, result),))
            yield AssistantMessage(answer)
