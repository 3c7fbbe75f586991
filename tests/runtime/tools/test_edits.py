import os
import random

import pytest

from remit import Agent
from remit.runtime.tools import lines
from tests.support.files import NAMES, delete, edit, make, move, read, write
from tests.support.provider import KEY, MODEL, call, say, turns
from tests.support.provider.script import Reply

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
LONG = "".join(f"line {n}\n" for n in range(1, 2001))


async def test_a_file_is_replaced_only_once_every_page_was_read(do, folder):
    make(folder, {"a.txt": LONG})

    _, early, _, gap, _, done = await do(
        read("a.txt", limit=700),
        write("a.txt"),
        read("a.txt", line=1401),
        write("a.txt", "newer"),
        read("a.txt", line=701, limit=700),
        write("a.txt", "new\n"),
    )

    assert early.startswith("!") and "from line 701" in early and "from line 701" in gap
    assert done.startswith("Wrote") and (folder / "a.txt").read_text() == "new\n"


async def test_an_edit_does_not_make_a_file_seen_but_keeps_it_seen(do, folder):
    make(folder, {"a.txt": "a\nb\n", "b.txt": "a\nb\n\n"})

    results = await do(edit("a.txt", "a", "c"), write("a.txt"), read("b.txt"), edit("b.txt", "a", "c"), write("b.txt"))

    assert [result.startswith("!") for result in results] == [False, True, False, False, False]


async def test_a_line_longer_than_a_page_is_seen_once_its_middle_was_read(do, folder):
    make(folder, {"a.js": "x" * 20_000})

    _, early, _, done = await do(
        read("a.js"), write("a.js"), ("read_output", {"step": 1, "offset": 8000}), write("a.js")
    )

    assert early.startswith("!") and done.startswith("Wrote")


async def test_a_read_in_the_same_reply_was_not_seen(remit, provider, folder):
    make(folder, {"a.txt": "theirs"})
    provider.script = turns(Reply(calls=[read("a.txt"), write("a.txt")]), say("Done."))

    await remit.run(Agent("user", tools=NAMES, autonomy_tier="autonomous"), "Go.")

    assert (folder / "a.txt").read_text() == "theirs"


@pytest.fixture
def small_window(configure):
    configure(f'[models."{MODEL}"]\ncontext_window = 8000')


async def test_pages_that_were_cut_to_fit_the_window_were_not_seen(small_window, remit, provider, folder):
    make(folder, {f"{n}.txt": f"{n} words and more\n" * 170 for n in range(12)})
    provider.script = turns(Reply(calls=[read(f"{n}.txt") for n in range(12)]), Reply(calls=[write("0.txt")]), say("."))

    run = await remit.run(Agent("user", tools=NAMES, autonomy_tier="autonomous"), "Go.")

    assert "more characters" in provider.requests[1].results[0] and "more characters" not in run.steps[12].tool_output
    assert (folder / "0.txt").read_text() == "0 words and more\n" * 170


async def test_an_edit_is_made_after_someone_else_changed_another_part(do, folder):
    make(folder, {"a.py": LONG})

    def after_another_edit():
        make(folder, {"a.py": f"theirs\n{LONG}"})
        return edit("a.py", "line 50\n", "fifty\n")

    _, edited = await do(read("a.py"), after_another_edit)

    assert edited == "Edited a.py.\n49|line 48\n50|line 49\n51|fifty\n52|line 51\n53|line 52"
    assert (folder / "a.py").read_text() == "theirs\n" + LONG.replace("line 50\n", "fifty\n")


async def test_a_failed_edit_says_where_to_look(do, folder):
    make(folder, {"a.py": "def f(x):\n\treturn x + 1\n\ndef g(x):\n\treturn x + 2\naaa\n"})

    near, twice, overlapping, every = await do(
        edit("a.py", "def g(x):\n    return x+2", ""),
        edit("a.py", "return", "yield"),
        edit("a.py", "aa", "b"),
        edit("a.py", "return", "yield", all=True),
    )

    assert near.endswith("nearest match is:\n4|def g(x):\n5|\treturn x + 2")
    assert "2 times in a.py, at lines 2, 5" in twice and "2 times" in overlapping
    assert "in 2 places" in every and (folder / "a.py").read_text().count("yield") == 2


@pytest.mark.parametrize(
    ("before", "change", "after"),
    [
        (b"a\nb\nc\r\nd\n", edit("f", "a\nb", "A\nb"), b"A\nb\nc\r\nd\n"),
        (b"a\nb\r\nc\nd\n", edit("f", "a\nb\nc", "A\nb\nC"), b"A\nb\r\nC\nd\n"),
        (b"a\nb\r\nc\n", edit("f", "b", "b\nx"), b"a\nb\r\nx\nc\n"),
        (b"a\nb\r\nc\n", edit("f", "b\r\n", "b\n"), b"a\nb\nc\n"),
        (b"a\nb\r\nc\n", write("f", "x\na\nb\nc\n"), b"x\na\nb\r\nc\n"),
        (b"\xef\xbb\xbfa\r\nb\r\n", write("f", "a\nc"), b"\xef\xbb\xbfa\r\nc\r\n"),
        (b"a\nb", write("f", "A\nb\n"), b"A\nb"),
        (b"a\nb", write("f", "a\nb\n"), b"a\nb\n"),
        (b"a\n\n b\n", write("f", "1|a\n2|\n3| c"), b"a\n\n c\n"),
        (b"a\nb\n", write("f", "1|a\nx\n2|b\n"), b"a\nb\n"),
        (b"a\nb\n", edit("f", "2|b", "2|c\nd"), b"a\nc\nd\n"),
        (b"a\nb\n", edit("f", "b", "2|c"), b"a\nc\n"),
        (b"a\nx = 4&y\n", edit("f", "4&y", "4|y"), b"a\nx = 4|y\n"),
        (b"id|name\nnone\n", edit("f", "none", "1|ann\n2|bo"), b"id|name\n1|ann\n2|bo\n"),
        (b"1|ann\n2|bo\n", write("f", "1|ann\n2|cy\n"), b"1|ann\n2|cy\n"),
        (b"1|ann\n2|bo\n", write("f", "1|1|ann\n2|2|cy\n"), b"1|ann\n2|cy\n"),
        (b"1|ann\n2|bo\n", edit("f", "2|bo", "2|cy"), b"1|ann\n2|cy\n"),
    ],
)
async def test_what_the_model_did_not_mean_to_change_stays(do, folder, before, change, after):
    make(folder, {"f": before})

    await do(read("f"), change)

    assert (folder / "f").read_bytes() == after


def test_untouched_lines_keep_their_endings(database_url):
    chance = random.Random(1)
    for _ in range(200):
        before = [f"line {n}" + chance.choice(["\n", "\r\n"]) for n in range(12)]
        kept = [line for line in before if chance.random() < 0.8]
        after = [piece for line in kept for piece in [lines.plain(line), *["new\n"] * chance.randrange(2)]]

        written = lines.with_endings_of("".join(before), "".join(after))

        assert [line for line in written.splitlines(keepends=True) if "new" not in line] == kept


async def test_an_edit_cannot_reach_into_a_secret(do, folder):
    make(folder, {"a.cfg": f"key={KEY}\nnote={KEY[2:7]}\n"})

    right, wrong, beside, deleted = await do(
        edit("a.cfg", KEY[:9], "x"), edit("a.cfg", KEY[:8] + "~", "x"), edit("a.cfg", KEY[2:7], "x"), delete("a.cfg")
    )

    assert right == wrong and "0 times" in right and KEY not in beside and "holds a secret" in deleted
    assert (folder / "a.cfg").read_text() == f"key={KEY}\nnote=x\n"


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
async def test_a_files_owner_and_attributes_stay(do, folder):
    (path := folder / "a").write_text("old")
    os.chown(path, 1234, 4321)
    path.chmod(0o4750)
    os.setxattr(path, "user.note", b"kept")

    await do(edit("a", "old", "new"))

    now = path.stat()
    assert (path.read_text(), now.st_uid, now.st_gid, now.st_mode & 0o7777) == ("new", 1234, 4321, 0o4750)
    assert os.getxattr(path, "user.note") == b"kept"


async def test_links_stay_links_but_carry_no_write_out_of_the_folder(do, folder, tmp_path):
    make(folder, {"a": "old", "b": "old", "../store": "old"})
    (folder / "twin").hardlink_to(folder / "a")
    (folder / "soft").symlink_to("b")
    (folder / "shared").hardlink_to(tmp_path / "store")

    *_, split = await do(edit("a", "old", "longer"), edit("soft", "old", "new"), edit("shared", "old", "new"))

    assert (folder / "twin").read_text() == "longer" and (folder / "twin").samefile(folder / "a")
    assert (folder / "soft").is_symlink() and (folder / "b").read_text() == "new"
    assert "hard link" in split and (tmp_path / "store").read_text() == "old"


async def test_a_name_is_found_however_its_accent_was_saved(do, folder):
    make(folder, {"cafe\u0301/re\u0301sume\u0301.txt": "old"})

    shown, _, near = await do(read("café/résumé.txt"), write("café/résumé.txt"), read("cafe"))

    assert shown == "1|old" and "Did you mean cafe\u0301?" in near
    assert [path.read_text() for path in folder.rglob("*.txt")] == ["new"]


async def test_files_folders_and_links_are_moved_and_deleted(do, folder):
    make(folder, {"a": "1", "b": "2", "dir/c": "3"})
    (folder / "link").symlink_to("b")

    results = await do(read("a"), move("a", "x/y"), write("x/y"), move("dir", "lib"), delete("link"), delete("lib/c"))

    assert not any(result.startswith("!") for result in results)
    assert sorted(str(path.relative_to(folder)) for path in folder.rglob("*")) == ["b", "lib", "x", "x/y"]


async def test_a_move_or_a_deletion_loses_nothing_unasked(do, folder):
    make(folder, {"a": "1", "b": "2", "app/.env": "3", "fixed": "4"})
    (folder / "fixed").chmod(0o444)
    (folder / "link").symlink_to("b")
    before = sorted(folder.rglob("*"))

    def after_a_change():
        make(folder, {"a": "theirs"})
        return delete("a")

    _, *results = await do(
        read("a"),
        after_a_change,
        *(move("a", to) for to in ("b", "link", "app", ".env", ".git/hooks/pre-commit", "../out")),
        move("app", "other"),
        move("link", "deep/link"),
        move(".", "all"),
        *map(delete, ("app", "app/.env", "fixed", ".", "..", "none")),
    )

    assert all(result.startswith("!") for result in results)
    assert sorted(folder.rglob("*")) == before and (folder / "b").read_text() == "2"


async def test_protected_files_are_not_moved_deleted_or_added(remit, provider, folder):
    make(folder, {"pkg/tests/t.py": "1", "a.py": "2"})
    (folder / "twin").hardlink_to(folder / "pkg/tests/t.py")
    tries = [delete("pkg/tests/t.py"), move("pkg/tests/t.py", "b"), move("pkg", "c"), move("a.py", "pkg/tests/a.py")]
    provider.script = turns(Reply(calls=tries), call("edit_file", path="twin", old="1", new="3"), say("Done."))
    task = {"key": "a", "title": "Do", "verifier": {"kind": "command", "cmd": "true", "protect": ["pkg/tests"]}}

    await remit.delegate({"title": "T", "agents": [{"name": "w", "tools": NAMES}], "tasks": [task]})

    assert ["protected" in result for result in provider.requests[-1].results[:4]] == [True] * 4
    assert [path.read_text() for path in (folder / "pkg/tests").iterdir()] == ["1"]
