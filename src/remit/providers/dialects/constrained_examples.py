"""Worked examples of Remit's own tools. A small model learns far more from these than from descriptions."""

from collections.abc import Iterator, Set
from typing import Any, NamedTuple

from remit.providers.types import AssistantMessage, Message, ToolCall, ToolResult, ToolResults, UserMessage

ANSWER = "final_answer"


class _Example(NamedTuple):
    prompt: str
    calls: list[tuple[str, dict[str, Any], str]]  # each tool, with its arguments and its result
    answer: str
    in_team: bool = False  # shown only to an agent that has a task, whose prompt it resembles


_PLAN = {
    "agents": [
        {"name": "reader", "system_prompt": "You find facts in files.", "tools": ["read_file"]},
        {
            "name": "writer",
            "system_prompt": "You work things out and write files.",
            "tools": ["calculate", "write_file"],
        },
    ],
    "tasks": [
        {"key": "route", "title": "Find the length of the walk in route.txt", "agent": "reader"},
        {"key": "diary", "title": "Find the day of the walk in diary.txt", "agent": "reader"},
        {
            "key": "invite",
            "title": "Convert the length to kilometres, and write the invitation to invite.txt",
            "agent": "writer",
            "after": ["route", "diary"],
        },
    ],
}

_TEAM = (
    "The team's goal:\nMeasure the hall\nFind its length in plan.txt and its width in survey.txt. "
    "Work out the area, and write it to hall.txt.\n\n"
)

_EXAMPLES = (
    _Example(
        "You may hand out:\ntools: calculate, edit_file, list_files, read_file, search_files, write_file\n\n"
        "The goal:\nInvite the club to the walk\nIts length is in route.txt and its day is in diary.txt. "
        "Give the length in kilometres, and write the invitation to invite.txt.",
        [("propose_plan", _PLAN, "All the work is done.\n- invite: I wrote invite.txt. The walk is 8 km.")],
        "The invitation to the 8 km walk is in invite.txt.",
    ),
    _Example(
        f"{_TEAM}Your task:\nFind the length of the hall in plan.txt",
        [
            (
                "read_file",
                {"path": "plan.txt"},
                "Hall plan, drawn in May\nOld length: 10.25 m\nLength: 12.5 m\nA porch of 2.4 m may be added later.",
            )
        ],
        "plan.txt says: Length: 12.5 m",  # a model that quotes is less apt to do sums in its head
        in_team=True,
    ),
    _Example(
        f"{_TEAM}Results of the tasks before yours:\n"
        "- length (Find the length of the hall in plan.txt): plan.txt says: Length: 12.5 m\n"
        "- width (Find the width of the hall in survey.txt): survey.txt says: Width: 8.25 m\n\n"
        "Your task:\nWork out the area and write it to hall.txt",
        [
            ("calculate", {"expression": "12.5 * 8.25"}, "103.125"),
            ("write_file", {"path": "hall.txt", "content": "Area: 103.125 m2\n"}, "Wrote 17 bytes to hall.txt."),
        ],
        "The area is 103.125 m2. I wrote it to hall.txt.",
        in_team=True,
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
        "The hall is 12.5 m long and 8 m wide. Work out its area, and write it to hall.txt",
        [
            ("calculate", {"expression": "12.5 * 8"}, "100.0"),
            ("write_file", {"path": "hall.txt", "content": "Area: 100.0 m2\n"}, "Wrote 15 bytes to hall.txt."),
        ],
        "The area is 100.0 m2. I wrote it to hall.txt.",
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
    _Example(  # late in the list, since a small model leans to the last example that it saw
        "What does RULES say about dogs?",
        [("read_file", {"path": "RULES"}, "Park rules\nNo fires.\nDogs must be on a lead, except on the beach.")],
        "Dogs must be on a lead, except on the beach.",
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

PATTERNS = {"calculate": {"expression": "^[0-9(-][0-9.+*/() -]*$"}}  # or currency signs and units creep in


def arguments_for(tool: str) -> list[Any]:
    return [arguments for example in _EXAMPLES for name, arguments, _ in example.calls if name == tool]


def showing(tools: Set[str], *, has_task: bool) -> Iterator[Message]:
    """Examples of these tools and no others, as turns of a conversation. Each shows one that is new."""
    unseen = set(tools)
    for prompt, calls, answer, in_team in _EXAMPLES:
        if (used := {name for name, _, _ in calls}) <= tools and used & unseen and (has_task or not in_team):
            unseen -= used
            yield UserMessage(prompt)
            for name, arguments, result in calls:
                yield AssistantMessage(calls=(ToolCall("", name, arguments),))
                yield ToolResults((ToolResult("", name, result),))
            yield AssistantMessage(answer)
