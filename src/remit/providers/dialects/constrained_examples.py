"""Worked examples of Remit's own tools. A small model learns far more from these than from descriptions."""

from collections.abc import Iterator, Set
from typing import Any, NamedTuple

from remit.providers.types import AssistantMessage, Message, ToolCall, ToolResult, ToolResults, UserMessage

ANSWER = "final_answer"


class _Example(NamedTuple):
    prompt: str
    calls: list[tuple[str, dict[str, Any], str]]  # each tool, with its arguments and its result
    answer: str
    why: str = ""  # its reason for an edit
    enough_for: tuple[str, ...] = ()  # other tools that then need no example, which would cost seconds to read


_PLAN = {
    "agents": [{"name": "maker", "tools": ["read_file", "edit_file", "write_file"]}],
    "tasks": [{"key": "invite", "title": "Invite the club to the walk"}],
}

_EXAMPLES = (
    _Example(
        "The goal:\nInvite the club to the walk",
        [("propose_plan", _PLAN, "All the work is done.\n- invite: I wrote invite.txt.")],
        "The invitation is in invite.txt.",
    ),
    _Example(
        "Your task:\nMake the check pass\n\nThe check failed (exit 1).\n"
        ">       assert area(3, 4) == 12\nE       assert 7 == 12\ntest_hall.py:5",
        [
            ("read_file", {"path": "hall.py"}, "1|def area(length, width):\n2|    return length + width"),
            (
                "edit_file",
                {"path": "hall.py", "old": "return length + width", "new": "return length * width"},
                "Edited hall.py.",
            ),
            ("run_check", {}, "The check passed."),
        ],
        "I fixed area in hall.py.",
        why="area(3, 4) should be 12, but it is 7. That is because line 2 adds the width, so it must multiply instead.",
        enough_for=("write_file", "list_files", "search_files"),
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
        [("read_file", {"path": "RULES"}, "1|No fires.\n2|Dogs must be on a lead, except on the beach.")],
        "Dogs must be on a lead, except on the beach.",
    ),
    _Example(
        "Check that sign.txt says Welcome",
        [
            ("read_file", {"path": "sign.txt"}, "1|Closed"),
            ("verify_task", {"reason": "It says Closed, not Welcome.", "passed": False}, "The verdict is recorded."),
        ],
        "It is rejected.",
    ),
)

PATTERNS = {"calculate": {"expression": "^[0-9(-][0-9.+*/() -]*$"}}  # or currency signs and units creep in


def arguments_for(tool: str) -> list[Any]:
    return [arguments for example in _EXAMPLES for name, arguments, _ in example.calls if name == tool]


def showing(tools: Set[str]) -> Iterator[Message]:
    """Examples of these tools and no others, as turns of a conversation. Each shows one that is new."""
    unseen = set(tools)
    for example in _EXAMPLES:
        if (used := {name for name, _, _ in example.calls}) <= tools and used & unseen:
            unseen -= {*used, *example.enough_for}
            yield UserMessage(example.prompt)
            for name, arguments, result in example.calls:
                yield AssistantMessage(example.why, (ToolCall("", name, arguments),))
                yield ToolResults((ToolResult("", name, result),))
            yield AssistantMessage(example.answer)
