"""Whole goals on small projects of the usual kinds, whose checks pass only if they run on the copy's files."""

import asyncio
import json
import os
import shutil
import subprocess
import venv

import pytest

from remit import Remit
from tests.support.files import commit, contents_of, git, make
from tests.support.provider import call, say
from tests.support.shell import sqlite_only
from tests.support.teams import agent, asked, crew, only_approval, plan, task
from tests.support.waiting import until

pytestmark = sqlite_only
TEAM = [agent("ann", "shell", "edit_file", autonomy_tier="autonomous")]


def checked(cmd, **more):
    return plan(task("a", verifier={"kind": "command", "cmd": cmd}, max_attempts=1), agents=TEAM, **more)


def python(folder):
    commit(folder, {"src/shop.py": "answer = 'old'\n"})
    venv.create(folder / ".venv", symlinks=True)
    next(folder.glob(".venv/lib/*/site-packages")).joinpath("shop.pth").write_text(f"{folder}/src")
    return folder, "src/shop.py", "python -c 'import shop; print(shop.answer)' | grep -q new"


def npm_workspace(folder):
    build = "#!/bin/sh\nrm -r dist && mkdir dist && node -p 'require(\"lib\")' > dist/out"
    commit(folder, {"packages/lib/index.js": "module.exports = 'old'\n", ".gitignore": "node_modules\ndist\n"})
    make(folder, {"node_modules/.bin/build": build, "dist/out": "old"})
    (folder / "node_modules/.bin/build").chmod(0o755)
    (folder / "node_modules/lib").symlink_to("../packages/lib")
    return folder, "packages/lib/index.js", "build && grep -q new dist/out"


def crate(folder):
    manifest = '[package]\nname = "shop"\nversion = "0.1.0"\nedition = "2021"\n'
    commit(folder, {"Cargo.toml": manifest, "src/main.rs": 'fn main() { println!("old") }\n', ".gitignore": "/target"})
    subprocess.run(["cargo", "build", "--offline"], cwd=folder, check=True, capture_output=True)
    return folder, "src/main.rs", "cargo run -q --offline | grep -q new"


def submodule(folder):
    commit(folder.parent / "lib", {"lib.c": "old\n"})
    commit(folder, {"main.c": ""})
    git(folder, "-c", "protocol.file.allow=always", "submodule", "add", "../lib", "vendor/café lib")
    return folder, "vendor/café lib/lib.c", "git -C vendor/caf* diff | grep -q +new"


def subfolder(folder):
    commit(folder, {"my app/a.txt": "old\r\n", "other/b.txt": ""})
    return folder / "my app", "a.txt", "git diff | grep -q +new && ! test -e ../other"


def no_repository(folder):
    make(folder, {"notes é.txt": "old\n"})
    return folder, "notes é.txt", "grep -q new notes*"


def needing(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed.")


KINDS = [python, submodule, subfolder, no_repository]
KINDS += [
    pytest.param(npm_workspace, marks=needing("node")),
    pytest.param(crate, marks=[needing("cargo"), pytest.mark.real]),
]


@pytest.mark.parametrize("kind", KINDS)
async def test_a_fix_is_checked_in_its_copy_and_is_all_that_lands(remit, provider, folder, kind):
    top, path, cmd = kind(folder)
    before, fix = contents_of(folder), call("edit_file", path=path, old="old", new="new")
    provider.script = crew(a=[call("run_check"), fix, call("run_check"), say("Done.")])

    goal = await remit.delegate(checked(cmd), workdir=top)

    assert (goal.status, goal.workspace, goal.verified) == ("completed", "copy", True), goal.tasks
    failed, _, passed = asked(provider, "a")[-1].results
    assert (failed[:16], passed) == ("The check failed", "The check passed.")
    assert contents_of(folder) == before | {top / path: before[top / path].replace(b"old", b"new")}


async def test_odd_files_that_a_command_makes_land_as_they_are(remit, provider, folder):
    commit(folder, {"old name.txt": "kept\n", "run.sh": "", "dos.txt": "a\r\nb\r\n", "prod.env": "KEY=private"})
    script = (
        r"mv old*.txt 'né w.txt'; chmod +x run.sh; ln -s run.sh link; printf '\0\377' > a.bin; sed -i s/a/c/ dos.txt"
    )
    provider.script = crew(a=[call("shell", command=script), say("Done.")])

    goal = await remit.delegate(checked("test -x link && ! git status -s | grep env"))

    assert goal.verified, goal.tasks
    names = ("né w.txt", "a.bin", "dos.txt", "prod.env")
    assert [(folder / name).read_bytes() for name in names] == [b"kept\n", b"\0\xff", b"c\r\nb\r\n", b"KEY=private"]
    assert (folder / "link").is_symlink() and os.access(folder / "link", os.X_OK)
    assert not (folder / "old name.txt").exists()


async def test_a_pipeline_is_rejected_for_its_first_stage(remit, provider):
    provider.script = crew()

    goal = await remit.delegate(checked("(echo 1 failed; exit 1) | tail -5"))

    assert (goal.verified, goal.tasks[0].status) == (False, "failed")


@pytest.mark.parametrize(("cmd", "said"), [("kill -9 $$", "was killed"), ("cat ../data", "sandbox_paths")])
async def test_a_check_that_says_nothing_of_the_work_goes_to_a_person(remit, provider, tmp_path, cmd, said):
    make(tmp_path, {"data": ""})
    provider.script = crew()

    goal = await remit.delegate(checked(cmd), auto_approve=True)

    waiting = await only_approval(remit)
    assert (goal.verified, waiting.needs_person, len(asked(provider, "a"))) == (False, True, 1)
    assert said in json.dumps(waiting.payload)


@pytest.mark.parametrize("tool", ["shell", "write_file"])
async def test_a_worker_with_no_sandbox_runs_no_command_on_the_folder(remit, provider, folder, monkeypatch, tool):
    arguments = {"command": "touch made"} if tool == "shell" else {"path": "made", "content": ""}
    provider.script = crew(a=[call(tool, **arguments), say("Done.")])
    goal = await remit.delegate(plan(task("a"), agents=[agent("ann", tool)]), detach=True, auto_approve=True)

    with monkeypatch.context() as patch:
        patch.setenv("REMIT_SANDBOX", "false")
        async with Remit() as bare:
            goal = await bare.resume(goal)

    assert (goal.workspace, (folder / "made").exists()) == ("copy", tool == "write_file")
    if tool == "shell":
        assert provider.requests == [] and "need the sandbox" in goal.model_dump_json()
        assert ((await remit.resume(goal)).status, (folder / "made").exists()) == ("completed", True)


async def test_a_check_that_passes_on_a_build_that_the_user_made_meanwhile_runs_again(remit, provider, folder):
    commit(folder, {"a.txt": "bad", "Makefile": "build/out: a.txt\n\tcp a.txt build/out\n", ".gitignore": "build"})
    make(folder, {"build/.env": ""})  # so that a check gets no copy of the folder
    waits = "touch begun; until ls build | grep -q out; do sleep 0.02; done"
    cmd = f"test -e edited && {{ {waits}; }} && make && grep -q good build/out"
    provider.script = crew(a=[call("shell", command="touch edited"), say("Done.")])

    async def build():
        await until(lambda: any("begun" in names for _, _, names in os.walk(remit.settings.workspaces_dir)))
        make(folder, {"a.txt": "good", "build/out": "good"})

    goal, _ = await asyncio.gather(remit.delegate(checked(cmd)), build())

    assert (goal.verified, goal.tasks[0].status) == (False, "failed")
