import pytest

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
