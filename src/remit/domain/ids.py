"""Identifiers."""

import re

import uuid_utils

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
MAX_ID = 2**63 - 1


def new_id() -> str:
    """A UUIDv7: ids sort by time, so indexes grow at one end and lists need no second sort key."""
    return str(uuid_utils.uuid7())


def is_uuid(text: str) -> bool:
    return _UUID.fullmatch(text) is not None


def short_id(run_id: str) -> str:
    """The end of an id is random, while ids of the same minute all start alike."""
    return run_id[-8:]


def as_serial(value: int | str) -> int | None:
    """The integer id that `value` spells, if the database could hold it."""
    text = str(value)
    return int(text) if text.isascii() and text.isdigit() and len(text) < 20 and int(text) <= MAX_ID else None
