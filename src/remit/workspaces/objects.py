"""Writing git objects so that they survive a power cut.

libgit2 syncs either every object or none, by an option that is global to the process. Here a few objects are written
loose, and many go into one pack, which takes one sync.
"""

import hashlib
import os
import struct
import tempfile
import zlib
from collections import Counter
from collections.abc import Iterable
from itertools import accumulate
from pathlib import Path
from typing import IO

TREE, BLOB = 2, 3  # git's numbers for them
_NAMES = {TREE: b"tree", BLOB: b"blob"}
_MAX_LOOSE, _MAX_LOOSE_BYTES = 64, 4 << 20


def id_of(data: bytes, kind: int = BLOB) -> str:
    digest = hashlib.sha1(_header(kind, data), usedforsecurity=False)
    digest.update(data)
    return digest.hexdigest()


def _header(kind: int, data: bytes) -> bytes:
    return b"%s %d\0" % (_NAMES[kind], len(data))


def sync(path: str | Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Writer:
    """Adds objects to a git object folder. None can be read before `commit`, and all are durable after it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._waiting: dict[str, tuple[int, bytes]] = {}
        self._pack: IO[bytes] | None = None
        self._packed: dict[str, tuple[int, int]] = {}  # each object's checksum and offset
        self._temporary: list[Path] = []

    def add(self, name: str, kind: int, data: bytes) -> None:
        if name in self._packed:
            return
        self._waiting[name] = kind, data
        if self._pack or len(self._waiting) > _MAX_LOOSE or len(data) > _MAX_LOOSE_BYTES:
            self._pack_waiting()

    def commit(self) -> list[Path]:
        """Returns the files that it made."""
        moves = self._finish_pack(self._pack) if self._pack else self._write_loose()
        for source, _ in moves:
            sync(source)
        for source, target in moves:
            target.parent.mkdir(exist_ok=True)
            source.replace(target)
        for folder in {target.parent for _, target in moves} | {self._folder}:
            sync(folder)
        self._temporary.clear()
        return [target for _, target in moves]

    def close(self) -> None:
        if self._pack:
            self._pack.close()
        for path in self._temporary:
            path.unlink(missing_ok=True)

    def _new_file(self) -> IO[bytes]:
        descriptor, name = tempfile.mkstemp(dir=self._folder / "incoming")
        self._temporary.append(Path(name))
        return os.fdopen(descriptor, "w+b", buffering=1 << 18)

    def _write_loose(self) -> list[tuple[Path, Path]]:
        moves = []
        for name, (kind, data) in self._waiting.items():
            with self._new_file() as file:
                file.write(zlib.compress(_header(kind, data) + data, 1))
            moves.append((self._temporary[-1], self._folder / name[:2] / name[2:]))
        return moves

    def _pack_waiting(self) -> None:
        if self._pack is None:
            self._pack = self._new_file()
            self._pack.write(bytes(12))  # the header, once the count is known
        for name, (kind, data) in self._waiting.items():
            head, size = bytearray([kind << 4 | len(data) & 15]), len(data) >> 4
            while size:
                head[-1] |= 128
                head.append(size & 127)
                size >>= 7
            body = zlib.compress(data, 0)  # compressing would take most of a first snapshot's time
            self._packed[name] = zlib.crc32(body, zlib.crc32(head)), self._pack.tell()
            self._pack.writelines([head, body])
        self._waiting.clear()

    def _finish_pack(self, pack: IO[bytes]) -> list[tuple[Path, Path]]:
        pack.seek(0)
        pack.write(struct.pack(">4sII", b"PACK", 2, len(self._packed)))
        pack.seek(0)
        digest = hashlib.sha1(usedforsecurity=False)
        while block := pack.read(1 << 20):
            digest.update(block)
        pack.write(digest.digest())
        pack.close()
        with self._new_file() as file:
            index = _index(self._packed) + digest.digest()
            file.write(index + hashlib.sha1(index, usedforsecurity=False).digest())
        stem = self._folder / "pack" / f"pack-{digest.hexdigest()}"
        return list(zip(self._temporary, [stem.with_suffix(".pack"), stem.with_suffix(".idx")], strict=True))


def names_in(index: Path) -> list[str]:
    """The ids that a pack's index lists."""
    data, start = index.read_bytes(), 8 + 4 * 256
    (count,) = struct.unpack_from(">I", data, start - 4)
    return [data[at : at + 20].hex() for at in range(start, start + 20 * count, 20)]


def _index(packed: dict[str, tuple[int, int]]) -> bytes:
    """Version 2 of git's pack index, without its two closing checksums."""
    names = sorted(packed)
    starts = Counter(int(name[:2], 16) for name in names)
    near: list[int] = []
    far: list[int] = []
    for offset in (packed[name][1] for name in names):
        near.append(offset if offset < 1 << 31 else 1 << 31 | len(far))
        far += [offset] if offset >= 1 << 31 else []
    counts, checksums = accumulate(starts[byte] for byte in range(256)), (packed[name][0] for name in names)
    tables = _numbers("I", counts), bytes.fromhex("".join(names)), _numbers("I", checksums), _numbers("I", near)
    return b"".join([b"\xfftOc\0\0\0\2", *tables, _numbers("Q", far)])


def _numbers(code: str, numbers: Iterable[int]) -> bytes:
    values = list(numbers)
    return struct.pack(f">{len(values)}{code}", *values)
