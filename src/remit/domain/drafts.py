"""A file tool writes a draft beside the file, and renames it. A crash can leave the draft behind."""

import posixpath

from remit.domain.ids import is_uuid, new_id

_PREFIX = ".remit-"


def new_name() -> str:
    return _PREFIX + new_id()


def is_draft(path: str) -> bool:
    name = posixpath.basename(path)
    return name.startswith(_PREFIX) and is_uuid(name.removeprefix(_PREFIX))
