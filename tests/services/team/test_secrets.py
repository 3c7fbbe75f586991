"""Secrets: who gets them, how they are kept, and that their values get out nowhere."""

import base64
import json
import logging
import os
import stat
from urllib.parse import quote

import pytest
import sqlalchemy as sa

from remit import Agent, Remit, RemitError, tool
from remit.services.core import vault
from remit.services.operations import secrets
from remit.settings import Settings
from remit.store import tables as t
from remit.store.database import Database
from tests.support.provider import KEY, Reply, call, say, turns
from tests.support.shell import results, running, shell, sqlite_only

MARKER = "marker/Qz7+Xv9=Kw3-Jy5&0123456789-abcdefghijklmnopqrstuvwxyz-ABCDEFGHIJ"
LENGTH = "echo ${#TOKEN}"  # tells values apart without printing one


def one_task(**agent):
    runner = {"name": "runner", "tools": ["shell"], "autonomy_tier": "autonomous", **agent}
    return {"title": "Goal", "agents": [runner], "tasks": [{"key": "a", "title": "Do it", "agent": "runner"}]}


def opened(db):
    return db.read(
        lambda tx: [vault.unseal(vault.master_keys(tx), row.value_blob) for row in tx.all(t.secrets.select())]
    )


def new_key():
    return base64.b64encode(os.urandom(32)).decode()


async def test_a_marker_secret_appears_nowhere(remit, provider, db, cli, home, folder, caplog):
    caplog.set_level(logging.DEBUG)
    await remit.write(secrets.set_secret, "TOKEN", MARKER)

    @tool
    def leaky() -> str:
        raise ValueError(f"{MARKER} and {KEY}")

    prints = (
        'echo "$TOKEN"; echo "$TOKEN" >&2; env; echo "$TOKEN" > kept.txt; echo "$TOKEN" | rev',
        'printf %s "${TOKEN:0:9}"; sleep 0.05; printf %s "${TOKEN:9}"',
        'echo "$TOKEN" | base64; echo "user:$TOKEN" | base64; printf %s "$TOKEN" | basenc --base16',
        "python -c \"import os, urllib.parse as u; print(u.quote(os.environ['TOKEN']))\"",
        'yes "$TOKEN" | head -c 2000002; echo',
    )
    calls = [*(("shell", {"command": each}) for each in prints), ("read_file", {"path": "kept.txt"}), ("leaky", {})]
    provider.script = turns(Reply(calls=calls), call("send_message", text=MARKER), say(f"It is {MARKER}."))
    agent = Agent("runner", tools=["shell", "read_file", leaky], secrets=["TOKEN"], autonomy_tier="autonomous")
    task = {"key": "a", "title": "Print", "agent": "runner", "verifier": {"kind": "command", "cmd": "cat kept.txt"}}

    goal = await remit.delegate({"title": "Goal", "tasks": [task]}, agents=[agent])

    assert (goal.status, (folder / "kept.txt").read_text()) == ("completed", f"{MARKER}\n")
    assert all("[secret:TOKEN]" in result for result in provider.requests[1].results)
    run_id = db.read(lambda tx: tx.scalar(sa.select(t.runs.c.id).where(t.runs.c.role == "work")))
    exports = (("runs", "export", run_id), ("goals", "report", goal.id), ("secrets", "list", "--json"))
    places = {
        "rows": repr(
            db.read(lambda tx: [list(map(tuple, tx.all(each.select()))) for each in t.metadata.sorted_tables])
        ),
        "files": "".join(path.read_text("latin-1") for path in home.iterdir() if path.is_file()),
        "logs": caplog.text,
        "requests": json.dumps([seen.body for seen in provider.requests]),
        "exports": "".join(cli(*arguments).stdout for arguments in exports),
    }
    raw = MARKER.encode()
    forms = (MARKER, MARKER[::-1], quote(MARKER), raw.hex().upper(), base64.b64encode(raw).decode()[:-4], KEY)
    pieces = [piece for form in forms for piece in (form[20:36], form[-16:])]
    assert [(name, piece) for name, text in places.items() for piece in pieces if piece in text] == []


async def test_a_secret_reaches_only_the_agents_that_list_it(remit, provider):
    await remit.write(secrets.set_secret, "token", "12345")

    assert await shell(remit, provider, LENGTH) == ["0"]
    assert (await remit.read(secrets.page)).items[0].last_used_at is None
    assert await shell(remit, provider, LENGTH, secrets=["TOKEN"]) == ["5"]
    assert (await remit.read(secrets.page)).items[0].last_used_at is not None


@sqlite_only
async def test_no_secret_is_on_a_command_line(remit, provider):
    await remit.write(secrets.set_secret, "TOKEN", MARKER)

    (seen,) = await shell(remit, provider, "cat /proc/[0-9]*/cmdline", secrets=["TOKEN"])

    assert "bwrap" in seen
    assert "[secret:" not in seen


@pytest.mark.parametrize(("revoked", "length"), [(0, "6"), (1, "5"), (2, "4"), (3, "0")])
async def test_the_nearest_scope_wins(remit, provider, revoked, length):
    provider.script = running(LENGTH)
    goal = await remit.delegate(one_task(secrets=["TOKEN"]), detach=True)
    scopes = {f"task:{goal.tasks[0].id}": "tttttt", "agent:runner": "aaaaa", "user": "uuuu"}
    for scope, value in scopes.items():
        await remit.write(secrets.set_secret, "TOKEN", value, scope)
    for scope in list(scopes)[:revoked]:
        await remit.write(secrets.revoke, "TOKEN", scope)

    await remit.resume(goal)

    assert provider.requests[-1].results == [length]


@sqlite_only
async def test_a_replaced_or_revoked_value_stays_masked(remit, provider, folder):
    for value in ("first-value", "second-value"):
        await remit.write(secrets.set_secret, "TOKEN", value)
    await remit.write(secrets.revoke, "TOKEN")
    (folder / "old").write_text("first-value second-value")

    assert await shell(remit, provider, "cat old") == ["[secret:TOKEN] [secret:TOKEN]"]


@sqlite_only
async def test_a_secret_set_during_a_run_is_masked_at_once(remit, provider, db, owner):
    def script(seen):
        db.write(secrets.set_secret, owner, "TOKEN", MARKER)
        return running('echo "$TOKEN"')(seen)

    provider.script = script
    run = await remit.run(Agent("runner", tools=["shell"], secrets=["TOKEN"], autonomy_tier="autonomous"), "Run.")

    assert results(run) == ["[secret:TOKEN]"]


@pytest.mark.parametrize("answer", ["approve", "set", "reject"])
async def test_an_agent_asks_for_a_secret_waits_and_goes_on(remit, provider, answer):
    ask = call("request_resource", name="token", reason="To deploy.")
    provider.script = turns(ask, call("shell", command=LENGTH), say("Done."))
    goal = await remit.delegate(one_task(), auto_approve=True)
    (approval,) = await remit.approvals()
    assert (approval.kind, approval.payload["name"], len(provider.requests)) == ("resource", "TOKEN", 1)
    with pytest.raises(RemitError, match="Supply the value"):
        await remit.approve(approval.id)

    if answer == "approve":
        await remit.approve(approval.id, value="12345")
        assert (await remit.read(secrets.page)).items[0].scope == f"task:{goal.tasks[0].id}"
    elif answer == "set":
        await remit.write(secrets.set_secret, "TOKEN", "12345")
    else:
        await remit.reject(approval.id, "Not today.")
    async with Remit() as restarted:
        assert (await restarted.resume(goal)).status == "completed"

    told, length = provider.requests[-1].results
    assert ("Not today." in told, length) == ((True, "0") if answer == "reject" else (False, "5"))


@sqlite_only
@pytest.mark.parametrize(
    ("name", "value", "scope", "message"),
    [
        ("A", "abc", None, "at least 4"),
        ("A", " \n \n", None, "at least 4"),
        ("A", "a\0bcd", None, "NUL"),
        ("A", "a" * 70_000, None, "at most 64 KB"),
        ("PATH", "/bin", None, "Choose another name"),
        ("A", "abcd", "goal:1", "not a scope"),
        ("A", "abcd", "agent:nobody", "no agent"),
    ],
)
def test_what_cannot_be_a_secret_is_refused(db, owner, name, value, scope, message):
    with pytest.raises(RemitError, match=message):
        db.write(secrets.set_secret, owner, name, value, scope)


@sqlite_only
def test_a_missing_or_wrong_key_is_reported_and_never_replaced(db, owner, home):
    db.write(secrets.set_secret, owner, "A", "value")
    key = home / "secrets.key"
    assert stat.S_IMODE(key.stat().st_mode) == 0o600

    for text, message in ((new_key(), "not the one"), ("short", "is not a key"), ("", "is not a key")):
        key.write_text(text)
        with pytest.raises(RemitError, match=message):
            db.write(secrets.set_secret, owner, "B", "value")
    key.unlink()
    with pytest.raises(RemitError, match="key is missing"):
        db.write(secrets.set_secret, owner, "B", "value")
    assert not key.exists()


def test_a_rotation_can_stop_after_any_step(db, owner, home):
    db.write(secrets.set_secret, owner, "A", "value")
    old, stored = (home / "secrets.key").read_text(), ["value"]

    for step in (vault.add_key, vault.reseal, vault.add_key, vault.retire_keys):
        retired = db.write(step)
        stored.append(f"value {len(stored)}")
        db.write(secrets.set_secret, owner, "A", stored[-1])
        assert sorted(opened(db)) == stored

    assert old in retired.read_text()
    assert len((home / "secrets.key").read_text().split()) == 1
    assert old not in (home / "secrets.key").read_text()


@sqlite_only
def test_a_key_in_the_environment_is_rotated_by_naming_both(database_url, cli, home):
    old, new = new_key(), new_key()
    cli("secrets", "set", "A", stdin="value\n", env={"REMIT_SECRETS_KEY": old})

    cli("secrets", "rotate-key", env={"REMIT_SECRETS_KEY": f"{new},{old}"})

    with Database(Settings.load().model_copy(update={"secrets_key": Settings(secrets_key=new).secrets_key})) as db:
        assert opened(db) == ["value"]
    assert not (home / "secrets.key").exists()


@sqlite_only
def test_the_commands_set_list_rotate_and_revoke(db, cli):
    assert "GITHUB_TOKEN is set" in cli("secrets", "set", "github-token", stdin="line one\nline two\r\n").stdout
    cli("secrets", "rotate-key")
    assert opened(db) == ["line one\nline two"]

    assert cli("secrets", "list").stdout.split()[-1] == "never"
    assert cli.json("secrets", "revoke", "GITHUB_TOKEN")["items"][0]["revoked_at"]
    assert "no secret" in cli("secrets", "revoke", "GITHUB_TOKEN", code=2).stderr
