"""A populated database in each released format, as SQL text in tests/store/formats.

`python -m tests.support.formats` writes the current format's. Once a format is released, its file never changes.
"""

import asyncio
import contextlib
import os
import sqlite3
import tempfile
from pathlib import Path

from remit import Agent, Remit
from remit.domain.specs import Budgeted
from remit.evals import trials
from remit.evals.recordings import ImportSpec
from remit.services.operations import agents, api_keys, secrets, sharing, users
from remit.settings import Settings
from remit.store import backup, schema
from remit.store import tables as t
from tests.support import teams
from tests.support.books import rows
from tests.support.provider import INPUT_RATE, KEY, MODEL, OUTPUT_RATE, Drop, Provider, call, say

FOLDER = Path(__file__).parents[1] / "store/formats"
_SECRETS_KEY = "00" * 32
SECRET = "a made-up secret, é"
_WORKDIR = "/WORKDIR"


def load(version, path):
    """Make a SQLite file whose runs work in the current folder, and put the key of its secret in the home."""
    dump = (FOLDER / f"{version}.sql").read_text(encoding="utf-8")
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript(dump.replace(_WORKDIR, str(Path.cwd())))
        if version >= "0003":  # a dump has no snapshots
            connection.executescript("UPDATE workspaces SET pruned_at = created_at WHERE manifest IS NOT NULL")
    key = Settings.load().home / "secrets.key"
    key.touch(0o600)
    key.write_text(_SECRETS_KEY)
    return path


def fill(db):
    """Give an empty database of either kind a little of everything, and return its `contents`."""
    with tempfile.TemporaryDirectory() as folder:
        backup.restore(db, load(schema.HEAD, Path(folder, "filled.db")))
    return contents(db)


def contents(db):
    return {table.name: rows(db, table) for table in t.metadata.sorted_tables}


def script(seen):
    """What the model says, while the database is filled and when its waiting work goes on."""
    if seen.prompt == "Measure the secret":
        return say(seen.results[0]) if seen.results else call("shell", command='printf %s "$TOKEN" | wc -c')
    writer = teams.agent("writer", "write_file", autonomy_tier="assisted")
    draft = teams.task("draft", "writer", budget=1, billing_code="docs", verifier={"kind": "peer", "agent": "judge"})
    plan = teams.propose(draft, teams.task("trim", "writer", after=["draft"]), agents=[writer, teams.agent("judge")])
    return teams.crew(
        coordinator=[plan, say("The notes are written.")],
        draft=[call("write_file", path="NOTES.md", content="Café ☕\n'quoted'"), say("Drafted.")],
        review=teams.verdict(True),
        add=[call("calculate", expression="6*7"), say("42", tokens=3000)],
    )(seen)


async def _use(remit, provider):
    provider.script = lambda seen: Drop() if len(provider.requests) == 1 else say("Hello.")
    await remit.run(Agent("greeter"), "Greet")
    provider.script = script
    await remit.write(agents.edit, "greeter", {}, Budgeted(budget=100))
    await remit.write(secrets.set_secret, "TOKEN", SECRET)

    done = await teams.approve_and_go_on(remit, await remit.delegate("Write the notes"))
    await remit.write(users.add, "viewer@example.com")
    await remit.write(api_keys.create, "viewer@example.com")
    await remit.write(sharing.share, done.id, "viewer@example.com", "viewer")
    recorded = {"case": "greeting", "messages": [{"role": "user", "content": "Hi"}], "passed": True}
    await remit.write(trials.import_recordings, ImportSpec(name="recorded", recordings=[recorded]))

    sums = teams.plan(teams.task("add"), agents=[teams.agent("ann", "calculate")])
    paused = await remit.delegate(sums, budget=0)
    waiting = await remit.run(Agent("runner", tools=["shell"], secrets=["TOKEN"]), "Measure the secret")
    assert (done.status, paused.status, waiting.waiting_for) == ("completed", "paused", "approval")


async def _write_current(home, workdir):
    with contextlib.closing(Provider()) as provider:
        (home / "config.toml").write_text(f'[prices."{MODEL}"]\ninput = {INPUT_RATE}\noutput = {OUTPUT_RATE}\n')
        path = os.environ["PATH"]
        os.environ.clear()
        os.environ.update(PATH=path, REMIT_HOME=str(home), REMIT_MODEL=MODEL, REMIT_SECRETS_KEY=_SECRETS_KEY)
        os.environ.update(OPENAI_BASE_URL=f"{provider.url}/v1", OPENAI_API_KEY=KEY)
        with contextlib.chdir(workdir):
            async with Remit() as remit:
                await _use(remit, provider)
    with contextlib.closing(sqlite3.connect(home / "remit.db")) as connection:
        dump = "".join(f"{statement}\n" for statement in connection.iterdump())
    (FOLDER / f"{schema.HEAD}.sql").write_text(dump.replace(str(workdir), _WORKDIR), encoding="utf-8")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as workdir:
        asyncio.run(_write_current(Path(home), Path(workdir).resolve()))
