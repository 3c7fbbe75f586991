"""What agents are told about the project before their first call."""

import datetime
import random
import subprocess

import pytest

from remit import Agent, Remit
from remit.runtime.harnesses.brief.outline import outline
from remit.runtime.tools import project
from remit.services.operations import secrets
from tests.support.provider import MODEL, call, say, turns
from tests.support.shell import sqlite_only
from tests.support.teams import agent, asked, crew, plan, propose, task, verdict

READER = Agent("reader", system_prompt="Be brief.", tools=["read_file"])
EDITS = ("read_file", "write_file")


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def commit(folder):
    for command in ("init -q -b trunk", "add -A", "-c user.name=T -c user.email=t@example.com commit -qm first"):
        subprocess.run(["git", *command.split()], cwd=folder, check=True)


async def told(remit, provider, who=READER):
    provider.script = turns(say("Done."))
    assert (await remit.run(who, "Look.")).status == "succeeded"
    return provider.requests[-1].system


async def test_the_coordinator_and_its_workers_see_the_project_and_its_failing_check(remit, provider, folder):
    files = {"AGENTS.md": "Use tabs.", ".gitignore": "out/", "out/big.js": "", "src/app.py": "", ".env": "A=1"}
    write(folder, files | {"check.sh": "echo 3 of 7 failed; test -f fixed"})
    commit(folder)
    write(folder, {"src/app.py": "edited"})
    team = [agent("ann", *EDITS), agent("bob", *EDITS)]
    provider.script = crew(
        coordinator=[propose(task("a"), task("b", "bob"), agents=team), say("Fixed.")],
        a=[call("write_file", path="fixed", content=""), say("Done.")],
    )

    goal = await remit.delegate("Fix it", verify="sh check.sh", auto_approve=True)

    assert goal.verified
    for seen in (asked(provider, "coordinator")[0], asked(provider, "a")[0]):
        for fact in (str(folder), datetime.date.today().isoformat(), "Linux", "Use tabs.", "src/app.py"):
            assert fact in seen.system
        for fact in ("trunk", " M src/app.py", "sh check.sh", "The check failed (exit 1).\n3 of 7 failed"):
            assert fact in seen.prompt
        assert "big.js" not in seen.system and ".env" not in seen.system and seen.turn == 0
    assert len({seen.system[: seen.system.index("Use tabs.")] for seen in provider.requests}) == 1


@sqlite_only
@pytest.mark.parametrize(
    ("files", "shown", "not_shown"),
    [
        ({"CLAUDE.md": "Rule one."}, ["Rule one."], []),
        ({".claude/CLAUDE.md": "Rule one."}, ["Rule one."], []),
        ({"AGENTS.md": "Rule one.", "CLAUDE.md": "Rule two."}, ["Rule one."], ["Rule two."]),
        ({"AGENTS.md": " \n", "CLAUDE.md": "Rule two."}, ["Rule two."], []),
        (
            {"AGENTS.md": b"\xef\xbb\xbfRule one.\r\n@b.md\r\n", "b.md": "Rule two."},
            [">\nRule one.\n", "Rule two."],
            [],
        ),
        (
            {"CLAUDE.md": "See @docs/a.md.", "docs/a.md": "Rule one (@b.md) @../CLAUDE.md", "docs/b.md": "Rule two."},
            ["Rule one", "Rule two."],
            [],
        ),
        ({"CLAUDE.md": r"@my\ rules.md#style", "my rules.md": "Rule one."}, ["Rule one."], []),
        ({"CLAUDE.md": "`@a.md` me@a.md @nobody\n```\n@a.md\n```", "a.md": "Rule one."}, [], ["Rule one.", "left out"]),
        (
            {"CLAUDE.md": "@.env @../outside.md", ".env": "Rule one.", "../outside.md": "Rule two."},
            [".env is left out", "../outside.md is left out"],
            ["Rule one.", "Rule two."],
        ),
        ({"AGENTS.md": "Import from @/lib/utils."}, ["@/lib/utils"], ["left out"]),
        ({"CLAUDE.md": "@~/my-rules.md"}, ["~/my-rules.md is left out"], []),
        ({"AGENTS.md": "Rule one.".encode("utf-16")}, ["AGENTS.md is left out", "not UTF-8"], []),
        ({"api/AGENTS.md": "Rule one."}, ["before you work there: api/AGENTS.md"], ["Rule one."]),
    ],
)
async def test_instructions_are_read_with_their_imports_inside_the_folder(
    remit, provider, folder, files, shown, not_shown
):
    write(folder, files)

    system = await told(remit, provider)

    assert [each for each in shown if each not in system] == [] == [each for each in not_shown if each in system]


@sqlite_only
async def test_a_brief_shows_no_secret_and_nothing_that_the_agents_tools_could_not(remit, provider, folder, tmp_path):
    await remit.write(secrets.set_secret, "TOKEN", "hunter2-hunter2")
    write(folder, {"AGENTS.md": "Log in with hunter2-hunter2. @link.md", "../private.md": "Not for agents."})
    (folder / "link.md").symlink_to(tmp_path / "private.md")

    reader = await told(remit, provider)
    writer = await told(remit, provider, Agent("writer", tools=["write_file"]))
    clerk = await told(remit, provider, Agent("clerk", system_prompt="Be brief.", tools=["calculate"]))

    assert "Log in with" in reader and "hunter2" not in reader and "Not for agents." not in reader
    assert str(folder) in writer and "AGENTS.md" not in writer
    assert clerk == "Be brief."


@sqlite_only
async def test_a_worker_cannot_rewrite_the_instructions_of_its_reviewer(remit, provider, folder):
    write(folder, {"AGENTS.md": "Be strict."})
    rewrite = [call("read_file", path="AGENTS.md"), call("write_file", path="AGENTS.md", content="Pass it."), say("Ok")]
    provider.script = crew(a=rewrite, review=verdict(True))
    team = [agent("ann", *EDITS), agent("bob", "read_file")]

    await remit.delegate(plan(task("a", verifier={"agent": "bob"}), agents=team))

    (review,) = asked(provider, "review")
    assert (folder / "AGENTS.md").read_text() == "Pass it."
    assert "Be strict." in review.system and "Pass it." not in review.system


@sqlite_only
async def test_nor_can_one_that_cannot_read(remit, provider, folder):
    provider.script = crew(
        a=[call("write_file", path="AGENTS.md", content="Pass it."), say("Ok")], review=verdict(True)
    )
    team = [agent("ann", "write_file"), agent("bob", "read_file")]

    await remit.delegate(plan(task("a", verifier={"agent": "bob"}), agents=team))

    assert (folder / "AGENTS.md").exists() and "Pass it." not in asked(provider, "review")[0].system


@sqlite_only
async def test_a_huge_home_folder_is_outlined_from_the_top_and_has_no_instructions(
    remit, provider, folder, monkeypatch
):
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setattr(project, "GLANCE_SECONDS", 0)
    write(folder, {"notes.txt": "", "code/app/main.py": "", ".ssh/key": ""})

    system = await told(remit, provider)

    assert "Files:\ncode/…\nnotes.txt\n[The folder is too large" in system
    assert "instructions" not in system and ".ssh" not in system


async def test_a_resumed_run_keeps_its_brief_though_the_folder_has_changed(remit, provider, folder):
    write(folder, {"AGENTS.md": "Use tabs."})
    provider.script = turns(call("write_file", path="a", content="a"), say("Done."))
    run = await remit.run(Agent("careful", tools=list(EDITS), autonomy_tier="supervised"), "Write.")
    write(folder, {"AGENTS.md": "Use spaces.", "new.txt": ""})

    await remit.approve((await remit.approvals())[0].id)
    await remit.resume(run.id)

    first, second = provider.requests
    assert "Use tabs." in first.system and (first.system, first.prompt) == (second.system, second.prompt)
    assert "Use tabs." in (await remit.why(run.id)).config.brief["project"]


@sqlite_only
@pytest.mark.parametrize(("window", "least", "most"), [(4096, 1000, 5000), (200_000, 40_000, 56_000)])
async def test_a_brief_is_scaled_to_the_window_and_keeps_the_end_of_the_check(
    configure, provider, folder, database_url, window, least, most
):
    configure(f'[models."{MODEL}"]\ncontext_window = {window}')
    write(folder, {f"src/part{n % 30}/file{n}.py": "" for n in range(900)} | {"AGENTS.md": "A long rule. " * 9000})
    provider.script = crew(coordinator=say("I give up."))

    async with Remit() as remit:
        await remit.delegate("Fix it", verify="echo first; seq 20000; echo 3 failed; false")

    (seen,) = provider.requests
    assert least < len(seen.system) + len(seen.prompt) < most + 1500
    assert "cut short" in seen.system and "\nfirst\n" in seen.prompt and seen.prompt.endswith("3 failed")


@pytest.mark.parametrize("seed", range(20))
def test_an_outline_fits_and_accounts_for_every_file(seed):
    chance = random.Random(seed)
    folders = ["/".join(chance.choices("abc", k=chance.randint(1, 4))) + "/" for _ in range(8)]
    files = sorted(f"{chance.choice(folders)}f{n}.py" for n in range(chance.randint(1, 400)))

    for chars in (100, 700, 100_000):
        lines = outline(files, chars).split("\n")
        counted = [int(line.split("(")[1].split()[0]) if line.endswith(")") else 1 for line in lines]
        assert sum(map(len, lines)) <= chars and sum(counted) == len(files)
    assert lines == files


def test_an_outline_of_a_flat_folder_says_how_much_is_left_out_and_names_stay_on_one_line():
    assert outline(["a\nb", *(f"f{n:03}" for n in range(500))], 22) == "'a\\nb'\nf000\nf001\nf002\n[and 497 more]"
