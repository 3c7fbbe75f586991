"""What holds for every request: paging, problems, limits and idempotency."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from urllib.parse import quote

import pytest
import sqlalchemy as sa
from prometheus_client.parser import text_string_to_metric_families

from remit.domain.specs import RunSpec
from remit.interfaces.http.guard import MAX_BODY_BYTES
from remit.services.core.leases import lease_of
from remit.services.operations.foreground import start_program
from remit.services.queue import run_tokens
from remit.store import tables as t
from tests.support.api import V1, external, get, ok, outside_goal, outside_plan, post, refused
from tests.support.world import World, routes

JSON = {"Content-Type": "application/json"}
on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def nested(depth):
    opening = "".join(f'{{"key": "k{n}", "title": "T", "tasks": [' for n in range(depth))
    return f'{{"title": "Deep", "agents": [{json.dumps(external("maker"))}], "tasks": [{opening}{"]}" * depth}]}}'


def test_pages_cover_a_list_once_and_filters_narrow_it(api):
    boss = api.client()
    made = [ok(post(boss, "/runs", prompt=f"Job {n}: 100%"))["id"] for n in range(5)]
    ok(post(boss, f"/runs/{made[1]}/cancel"))
    seen, paging = [], {}
    while True:
        page = get(boss, "/runs", limit=2, **paging)
        seen += [run["id"] for run in page["items"]]
        if not (cursor := page["next"]):
            break
        paging = {"cursor": cursor}
    assert seen == made[::-1]
    assert [run["id"] for run in get(boss, "/runs", status="cancelled")["items"]] == [made[1]]
    assert [run["id"] for run in get(boss, "/runs", search="job 3")["items"]] == [made[3]]
    assert "cursor" in refused(boss.get(f"{V1}/runs?cursor=nonsense"), 422, "invalid_input")
    assert "limit" in refused(boss.get(f"{V1}/runs?limit=1001"), 422, "invalid_input")


@on_sqlite
def test_a_bad_body_is_refused_with_its_cause_and_writes_nothing(api, db):
    boss = api.client()
    for body, cause in [
        (b'{"title": ', "isn't JSON"),
        (b'{"title": "caf\xe9"}', "UTF-8"),
        (b"[]", "keys and values"),
        (b"", "keys and values"),
        (b'{"title": "T", "bugdet": 1}', "Did you mean budget?"),
        (b'{"title": "T", "budget": -1}', "not a budget"),
        (b'{"title": "T", "budget": NaN}', "not a budget"),
        (b'{"title": "T", "\\ud800": 1}', ""),
        (b'{"title": "T", "max_steps": 1' + b"0" * 5000 + b"}", ""),
        (b"[" * 100_000, "at most 50 deep"),
        (nested(300).encode(), "at most 50 deep"),
    ]:
        assert cause in refused(boss.post(f"{V1}/goals", content=body, headers=JSON), 422, "invalid_input"), body[:50]
    assert "50 deep" in refused(boss.post(f"{V1}/goals", content=nested(51), headers=JSON), 422, "invalid_plan")
    assert "Content-Type" in refused(boss.post(f"{V1}/goals", data={"title": "T"}), 422, "invalid_input")
    assert db.read(lambda tx: [tx.count(table) for table in (t.goals, t.tasks, t.agents)]) == [0, 0, 0]
    ok(boss.post(f"{V1}/goals", content=b"\xef\xbb\xbf" + nested(50).encode(), headers=JSON))


@on_sqlite
def test_sizes_past_the_limits_are_refused_by_name(api):
    boss = api.client()
    huge = b" " * (MAX_BODY_BYTES + 1)
    assert "16 MB" in refused(boss.post(f"{V1}/runs", content=huge, headers=JSON), 413, "too_large")
    assert "16 MB" in refused(boss.post(f"{V1}/runs", content=iter([huge]), headers=JSON), 413, "too_large")
    crowd = outside_plan(agents=[external(f"a{n}") for n in range(51)])
    assert "max_agents_per_goal" in refused(post(boss, "/goals", **crowd), 422, "invalid_plan")


@on_sqlite
def test_unknown_paths_and_methods_are_problems_too(api):
    boss = api.client()
    refused(boss.get(f"{V1}/nothing"), 404, "not_found")
    wrong = boss.put(f"{V1}/runs")
    refused(wrong, 405, "method_not_allowed")
    assert "POST" in wrong.headers["allow"]


def test_awkward_text_is_kept_visibly(api):
    made = api.client().post(f"{V1}/runs", content=b'{"prompt": "a\\u0000b \\ud83d"}', headers=JSON)
    assert ok(made)["prompt"] == "a\\x00b \\ud83d"


def test_no_odd_id_or_filter_causes_a_server_error_on_any_route_or_page(api):
    world, failed = World(api), []
    for route, odd in product(routes(api.app), ("a\x00²", "9" * 30, str(2**63 - 1), "-1")):
        for name in (*route.ids, *route.optional):
            given = ({name: quote(odd)}, {}) if name in route.ids else ({}, {name: odd})
            if route.send(world.client, world.ids | given[0], **given[1]).status >= 500:
                failed.append(f"{route.name}: {name}={odd!r}")
    assert not failed, "\n".join(failed)


def twice(client, path, key, **body):
    def send(_):
        return client.post(V1 + path, json=body, headers={"Idempotency-Key": key})

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(send, range(2))
    assert (first.status_code, ok(first)) == (second.status_code, ok(second))
    assert sum("idempotent-replayed" in each.headers for each in (first, second)) == 1
    return first.json()


def test_concurrent_repeats_of_create_spawn_and_approve_give_one_object_each(api, db):
    boss = api.client()
    spec = {"title": "Once", "agents": [external("maker", tools=["propose_agent"])]}
    goal = twice(boss, "/goals?coordinate=false", "goal", **spec)["id"]
    plan = twice(boss, f"/goals/{goal}/propose-plan", "plan", tasks=[{"key": "one", "title": "One"}])
    assert twice(boss, f"/approvals/{plan['id']}/approve", "approve")["status"] == "approved"
    [task] = get(boss, f"/goals/{goal}")["tasks"]
    maker = api.agent("maker")
    twice(maker, f"/tasks/{task['id']}/claim", "goal")  # an agent's keys don't clash with its owner's
    spawn = twice(maker, f"/tasks/{task['id']}/propose-agent", "spawn", name="helper")
    twice(boss, f"/approvals/{spawn['id']}/approve", "approve-spawn")

    assert db.read(lambda tx: [tx.count(each) for each in (t.goals, t.approvals, t.agent_proposals)]) == [1, 2, 1]
    assert sorted(agent["name"] for agent in get(boss, "/agents")["items"]) == ["coordinator", "helper", "maker"]


def test_an_idempotency_key_belongs_to_one_request_of_one_user(api):
    boss, key = api.client(), {"Idempotency-Key": "k"}
    refused(boss.post(f"{V1}/runs", json={"prompt": "One", "agent": "nobody"}, headers=key), 404, "not_found")
    mine = ok(boss.post(f"{V1}/runs", json={"prompt": "One"}, headers=key))  # the failure used nothing up
    refused(boss.post(f"{V1}/runs", json={"prompt": "Two"}, headers=key), 422, "idempotency_mismatch")
    assert ok(api.user("other@example.com").post(f"{V1}/runs", json={"prompt": "One"}, headers=key))["id"] != mine["id"]


def test_a_runs_token_is_not_shown_its_owners_result(api, db, owner):
    run = db.write(start_program, owner, ["agent"], RunSpec(prompt="exec"), "tests").run
    program, key = api.client(db.write(run_tokens.issue, lease_of(run))), {"Idempotency-Key": "k"}
    ok(api.client().post(f"{V1}/keys", headers=key))
    refused(program.post(f"{V1}/keys", headers=key), 403, "person_only")


def test_the_database_never_holds_a_credential_even_for_a_repeat(api, db):
    boss = api.client()
    first, repeat = (ok(boss.post(f"{V1}/keys", headers={"Idempotency-Key": "k"})) for _ in range(2))
    link = ok(boss.post(f"{V1}/users/owner@localhost/login-link", headers={"Idempotency-Key": "l"}))["url"]
    assert repeat == {**first, "key": None}
    stored = str(db.read(lambda tx: [tx.all(sa.select(table)) for table in (t.api_keys, t.idempotency_keys)]))
    assert first["key"][-40:] not in stored and link[-40:] not in stored


def test_metrics_count_the_whole_installation(api):
    boss = api.client()
    ok(post(api.user("other@example.com"), "/runs", prompt="Wait."))
    _, task = outside_goal(boss)
    maker = api.agent("maker")
    ok(post(maker, f"/tasks/{task}/claim"))
    ok(post(maker, f"/tasks/{task}/renew", usage={"cost": 0.25, "input_tokens": 7}))
    families = text_string_to_metric_families(boss.get("/metrics").text)
    found = {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}
    assert (found["remit_runs", "pending"], found["remit_runs", "running"], found["remit_goals", "active"]) == (1, 1, 1)
    assert (found["remit_spent_dollars",], found["remit_spent_tokens",]) == (0.25, 7)
    assert found["remit_queue_age_seconds",] > 0 and found["remit_http_request_seconds_count", "claim_task", "200"] >= 1
