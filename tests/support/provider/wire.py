"""What the dialects share."""

import hashlib
import itertools
import json
import re

ids = itertools.count()


class Malformed(Exception):
    """A request that a real provider would refuse."""


def require(condition, problem):
    if not condition:
        raise Malformed(problem)


def sign(*what):
    return hashlib.sha256(json.dumps(what, sort_keys=True).encode()).hexdigest()


def text(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or ())


def files_in(value):
    """(media type, base64) of each image and PDF in a request."""
    if isinstance(value, str) and (found := re.match(r"data:([\w/]+);base64,", value)):
        yield found[1], value[found.end() :]
    elif isinstance(value, dict) and value.get("type") == "base64":
        yield value["media_type"], value["data"]
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from files_in(item)


def halves(words):
    return [part for part in (words[: len(words) // 2], words[len(words) // 2 :]) if part]


def calls_of(reply, prefix):
    """(id, name, arguments as text, more keys)"""
    return [
        (
            reply.call_id or f"{prefix}_{next(ids)}",
            name,
            given if isinstance(given, str) else json.dumps(given),
            dict(*more),
        )
        for name, given, *more in reply.calls
    ]


def named(events):
    return [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events]


class Pairs:
    """Each call has an id of its own, and one result before the conversation goes on."""

    def __init__(self):
        self.waiting, self.used = set(), set()

    def call(self, call_id):
        require(call_id not in self.used, "Tool call ids must be unique.")
        self.used.add(call_id)
        self.waiting.add(call_id)

    def result(self, call_id):
        require(call_id in self.waiting, "A tool message must answer a tool call in the message before.")
        self.waiting.remove(call_id)

    def go_on(self):
        require(not self.waiting, "Each tool call must be followed by its result.")
