"""The manual's examples work: programs run, files load, queries execute, commands parse and links lead somewhere."""

import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import sqlalchemy as sa
import yaml

from remit.domain.specs import GoalSpec
from remit.settings import Settings
from tests.docs import reference
from tests.support.provider import Reply, call, say
from tests.support.waiting import PATIENCE

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/README.md")])
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def blocks(language, keep=bool):
    return [
        pytest.param(found[2], id=f"{page.relative_to(ROOT)}:{len(found.string[: found.end(1)].splitlines())}")
        for page in PAGES
        for found in FENCE.finditer(page.read_text())
        if found[1] == language and keep(found[2])
    ]


def obliging(seen):
    """A model that plans one task, and calls the examples' own tools once."""
    known = {"lookup": {"key": "k1"}, "pay": {"account": "1138", "dollars": 40}}
    known["final_output"] = {"subject": "Fire", "urgent": True}
    if seen.turn:
        return say("Done.")
    if "propose_plan" in seen.tools:
        return call("propose_plan", tasks=[{"key": "work", "title": "Do it", "agent": "clerk"}])
    calls = [(name, known[name]) for name in seen.tools if name in known]
    return Reply(calls=calls) if calls else say("Done.")


@pytest.mark.parametrize("program", blocks("python"))
def test_programs_run(program, provider, folder, cli):
    provider.script = obliging
    (folder / "example.py").write_text(program)

    done = subprocess.run([sys.executable, "example.py"], input="y\n", capture_output=True, text=True, timeout=PATIENCE)

    assert (done.returncode, done.stderr) == (0, "")
    stored = set() if "temporary_remit" in program else {"succeeded"}
    assert {run["status"] for run in cli.json("runs", "list")["items"]} == stored


@pytest.mark.parametrize("text", blocks("yaml", lambda text: re.search(r"^title:", text, re.MULTILINE)))
def test_goal_files_load(text):
    assert GoalSpec.model_validate(yaml.safe_load(text)).title


@pytest.mark.parametrize("text", blocks("toml"))
def test_config_files_load(text, home):
    (home / "config.toml").write_text(text)

    assert Settings.load().model_fields_set >= tomllib.loads(text).keys()


@pytest.mark.parametrize("query", blocks("sql"))
@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_queries_run(query, db):
    assert db.read(lambda tx: tx.execute(sa.text(query)).returns_rows)


@pytest.mark.parametrize("script", blocks("sh", lambda text: "remit " in text))
def test_commands_and_their_options_exist(script):
    commands = dict(reference.commands())
    for line in re.findall(r"(?:^|[|&(]|\$ |=\S+ ) *(remit [a-z].*)", script.replace("\\\n", " "), re.MULTILINE):
        words = shlex.split(line.partition(" -- ")[0].rstrip(")"), comments=True)
        command = commands.get(" ".join(words[:2])) or commands.get(" ".join(words[:3]))
        assert command, line
        known = {name for param in command.params for name in (*param.opts, *param.secondary_opts)}
        own = words[: words.index("|")] if "|" in words else words
        assert {word for word in own if re.fullmatch(r"--?[a-z-]+", word)} <= known | {"--help"}, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", FENCE.sub("", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}, anchor


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()

    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []
