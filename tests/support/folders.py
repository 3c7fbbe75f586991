"""Making and reading folders and trees. A file is its text or bytes, a `Link`, or a `Script`."""

import os
import subprocess
from pathlib import Path

from remit.workspaces.store import EMPTY_TREE, EXECUTABLE, FILE, LINK, Entry


class Link(str):
    mode = LINK


class Script(str):
    mode = EXECUTABLE


def git(folder, *words, **options):
    settings = [
        "user.name=Test",
        "user.email=test@example.com",
        "protocol.file.allow=always",
        "init.defaultBranch=main",
    ]
    argv = ["git", *(word for each in settings for word in ("-c", each)), *map(str, words)]
    done = subprocess.run(argv, cwd=folder, capture_output=True, **options)
    assert done.returncode == 0, done.stderr
    return os.fsdecode(done.stdout).rstrip("\n")


def commit_all(folder):
    git(folder, "init", "-q")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "Start", "--allow-empty")


def write(folder, files):
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Link):
            path.symlink_to(content)
        else:
            path.write_bytes(os.fsencode(content))
            path.chmod(0o755 if isinstance(content, Script) else 0o644)


def plain(files):
    """The form in which files are compared."""
    return {name: (getattr(content, "mode", FILE), os.fsencode(content)) for name, content in files.items()}


def on_disk(folder):
    found = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (Path(parent, name) for name in (*folders, *names)):
            name = str(path.relative_to(folder))
            if path.is_symlink():
                found[name] = LINK, os.fsencode(os.readlink(path))  # noqa: PTH115
            elif path.is_file():
                found[name] = EXECUTABLE if path.stat().st_mode & 0o100 else FILE, path.read_bytes()
    return found


def in_tree(store, tree):
    return {path: (entry.mode, store.read(entry.blob)) for path, entry in store.entries(tree)}


def tree_of(store, files):
    with store.batch() as batch:
        entries = {name: Entry(mode, batch.add(data)) for name, (mode, data) in plain(files).items()}
        return batch.edited(EMPTY_TREE, entries)


NAMES = ["a", "b.txt", "a b", "é", os.fsdecode(b"caf\xe9"), 'q"\\', "tab\there", "new\nline", "a.b", "end ", "-"]


def random_files(rng, files=()):
    """Some random edits to these files, with awkward names and contents, and swaps of files for folders."""
    files = dict(files)
    for _ in range(rng.randint(1, 6)):
        name = "/".join(rng.choices(NAMES[: rng.choice([3, len(NAMES)])], k=rng.randint(1, 3)))
        lines = "".join(f"line {rng.randrange(10**6)}\n" for _ in range(rng.randint(1, 20)))
        content = rng.choice(
            [lines, lines[:-1], lines.replace("\n", "\r\n"), "", Script(lines), Link("a"), b"\0" + rng.randbytes(90)]
        )
        if files and rng.random() < 0.6:
            old = rng.choice(sorted(files))
            action, before = rng.choice(["delete", "rename", "replace", "edit", "mode"]), files.pop(old)
            if action == "delete":
                continue
            is_text = type(before) is str
            name = name if action == "rename" else old
            if action in ("rename", "edit"):
                content = os.fsencode(before) + b"caf\xe9\n" if is_text and rng.random() < 0.7 else before
            elif action == "mode" and is_text:
                content = Script(before)
        files = {each: it for each, it in files.items() if not f"{each}/".startswith(f"{name}/")}
        files = {each: it for each, it in files.items() if not name.startswith(f"{each}/")} | {name: content}
    return files
