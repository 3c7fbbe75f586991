"""The folders that hold copies. A slot's name says who has it, so taking one and giving it back are atomic renames."""

import contextlib
import functools
import hashlib
import json
import os
import subprocess
import sys
import time
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from remit.domain.errors import Conflict
from remit.workspaces import disk
from remit.workspaces.store import EMPTY_TREE, Store


class CopyLost(Conflict):
    code = "copy_lost"

    def __init__(self) -> None:
        super().__init__("This private copy was given back, or another worker has taken it over. Discard this work.")


@functools.cache
def _boot_id() -> str:
    """A copy isn't synced, so it can't be trusted after a reboot."""
    with contextlib.suppress(OSError, subprocess.CalledProcessError):
        if sys.platform == "darwin":
            return subprocess.check_output(["/usr/sbin/sysctl", "-n", "kern.bootsessionuuid"], text=True).strip()
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return uuid.uuid4().hex


@dataclass
class State:
    """What a slot's files are."""

    boot: str = field(default_factory=_boot_id)
    # After a crash, "moving" to another tree and "leaving" its scratch are finished. One still "filling" is useless.
    phase: Literal["filling", "ready", "moving", "leaving", "free"] = "filling"
    manifest: str = ""
    tree: str = EMPTY_TREE
    dirty: list[str] = field(default_factory=list)  # paths that aren't as in the tree
    extras: dict[str, list[int]] = field(
        default_factory=dict
    )  # ignored files copied in: the source's stamp and its own
    dated_ns: int = 0  # no file looks older than the user's did at this time

    # These are about its present holder.
    taken_ns: int = 0
    has_scratch_back: bool = False
    inherits: list[str] = field(default_factory=list)  # the keys of kept scratch, lowest first
    layers: list[str] = field(default_factory=list)
    written: list[str] = field(default_factory=list)  # files that may have had other contents at some time
    left_out: list[str] = field(default_factory=list)  # the topmost ignored paths
    junk: list[str] = field(default_factory=list)  # what is neither in the tree nor scratch
    empty: list[str] = field(default_factory=list)  # folders that may be empty

    @classmethod
    def load(cls, slot: Path) -> "State | None":
        with contextlib.suppress(OSError, ValueError, TypeError):
            state = cls(**json.loads((slot / "state").read_bytes()))
            return state if state.boot == _boot_id() else None
        return None

    def save(self, slot: Path) -> None:
        disk.replace_file(slot / "state", json.dumps(vars(self)).encode())


def key_of(name: str) -> str:
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:16]


def named(store: Store, start: str) -> list[Path]:
    """The slots whose names start so, last first: the latest of the free ones, or the highest fence."""
    folder = store.root / "copies"
    with contextlib.suppress(FileNotFoundError):
        return [folder / name for name in sorted(os.listdir(folder), reverse=True) if name.startswith(start)]  # noqa: PTH208
    return []


def held(store: Store, key: str, fence: int) -> Path:
    """A new name for a slot that is held."""
    return store.root / "copies" / f"held.{key}.{fence:09}.{uuid.uuid4().hex[:8]}"


def holder_of(slot: Path) -> tuple[str, int]:
    _, key, fence, _ = slot.name.split(".")
    return key, int(fence)


def give_back(slot: Path) -> None:
    slot.rename(slot.with_name(f"free.{time.time_ns()}.{uuid.uuid4().hex[:8]}"))


def claim(source: Path, target: Path) -> bool:
    """False if another was quicker."""
    try:
        source.rename(target)
    except FileNotFoundError:
        return False
    return True


def discard(store: Store, folder: Path) -> None:
    """Removes a slot or kept scratch. It vanishes at once, and what a crash leaves of it is swept later."""
    trash = store.root / "copies" / f"trash.{uuid.uuid4().hex}"
    if claim(folder, trash):
        with contextlib.suppress(OSError):  # a process that outlived its worker may still write there
            disk.remove(trash)


def sweep(store: Store) -> None:
    for trash in named(store, "trash."):
        discard(store, trash)
