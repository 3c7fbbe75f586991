"""Users, keys, logins, sharing, and the checks on Host and Origin."""

from datetime import timedelta

import pytest
import sqlalchemy as sa

from remit.interfaces.server.login import MAX_FAILURES
from remit.store import tables as t
from remit.store.tables.base import metadata
from tests.support.api import V1, external, get, ok, outside_goal, post, refused
from tests.support.provider import call, say, turns
from tests.support.waiting import wait_for

MEMBER = "member@example.com"
on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def expire(db, kind):
    stale = t.api_keys.update().where(t.api_keys.c.kind == kind)
    db.write(lambda tx: tx.execute(stale.values(expires_at=tx.now - timedelta(seconds=1))))


def signed_in(api, email=None):
    browser = api.client("")
    assert browser.get(api.login_link(email)).status_code == 303
    return browser


def test_a_login_link_works_once_and_its_session_ends_at_logout(api):
    link, browser = api.login_link(), api.client("")
    assert "set-cookie" not in browser.head(link).headers
    cookie = browser.get(link).headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie
    assert get(browser, "/users/me")["email"] == "owner@localhost"
    assert "set-cookie" not in api.client("").get(link).headers

    copy = api.client("")
    copy.cookies = dict(browser.cookies)
    assert browser.post("/logout", headers={"Origin": api.url}).status_code == 303
    refused(copy.get(f"{V1}/users/me"), 401, "unauthenticated")


@on_sqlite
def test_each_kind_of_token_expires_and_is_good_only_for_its_own_use(api, db):
    browser, link, key = signed_in(api), api.login_link(), api.key()
    for token in (link.rpartition("/")[2], browser.cookies["remit_session"]):
        refused(api.client(token).get(f"{V1}/runs"), 401, "unauthenticated")
    assert "set-cookie" not in api.client("").get(f"/login/{key}").headers
    expire(db, "login")
    expire(db, "session")
    assert "set-cookie" not in api.client("").get(link).headers
    refused(browser.get(f"{V1}/runs"), 401, "unauthenticated")


@on_sqlite
def test_failed_logins_are_rate_limited(api):
    browser, link = api.client(""), api.login_link()
    statuses = [browser.get(f"/login/wrong{n}").status_code for n in range(2 * MAX_FAILURES + 1)]
    assert 429 not in statuses[:MAX_FAILURES] and statuses[-1] == 429
    assert browser.get(link).headers["retry-after"] == "60"
    get(api.client(), "/runs")  # keys still work


@on_sqlite
def test_a_cookie_changes_things_only_from_remits_own_pages(api):
    browser, run = signed_in(api), {"prompt": "Spend money."}
    refused(browser.post(f"{V1}/runs", json=run), 403, "csrf")
    for origin in ("https://elsewhere.example", "null", "http://127.0.0.1:1", f"{api.url}.elsewhere.example"):
        refused(browser.post(f"{V1}/runs", json=run, headers={"Origin": origin}), 403, "wrong_origin")
    assert get(browser, "/runs")["items"] == []
    ok(browser.post(f"{V1}/runs", json=run, headers={"Origin": api.url}))


@pytest.fixture
def public(monkeypatch):
    monkeypatch.setenv("REMIT_PUBLIC_URL", "https://remit.example.com/")


@on_sqlite
def test_the_server_answers_only_to_its_own_names(public, api):
    boss = api.client()
    for host in ("localhost:1", "[::1]:8400", "REMIT.example.com"):
        ok(boss.get(f"{V1}/runs", headers={"Host": host, "Origin": "https://remit.example.com"}))
    for host in ("elsewhere.example", "remit.example.com.elsewhere.example", "127.0.0.1.elsewhere.example"):
        assert "REMIT_PUBLIC_URL" in refused(boss.get(f"{V1}/runs", headers={"Host": host}), 421, "wrong_host")
    refused(boss.post("/mcp", json={}, headers={"Origin": "https://elsewhere.example"}), 403, "wrong_origin")
    assert ok(api.client("").get("/healthz", headers={"Host": "server"})) == {"status": "ok"}

    base, _, token = api.login_link().partition("/login/")
    assert base == "https://remit.example.com"
    assert "Secure" in api.client("").get(f"/login/{token}").headers["set-cookie"]


def test_only_a_persons_valid_key_approves_a_plan_and_the_record_names_them(api, db):
    boss, approver = api.client(), api.user(MEMBER)
    goal = ok(boss.post(f"{V1}/goals?coordinate=false", json={"title": "G", "agents": [external("maker")]}))["id"]
    plan = ok(post(boss, f"/goals/{goal}/propose-plan", tasks=[{"key": "one", "title": "One"}]))["id"]
    approve = f"/approvals/{plan}/approve"

    refused(post(api.client(""), approve), 401, "unauthenticated")
    refused(post(api.client(ok(post(boss, "/keys", expires_in=0))["key"]), approve), 401, "unauthenticated")
    refused(post(api.agent("maker"), approve), 403, "person_only")
    refused(post(approver, approve), 404, "not_found")
    ok(post(boss, f"/goals/{goal}/shares", email=MEMBER, role="viewer"))
    refused(post(approver, approve), 403, "owner_only")
    ok(post(boss, f"/goals/{goal}/shares", email=MEMBER.upper(), role="approver"))
    assert [each["id"] for each in get(approver, "/approvals")["items"]] == [plan]
    assert ok(post(approver, approve))["decided_by"] == MEMBER

    refused(post(approver, f"/goals/{goal}/resume", budget=1000), 403, "owner_only")
    assert ok(boss.delete(f"{V1}/goals/{goal}/shares/{MEMBER}"))["items"] == []
    refused(approver.get(f"{V1}/goals/{goal}"), 404, "not_found")


def test_keys_are_listed_without_their_value_and_die_with_their_agent(api):
    boss, member = api.client(), api.user(MEMBER)
    ok(post(member, "/agents", **external("maker")))
    made = ok(post(member, "/keys", agent="maker"))
    maker = api.client(made["key"])
    get(maker, "/tasks")
    listed = member.get(f"{V1}/keys")
    assert made["key"] not in listed.text and {key["user"] for key in listed.json()["items"]} == {MEMBER}
    assert listed.json()["items"][0]["last_used_at"] and len(get(boss, "/keys")["items"]) == 3
    refused(post(member, "/keys", user="owner@localhost"), 403, "admin_only")
    ok(post(member, "/agents/maker/retire"))
    refused(maker.get(f"{V1}/tasks"), 401, "unauthenticated")


def test_one_admin_always_remains(api):
    boss = api.client()
    refused(boss.delete(f"{V1}/users/owner@localhost"), 409, "last_admin")
    refused(post(boss, "/users/owner@localhost/disable"), 409, "last_admin")
    refused(boss.patch(f"{V1}/users/owner@localhost", json={"is_admin": False}), 409, "last_admin")
    refused(post(boss, "/users", email="not an address"), 422, "invalid_input")
    ok(post(boss, "/users", email=MEMBER, is_admin=True))
    refused(post(boss, "/users", email=f" {MEMBER.upper()}"), 409, "name_taken")
    refused(boss.patch(f"{V1}/users/owner@localhost", json={"email": MEMBER}), 409, "name_taken")
    assert not ok(boss.patch(f"{V1}/users/owner@localhost", json={"is_admin": False}))["is_admin"]


def test_a_disabled_user_is_shut_out_and_spends_nothing_until_enabled(provider, server):
    boss, member, browser = server.client(), server.user(MEMBER), signed_in(server, MEMBER)

    def script(seen):
        if seen.turn == 0:
            ok(post(boss, f"/users/{MEMBER}/disable"))
        return turns(call("calculate", expression="1+1"), say("Two."))(seen)

    provider.script = script
    run = ok(post(member, "/runs", prompt="Add."))["id"]
    wait_for(lambda: server.db.read(lambda tx: tx.get(t.runs, run)).reason == "Its owner is disabled.")
    assert len(provider.requests) == 1
    for client in (member, browser):
        refused(client.get(f"{V1}/runs"), 401, "unauthenticated")
    ok(post(boss, f"/users/{MEMBER}/enable"))
    wait_for(lambda: get(member, f"/runs/{run}")["final_answer"] == "Two.")


def test_a_monthly_budget_stops_a_user_and_only_an_admin_raises_it(provider, server):
    boss, member = server.client(), server.user(MEMBER)
    assert ok(boss.patch(f"{V1}/users/{MEMBER}", json={"monthly_budget": 0}))["monthly"]["cap_micros"] == 0
    run = ok(post(member, "/runs", prompt="Hello."))["id"]
    wait_for(lambda: get(member, f"/runs/{run}")["waiting_for"] == "budget")
    refused(member.patch(f"{V1}/users/{MEMBER}", json={"monthly_budget": 9}), 403, "admin_only")
    assert provider.requests == []
    ok(boss.patch(f"{V1}/users/{MEMBER}", json={"monthly_budget": "5.00"}))
    wait_for(lambda: get(member, f"/runs/{run}")["status"] == "succeeded")


def test_deleting_a_user_leaves_no_row_of_theirs_and_all_of_the_others(provider, server, db):
    def counts():
        return db.read(lambda tx: {name: tx.count(table) for name, table in metadata.tables.items()})

    boss = server.client()
    kept, _ = outside_goal(boss)
    before = counts()
    member = server.user(MEMBER)
    goal, task = outside_goal(member)
    ok(post(member, f"/goals/{goal}/shares", email="owner@localhost", role="viewer"))
    ok(member.post(f"{V1}/secrets", json={"name": "A", "value": "value"}, headers={"Idempotency-Key": "k"}))
    maker = server.agent("maker", MEMBER)
    ok(post(maker, f"/tasks/{task}/claim"))
    ok(post(maker, f"/tasks/{task}/resources", name="B", reason="Needed."))
    run = ok(post(member, "/runs", prompt="Hello."))["id"]
    wait_for(lambda: get(member, f"/runs/{run}")["status"] == "succeeded")

    ok(boss.delete(f"{V1}/users/{MEMBER}"))
    assert counts() == before
    assert db.read(lambda tx: tx.column(sa.select(t.goals.c.id))) == [kept]
    refused(member.get(f"{V1}/runs"), 401, "unauthenticated")
