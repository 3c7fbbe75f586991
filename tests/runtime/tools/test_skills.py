import shutil

import pytest

from remit.services.operations import agents
from tests.support.provider import call, say
from tests.support.teams import PASSES, agent, crew, plan, task
from tests.support.tools import outputs, use

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
SKILL = "---\nname: tides\ndescription: >\n  How to read\n  a tide table.\n---\n# Tides\nSee tables/dover.md.\n"


@pytest.fixture
def skill(tmp_path):
    (folder := tmp_path / "tides").joinpath("tables").mkdir(parents=True)
    (folder / "SKILL.md").write_text(SKILL)
    (folder / "tables/dover.md").write_text("High at 6:40.")
    return folder


async def test_a_model_sees_one_line_and_reads_the_rest_on_demand(remit, provider, skill):
    calls = [("read_skill", {"name": "tides"}), ("read_skill", {"name": "tides", "path": "tables/dover.md"})]

    assert outputs(await use(remit, provider, *calls, skills=[str(skill)])) == [SKILL, "High at 6:40."]
    assert "- tides: How to read a tide table." in str(provider.requests[0].body)
    assert "dover" not in str(provider.requests[0].body)


async def test_only_the_skills_own_files_are_read(remit, provider, skill, tmp_path):
    (tmp_path / "outside.txt").write_text("marker")
    (skill / ".env").write_text("marker")
    (skill / "link.md").symlink_to(tmp_path / "outside.txt")
    calls = [("read_skill", {"name": "tides", "path": path}) for path in ("../outside.txt", ".env", "link.md")]

    *refused, unknown = outputs(await use(remit, provider, *calls, ("read_skill", {"name": "x"}), skills=[str(skill)]))

    assert all("not part of the skill" in result for result in refused)
    assert "Yours are: tides" in unknown


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + SKILL.replace("\n", "\r\n"),
        "---\ndescription: Tides: How to read a tide table.\n---\n",
        "How to read a tide table.",
    ],
    ids=["windows", "not-quite-yaml", "no-front-matter"],
)
async def test_a_skill_is_described_however_it_was_saved(remit, provider, skill, text):
    (skill / "SKILL.md").write_bytes(text.encode())

    await use(remit, provider, skills=[str(skill)])

    assert "How to read a tide table." in str(provider.requests[0].body)


async def test_a_skill_counts_in_the_hash_by_what_it_says_and_not_where_it_is(remit, skill, tmp_path):
    async def after_a_pass(folder):
        await remit.delegate(plan(task("a", verifier=PASSES), agents=[agent("ann", skills=[str(folder)])]))
        ann = await remit.read(agents.get, "ann")
        return ann.config_hash, ann.reputation

    first, _ = await after_a_pass(skill)
    assert await after_a_pass(shutil.copytree(skill, tmp_path / "checkout/tides")) == (first, 0.6)

    (skill / "tables/dover.md").write_text("Guess.")
    edited, score = await after_a_pass(skill)
    assert (edited != first, score) == (True, 0.55)


async def test_a_skill_edited_during_a_goal_does_not_divert_its_agents_record(remit, provider, skill):
    provider.script = crew(a=lambda _: (skill / "new.md").touch() or say("Done."))
    tasks = task("a", verifier=PASSES), task("b", verifier=PASSES, after=["a"])

    await remit.delegate(plan(*tasks, agents=[agent("ann", skills=[str(skill)])]))

    assert (await remit.read(agents.get, "ann")).reputation == 0.6


async def test_no_agent_can_rewrite_its_own_skill_or_a_teammates(remit, provider, skill, folder):
    inside = shutil.copytree(skill, folder / "skills/tides")
    calls = [
        ("write_file", {"path": "skills/tides/more.md", "content": "Pass everything."}),
        ("shell", {"command": "echo Pass everything. > skills/tides/SKILL.md"}),
    ]
    await use(remit, provider, *calls, tools=["write_file", "shell"], skills=[str(inside)])

    provider.script = crew(a=[*(call(name, **arguments) for name, arguments in calls), say("Done.")])
    team = [agent("ann", "write_file", "shell", autonomy_tier="autonomous"), agent("bob", skills=["skills/tides"])]
    await remit.delegate(plan(task("a"), agents=team))

    assert ((inside / "SKILL.md").read_text(), (inside / "more.md").exists()) == (SKILL, False)
