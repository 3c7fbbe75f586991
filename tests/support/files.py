"""Calls to the file tools, and folders to make them in."""

import subprocess

from remit.runtime.tools import files

NAMES = [tool.name for tool in files.TOOLS]


def read(path, **more):
    return "read_file", {"path": path, **more}


def write(path, content="new"):
    return "write_file", {"path": path, "content": content}


def edit(path, old, new, **more):
    return "edit_file", {"path": path, "old": old, "new": new, **more}


def move(path, to):
    return "move_file", {"path": path, "to": to}


def delete(path):
    return "delete_file", {"path": path}


def listing(**arguments):
    return "list_files", arguments


def search(query, **more):
    return "search_files", {"query": query, **more}


def make(folder, contents):
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def git(folder, *words):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "init.defaultBranch=main"]
    subprocess.run(["git", *identity, *words], cwd=folder, check=True, capture_output=True)


def commit(folder, contents):
    make(folder, contents)
    for words in (["init"], ["add", "-A"], ["commit", "-m", "Start"]):
        git(folder, *words)


def contents_of(folder):
    """Every file and link below it, .git included."""
    paths = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return {path: path.readlink() if path.is_symlink() else path.read_bytes() for path in paths}
