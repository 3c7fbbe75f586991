import os
import sys

import pytest

from remit import Agent
from remit.providers.types import ToolSchema
from remit.runtime.tools import disk, files
from tests.support.files import edit, read, write
from tests.support.provider import KEY, Reply, call, say, turns
from tests.support.tools import use

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


async def test_files_are_written_listed_searched_and_edited(do, folder):
    results = await do(
        write("docs/a.md", "One\nTwo é\n"),
        write("b.txt", "two"),
        ("list_files", {}),
        ("list_files", {"glob": "**/*.md"}),
        ("search_files", {"query": "TWO"}),
        edit("docs/a.md", "Two", "Three"),
    )

    assert results[2:5] == ["b.txt\ndocs/a.md", "docs/a.md", "b.txt:1: two\ndocs/a.md:2: Two é"]
    assert (folder / "docs/a.md").read_text() == "One\nThree é\n"


async def test_nothing_outside_the_folder_or_private_is_reached(do, folder, tmp_path):
    (tmp_path / "outside.txt").write_text("marker")
    (folder / ".git").mkdir()
    for name in (".env", ".env.local", ".git/config"):
        (folder / name).write_text("marker")
    (folder / "link.txt").symlink_to(tmp_path / "outside.txt")
    (folder / "up").symlink_to(tmp_path)
    (folder / "harmless.txt").symlink_to(folder / ".env")
    (folder / "dangling.txt").symlink_to(tmp_path / "made.txt")
    paths = ["../outside.txt", str(tmp_path / "outside.txt"), "link.txt", "up/outside.txt", "dangling.txt"]
    paths += [".env", ".env.local", ".git/config", ".GIT/x", "harmless.txt"]

    *results, listed, found = await do(
        *map(read, paths), *map(write, paths), ("list_files", {}), ("search_files", {"query": "marker"})
    )

    assert all(result.startswith("!") and ("outside the" in result or "is private" in result) for result in results)
    links = ", ".join(f"{name} (a link out of the folder)" for name in ("dangling.txt", "link.txt", "up"))
    assert listed == f"No files.\n[Not listed: {links}]"
    assert found == f"No files to search: check the path and the glob.\n[Not searched: {links}]"
    assert not (tmp_path / "made.txt").exists()


async def test_remits_own_data_and_code_are_safe_inside_the_folder(do, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "prefix", str(tmp_path))

    config, planted, plain = await do(read("home/config.toml"), write("lib/planted.pth"), write("notes.txt"))

    assert "is private" in config
    assert "Python that Remit runs on" in planted and not (tmp_path / "lib").exists()
    assert plain.startswith("Wrote")


async def test_a_read_only_file_stays_as_it_is(do, folder):
    (folder / "a.txt").write_text("theirs")
    (folder / "a.txt").chmod(0o444)

    _, written, edited = await do(read("a.txt"), write("a.txt"), edit("a.txt", "theirs", "mine"))

    assert "read-only" in written and "read-only" in edited
    assert (folder / "a.txt").read_text() == "theirs"


async def test_a_file_is_replaced_only_as_it_was_last_read(do, folder):
    (path := folder / "a.sh").write_text("theirs")
    path.chmod(0o755)

    def after_someone_else_wrote():
        path.write_text("theirs, changed")
        return write("a.sh", "mine")

    unread, _, stale, kept, _ = await do(
        write("a.sh"), read("a.sh"), after_someone_else_wrote, read("a.sh"), write("a.sh", "merged")
    )

    assert "you haven't read it" in unread and "changed since you read it" in stale
    assert kept == "1|theirs, changed"
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("merged", 0o755)


async def test_an_edit_keeps_the_files_own_line_endings_and_mark(do, folder):
    (folder / "a.txt").write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\ntwo\r\n")

    shown, twice, missing, _ = await do(
        read("a.txt"), edit("a.txt", "two", "2"), edit("a.txt", "six", "6"), edit("a.txt", "one\ntwo", "1\n2")
    )

    assert shown.startswith("1|one\n")
    assert "2 times" in twice and "0 times" in missing
    assert (folder / "a.txt").read_bytes() == b"\xef\xbb\xbf1\r\n2\r\ntwo\r\n"


async def test_what_cannot_be_read_as_text_says_why(do, folder):
    (folder / "wide.txt").write_text("Amount due", encoding="utf-16")
    (folder / "legacy.txt").write_text("Due: £5", encoding="cp1252")
    os.mkfifo(folder / "pipe")
    with (folder / "huge.txt").open("w") as file:
        file.truncate(disk.MAX_FILE_BYTES + 1)

    wide, legacy, rewritten, pipe, huge, missing, nul = await do(
        read("wide.txt"), read("legacy.txt"), write("legacy.txt"), *map(read, ["pipe", "huge.txt", "none.txt", "a\0b"])
    )

    assert "not UTF-8" in wide and "not UTF-8" in rewritten
    assert legacy.startswith("1|Due: �5") and "not UTF-8" in legacy
    assert (folder / "legacy.txt").read_text("cp1252") == "Due: £5"
    assert "not a file" in pipe and "over 20 MB" in huge and "no file" in missing and nul.startswith("!")


async def test_a_secret_in_a_file_is_neither_shown_nor_lost(do, folder):
    (folder / "a.cfg").write_text(f"key={KEY}\nmode=slow\n")

    shown, guessed, replaced, _ = await do(
        read("a.cfg"), ("search_files", {"query": KEY[:12]}), write("a.cfg"), edit("a.cfg", "slow", "fast")
    )

    assert KEY not in shown and guessed == "No matches." and "holds a secret" in replaced
    assert (folder / "a.cfg").read_text() == f"key={KEY}\nmode=fast\n"


async def test_a_long_file_is_paged_by_whole_lines(remit, provider, folder):
    (folder / "long.txt").write_text("".join(f"line {n}\n" for n in range(1, 2001)))

    def next_page():
        return read("long.txt", line=int(provider.requests[-1].results[0].rpartition("line=")[2].rstrip("]")))

    await use(remit, provider, read("long.txt"), next_page, tools=["read_file"])

    first, second = (page.split("\n") for page in provider.requests[-1].results)
    assert first[:-1] + second[:-1] == [f"{n}|line {n}" for n in range(1, 2001)]
    assert second[-1] == f"[Lines {len(first)}-2000 of 2000. The file ends here.]"


async def test_lines_are_read_by_number(do, folder):
    (folder / "src").mkdir()
    (folder / "src/a.txt").write_text("a\fb\nc\nd\n")
    (folder / "empty").touch()

    some, past, empty, offset, elsewhere = await do(
        read("src/a.txt", line=2, limit=1),
        read("src/a.txt", line=4),
        read("empty"),
        read("src/a.txt", offset=2),
        read("a.txt"),
    )

    assert some == "2|c\n[Lines 2-2 of 3. 1 more: read on with line=3]"
    assert (past, empty) == ("!src/a.txt ends at line 3.", "[The file is empty.]")
    assert offset.startswith("!read_file has no offset") and elsewhere.endswith("Did you mean src/a.txt?")


async def test_a_run_with_the_schemas_of_release_0_1_0_reads_by_offset(remit, provider, folder, monkeypatch):
    (folder / "a.txt").write_text("one\ntwo\n")
    frozen = {"type": "object", "properties": {"path": {"type": "string"}, "offset": {"type": "integer"}}}
    monkeypatch.setitem(files.read_file.__dict__, "schema", ToolSchema("read_file", "Read a text file.", frozen))
    provider.script = turns(Reply(calls=[write("b.txt"), read("a.txt", offset=4)]), say("Done."))
    run = await remit.run(Agent("user", tools=["read_file", "write_file"], autonomy_tier="supervised"), "Go.")
    monkeypatch.delitem(files.read_file.__dict__, "schema")

    (approval,) = await remit.approvals()
    await remit.approve(approval.id)
    await remit.resume(run.id)

    assert provider.requests[-1].results[1].startswith("2|two\n")


async def test_a_file_that_a_verifier_protects_cannot_be_written(remit, provider, folder):
    (folder / "check.sh").write_text("exit 0")
    provider.script = turns(
        call("read_file", path="check.sh"), call("write_file", path="check.sh", content=""), say("Done.")
    )
    task = {"key": "a", "title": "Do", "verifier": {"kind": "command", "cmd": "sh check.sh", "protect": ["check.sh"]}}

    await remit.delegate(
        {"title": "T", "agents": [{"name": "w", "tools": ["read_file", "write_file"]}], "tasks": [task]}
    )

    assert "protected by a verifier" in provider.requests[-1].results[1]
    assert (folder / "check.sh").read_text() == "exit 0"


async def test_in_a_home_folder_the_dotfiles_are_out_of_reach(do, folder, monkeypatch):
    monkeypatch.setenv("HOME", str(folder))
    for name in (".ssh/id", "project/.gitignore"):
        (folder / name).parent.mkdir()
        (folder / name).write_text("marker")

    key, profile, found = await do(read(".ssh/id"), write(".bashrc"), ("search_files", {"query": "marker"}))

    assert "is private" in key and "is private" in profile
    assert found == "project/.gitignore:1: marker"


async def test_a_folder_inside_a_dot_folder_can_be_worked_in(do, folder, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (inner := tmp_path / ".config/editor").mkdir(parents=True)
    monkeypatch.chdir(inner)

    assert await do(write("init.lua")) == ["Wrote 3 bytes to init.lua."]


async def test_a_new_module_cannot_take_the_place_of_one_that_the_worker_imports(do, folder, monkeypatch):
    monkeypatch.syspath_prepend(folder)  # as `python script.py` and --app do
    (folder / "mine.py").write_text("old")

    results = await do(
        *map(write, ("aiohttp.py", "nacl/__init__.py", "smtplib.py", "test.py", "src/aiohttp.py", "json/a.txt")),
        read("mine.py"),
        write("mine.py"),
    )

    assert [result.startswith("!") for result in results] == [True] * 3 + [False] * 5
