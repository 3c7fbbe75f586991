"""What a model has been shown of a file. It is worked out from the steps, so a resumed run agrees with a live one."""

import hashlib
from collections.abc import Iterable
from typing import Any

from remit.runtime.core.transcript import Transcript, shown_ends
from remit.runtime.tools import lines
from remit.services.core.steps import Step


def version(name: str, data: bytes) -> dict[str, Any]:
    """What a file tool's result records."""
    return {"file": name, "sha256": hashlib.sha256(data).hexdigest()}


def has_changed(transcript: Transcript, name: str, data: bytes) -> bool:
    """Whether the run last knew this file with other content."""
    known = (step["extra"] for step in reversed(transcript.steps) if (step["extra"] or {}).get("file") == name)
    return next(known, now := version(name, data))["sha256"] not in (None, now["sha256"])


def first_unseen_line(transcript: Transcript, name: str, data: bytes) -> int | None:
    """None if the model wrote this content, or has all of it before it."""
    whole, latest = set(transcript.files.values()), dict(transcript.files)
    spans: dict[str, list[list[int]]] = {}
    calls = {step["id"]: step for step in transcript.steps if step["tool_input"] is not None}
    for step in transcript.steps:
        if "file" not in (extra := step["extra"] or {}):
            continue
        digest, call = extra["sha256"], calls[step["call_step_id"]]
        if step["tool_name"] == "write_file":
            whole.add(digest)
        elif step["tool_name"] == "edit_file":
            if extra.get("before", latest.get(extra["file"])) in whole:
                whole.add(digest)
        elif step["tool_name"] == "read_file" and _was_shown(transcript, call, step):
            if "lines" in extra:
                spans.setdefault(digest, []).append(extra["lines"])
                if _reach(spans[digest]) >= extra["of"]:
                    whole.add(digest)
            elif not call["tool_input"].get("offset"):  # as release 0.1.0 stored it
                whole.add(digest)
        latest[extra["file"]] = digest
    digest = version(name, data)["sha256"]
    return None if digest in whole or not data else _reach(spans.get(digest, ())) + 1


def _was_shown(transcript: Transcript, call: Step, result: Step) -> bool:
    """Whether all of a result was in the request that the model is answering."""
    output = result["tool_output"] or ""

    def arrived(step: Step) -> bool:  # a program is handed its results at once
        return step["step_index"] >= transcript.keep_from and (
            not call["turn"] or step["step_index"] < transcript.last_reply
        )

    def shown_of(step: Step) -> list[list[int]]:
        """The spans of a step's output that were shown, in itself or in pages of it, which may be cut in turn."""
        size = len(text := step["tool_output"] or "")
        head, tail = shown_ends(text, transcript.chars_shown(step))
        spans = [[0, head], [tail, size]] if arrived(step) else []
        for page in pages.get(step["step_index"], ()):
            start, end = page["extra"]["characters"]
            spans += [[start + first, min(start + last, end)] for first, last in shown_of(page)]
        return spans

    pages: dict[int, list[Step]] = {}
    for step in transcript.steps[result["step_index"] :]:
        if "page_of" in (step["extra"] or ()):
            pages.setdefault(step["extra"]["page_of"], []).append(step)
    return bool(output) and _reach(shown_of(result)) >= len(output)


def _reach(spans: Iterable[list[int]]) -> int:
    """How far the spans go from 0 without a gap."""
    reach = 0
    for start, end in sorted(spans):
        if start <= reach:
            reach = max(reach, end)
    return reach


def quotes_numbered_lines(transcript: Transcript, text: str) -> bool:
    """Whether some text holds a line just as a file tool showed it, with its number."""
    quoted = {line for line in lines.split(text) if lines.NUMBER.match(line) and not line.endswith("|")}
    results = (step["tool_output"] or "" for step in transcript.steps if "file" in (step["extra"] or ()))
    return bool(quoted) and any(not quoted.isdisjoint(output.split("\n")) for output in results)
