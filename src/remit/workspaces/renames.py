"""Which deleted files reappear under another name. Files are paired by the lines that they share.

libgit2 compares every pair, and so stops looking after 1,000 files, even among equal ones.
"""

from collections import Counter, defaultdict

from remit.workspaces import objects
from remit.workspaces.store import LINK, Differences, Entry, Store

_EMPTY = objects.id_of(b"")  # all empty files are alike, so an edit must not follow one to another
_MIN_SIMILARITY = 0.5  # as in git
_MAX_HOLDERS = 20  # a line that more files have suggests none of them, and would make the search quadratic
_MAX_CANDIDATES = 5
_MAX_BYTES = 32_000_000  # of each side; the files past it are paired only if they are equal


def find(store: Store, differences: Differences) -> dict[str, str]:
    """The new path of each renamed file."""
    deleted = {path: old for path, (old, new) in differences.items() if old and not new and old.blob != _EMPTY}
    added = {path: new for path, (old, new) in differences.items() if new and not old}
    found = _equal(deleted, added)
    for old_path, new_path in found.items():
        del deleted[old_path], added[new_path]
    return found | _similar(_lines(store, deleted), _lines(store, added)) if deleted and added else found


def _equal(deleted: dict[str, Entry], added: dict[str, Entry]) -> dict[str, str]:
    found: dict[str, str] = {}
    for by_name in (True, False):  # of equal files, those that kept their name are paired first
        taken = set(found.values())
        waiting = defaultdict(list)
        for path, entry in reversed(added.items()):
            if path not in taken:
                waiting[entry.blob, entry.mode == LINK, _name(path) if by_name else ""].append(path)
        for path, entry in deleted.items():
            if path not in found and (paths := waiting[entry.blob, entry.mode == LINK, _name(path) if by_name else ""]):
                found[path] = paths.pop()
    return found


def _lines(store: Store, files: dict[str, Entry]) -> dict[str, Counter[bytes]]:
    """For each file, how many bytes each of its lines makes up."""
    found, budget = {}, _MAX_BYTES
    for path, entry in files.items():
        if entry.mode != LINK and budget > 0:
            data = store.read(entry.blob)
            budget -= len(data)
            if budget > 0:
                found[path] = Counter({line: (len(line) + 1) * n for line, n in Counter(data.splitlines()).items()})
    return found


def _similar(olds: dict[str, Counter[bytes]], news: dict[str, Counter[bytes]]) -> dict[str, str]:
    holders, namesakes = defaultdict(list), defaultdict(list)
    for path, lines in news.items():
        namesakes[_name(path)].append(path)
        for line in lines:
            holders[line].append(path)
    pairs = []
    for old_path, lines in olds.items():
        votes: Counter[str] = Counter()
        for line, size in lines.items():
            if len(paths := holders.get(line, ())) <= _MAX_HOLDERS:
                for path in paths:
                    votes[path] += size
        for path in {*dict(votes.most_common(_MAX_CANDIDATES)), *namesakes[_name(old_path)][:_MAX_CANDIDATES]}:
            similarity = (lines & news[path]).total() / max(lines.total(), news[path].total(), 1)
            if similarity >= _MIN_SIMILARITY:
                pairs.append((-similarity, _name(old_path) != _name(path), old_path, path))
    found: dict[str, str] = {}
    taken = set()
    for *_, old_path, path in sorted(pairs):
        if old_path not in found and path not in taken:
            found[old_path] = path
            taken.add(path)
    return found


def _name(path: str) -> str:
    return path.rpartition("/")[2]
