"""External agents, over HTTP."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from remit.services.operations import api_keys, claims
from remit.store import tables as t
from tests.support.api import V1, external, get, ok, outside_goal, post, refused
from tests.support.provider import call, say, turns
from tests.support.waiting import wait_for

PLAIN = {"key": "one", "title": "One"}


@pytest.fixture
def boss(api):
    return api.client()


def lapse(db, claim):
    db.write(lambda tx: tx.update(t.runs, claim["run_id"], lease_expires_at=1.0))


def test_a_rejected_attempt_is_claimed_again_with_the_verdict_and_then_verified(api, boss):
    goal, task = outside_goal(boss)
    maker, checker = api.agent("maker"), api.agent("checker")
    assert [each["id"] for each in get(maker, "/tasks/ready")["items"]] == [task]
    assert get(checker, "/tasks/ready")["items"] == []

    claim = ok(post(maker, f"/tasks/{task}/claim"))
    assert 250 < (datetime.fromisoformat(claim["expires_at"]) - datetime.now(UTC)).total_seconds() <= 300
    assert ok(post(maker, f"/tasks/{task}/submit", attempt=1, result="v1"))["status"] == "awaiting_verification"
    refused(post(maker, f"/tasks/{task}/verify", attempt=1, passed=True), 403, "not_eligible")
    ok(post(checker, f"/tasks/{task}/verify", attempt=1, passed=False, reason="Too short."))

    again = ok(post(maker, f"/tasks/{task}/claim"))
    assert again["attempt"] == 2 and "Too short." in again["brief"]
    ok(post(maker, f"/tasks/{task}/submit", attempt=2, result="v2"))
    refused(post(checker, f"/tasks/{task}/verify", attempt=1, passed=True), 409, "stale_attempt")
    done = ok(post(checker, f"/tasks/{task}/verify", attempt=2, passed=True))

    assert (done["status"], done["result"], [v["passed"] for v in done["verdicts"]]) == ("done", "v2", [False, True])
    assert get(boss, f"/goals/{goal}")["verified"]
    assert get(boss, "/agents/maker")["reputation"] == pytest.approx(0.55, abs=0.001)


def test_each_reason_that_a_claim_fails_has_its_own_code(api, boss):
    goal, one, two, theirs = outside_goal(
        boss, PLAIN, {"key": "two", "title": "Two", "after": ["one"]}, {"key": "c", "title": "C", "agent": "checker"}
    )
    unplanned = ok(boss.post(f"{V1}/goals?coordinate=false", json={"title": "Later", "agents": [{"name": "maker"}]}))
    ok(post(boss, f"/goals/{unplanned['id']}/propose-plan", tasks=[PLAIN]))
    proposed = get(boss, f"/goals/{unplanned['id']}")["tasks"][0]["id"]
    maker = api.agent("maker")

    refused(post(maker, "/tasks/999/claim"), 404, "not_found")
    refused(post(maker, f"/tasks/{proposed}/claim"), 409, "not_approved")
    refused(post(maker, f"/tasks/{two}/claim"), 409, "not_ready")
    refused(post(maker, f"/tasks/{theirs}/claim"), 403, "not_eligible")
    refused(post(boss, f"/tasks/{one}/claim"), 403, "external_agent_only")
    ok(post(boss, f"/goals/{goal}/pause"))
    refused(post(maker, f"/tasks/{one}/claim"), 409, "not_ready")
    ok(post(boss, f"/goals/{goal}/resume"))
    ok(post(maker, f"/tasks/{one}/claim"))
    refused(post(maker, f"/tasks/{one}/claim"), 409, "already_claimed")
    ok(post(boss, f"/tasks/{theirs}/cancel"))
    refused(post(maker, f"/tasks/{theirs}/claim"), 409, "wrong_state")


def test_sixteen_requests_for_each_of_several_tasks_give_one_claim_each(api, boss):
    _, *tasks = outside_goal(boss, *({"key": f"t{n}", "title": "T"} for n in range(4)))
    agents = [api.agent("maker"), api.agent("checker")]
    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(lambda n: post(agents[n // 4 % 2], f"/tasks/{tasks[n % 4]}/claim"), range(64)))
    assert sorted(answer.json()["task_id"] for answer in answers if answer.is_success) == tasks
    assert {answer.json()["code"] for answer in answers if not answer.is_success} == {"already_claimed"}
    assert len(get(boss, "/runs")["items"]) == 4


def test_claims_that_share_a_commit_are_each_judged_alone(api, boss, db, owner):
    _, one, two = outside_goal(boss, PLAIN, {"key": "two", "title": "Two"}, max_parallel=1)
    _, theirs = outside_goal(api.user("other@example.com"))
    _, elsewhere = outside_goal(boss)
    maker = db.read(api_keys.authenticate, "key", api.key(agent="maker")).actor
    asked = [(owner, one), (maker, one), (maker, one), (maker, two), (maker, theirs), (maker, "x"), (maker, elsewhere)]
    outcomes = db.write(claims.claim_all, [claims.Bid(actor, task, None) for actor, task in asked])
    assert [getattr(each, "code", None) or each.task_id for each in outcomes] == [
        *("external_agent_only", one, "already_claimed", "not_ready", "not_found", "not_found", elsewhere)
    ]
    assert sorted(run["task_id"] for run in get(boss, "/runs")["items"]) == [one, elsewhere]


def test_a_stale_claimer_changes_nothing_even_under_the_same_agent(api, boss, db):
    _, task = outside_goal(boss, {**PLAIN, "max_attempts": 1})
    maker = api.agent("maker")
    lapse(db, ok(post(maker, f"/tasks/{task}/claim")))
    wait_for(lambda: get(boss, f"/tasks/{task}")["status"] == "approved")  # a lapse uses up no attempt
    refused(post(maker, f"/tasks/{task}/renew"), 409, "lease_lost")
    assert ok(post(maker, f"/tasks/{task}/claim"))["attempt"] == 2

    refused(post(maker, f"/tasks/{task}/submit", attempt=1, result="late"), 409, "lease_lost")
    refused(post(maker, f"/tasks/{task}/fail", attempt=1, reason="late"), 409, "lease_lost")
    refused(post(api.agent("checker"), f"/tasks/{task}/submit", attempt=2, result="mine"), 409, "lease_lost")
    ok(post(maker, f"/tasks/{task}/submit", attempt=2, result="fresh"))
    refused(post(maker, f"/tasks/{task}/submit", attempt=2, result="twice"), 409, "lease_lost")
    assert get(boss, f"/tasks/{task}")["result"] == "fresh"


def test_a_cancelled_task_stays_cancelled(api, boss):
    goal, task = outside_goal(boss)
    maker = api.agent("maker")
    ok(post(maker, f"/tasks/{task}/claim"))
    ok(post(boss, f"/goals/{goal}/cancel"))
    assert "cancelled" in refused(post(maker, f"/tasks/{task}/submit", attempt=1, result="late"), 409, "lease_lost")


def test_a_renewal_keeps_the_length_that_was_asked_for(api, boss):
    _, task = outside_goal(boss)
    maker = api.agent("maker")
    claim = ok(post(maker, f"/tasks/{task}/claim", lease_seconds=7200))
    renewed = ok(post(maker, f"/tasks/{task}/renew"))
    assert renewed["expires_at"] > claim["expires_at"] and renewed["status"] == "in_progress"


def test_failing_ends_the_task_unless_it_asks_for_a_retry(api, boss):
    goal, task = outside_goal(boss)
    maker = api.agent("maker")
    ok(post(maker, f"/tasks/{task}/claim"))
    assert ok(post(maker, f"/tasks/{task}/fail", attempt=1, reason="Crashed.", retry=True))["status"] == "approved"
    ok(post(maker, f"/tasks/{task}/claim"))
    assert ok(post(maker, f"/tasks/{task}/fail", attempt=2, reason="No data."))["status"] == "failed"
    assert "No data." in get(boss, f"/goals/{goal}")["reason"]


def test_reported_usage_is_labelled_counts_against_the_budget_and_stops_further_claims(api, boss):
    goal, one, two = outside_goal(boss, PLAIN, {"key": "two", "title": "Two"}, budget=1)
    maker = api.agent("maker")
    run = ok(post(maker, f"/tasks/{one}/claim"))["run_id"]
    ok(post(maker, f"/tasks/{one}/renew", usage={"model": "big", "input_tokens": 70, "output_tokens": 5, "cost": 0.9}))
    ok(post(maker, f"/tasks/{one}/submit", attempt=1, result="done", usage={"cost": "0.25"}))

    billed = [step for step in get(boss, f"/runs/{run}")["steps"] if step["metering"]]
    assert [(s["metering"], s["cost_micros"]) for s in billed] == [
        ("self_reported", 900_000),
        ("self_reported", 250_000),
    ]
    assert "<span>big</span>" in boss.get(f"{V1}/goals/{goal}/report").text  # the other report names no model
    shown = get(boss, f"/goals/{goal}")
    assert (shown["spent_micros"], shown["spent_tokens"], shown["tasks"][0]["spent_micros"]) == (1150000, 75, 1150000)
    kinds = [message["kind"] for message in get(boss, f"/goals/{goal}/messages")["items"]]
    assert [kind for kind in kinds if kind.startswith("budget.")] == ["budget.warning", "budget.exhausted"]
    refused(post(maker, f"/tasks/{two}/claim"), 409, "budget_exceeded")
    ok(post(boss, f"/goals/{goal}/resume", budget=2))
    ok(post(maker, f"/tasks/{two}/claim"))


def test_the_owners_cap_on_tasks_at_once_holds_for_claims(api, boss):
    _, one, two = outside_goal(boss, PLAIN, {"key": "two", "title": "Two"}, max_parallel=1)
    maker = api.agent("maker")
    ok(post(maker, f"/tasks/{one}/claim"))
    refused(post(maker, f"/tasks/{two}/claim"), 409, "not_ready")


def test_a_peer_cannot_stand_in_for_a_command_but_a_person_can_for_a_peer(api, boss):
    commanded = {"key": "c", "title": "C", "verifier": {"kind": "command", "cmd": "false"}}
    _, by_command, by_peer = outside_goal(boss, commanded, {**PLAIN, "verifier": {"kind": "peer"}})
    maker = api.agent("maker")
    for task in (by_command, by_peer):
        ok(post(maker, f"/tasks/{task}/claim"))
        check = ok(post(maker, f"/tasks/{task}/submit", attempt=1, result="done"))["runs"][-1]
        if check["role"] == "check":
            ok(post(boss, f"/runs/{check['id']}/cancel"))  # so that no verifier is at work on it
    refused(post(api.agent("checker"), f"/tasks/{by_command}/verify", attempt=1, passed=True), 409, "wrong_state")
    assert ok(post(boss, f"/tasks/{by_peer}/verify", attempt=1, passed=True))["verdicts"][0]["kind"] == "person"


def test_remits_own_verifiers_check_an_external_agents_work(provider, server, folder):
    provider.script = turns(call("verify_task", passed=True, reason="It reads well."), say("Done."))
    boss = server.client()
    plan = {"agents": [external("maker"), {"name": "judge"}], "workdir": str(folder)}
    goal, written, judged = outside_goal(
        boss,
        {"key": "w", "title": "W", "agent": "maker", "verifier": {"kind": "command", "cmd": "test -s out.txt"}},
        {"key": "j", "title": "J", "agent": "maker", "verifier": {"kind": "peer", "agent": "judge"}},
        **plan,
    )
    maker = server.agent("maker")
    for task in (written, judged):
        ok(post(maker, f"/tasks/{task}/claim"))
        ok(post(maker, f"/tasks/{task}/submit", attempt=1, result="I wrote it."))
    wait_for(lambda: get(boss, f"/tasks/{written}")["status"] == "approved")
    (folder / "out.txt").write_text("now it is")
    ok(post(maker, f"/tasks/{written}/claim"))
    ok(post(maker, f"/tasks/{written}/submit", attempt=2, result="I wrote it."))
    wait_for(lambda: get(boss, f"/goals/{goal}")["verified"])


def test_secrets_are_masked_in_what_an_agent_sends_and_never_shown_to_it(api, boss):
    goal, task = outside_goal(boss)
    maker = api.agent("maker")
    ok(post(maker, f"/tasks/{task}/claim"))
    ok(post(maker, f"/tasks/{task}/resources", name="DEPLOY_TOKEN", reason="To deploy."))
    [asked] = get(maker, f"/tasks/{task}/resources")["items"]
    ok(post(boss, f"/approvals/{asked['approval_id']}/approve", value="hunter2-hunter2"))
    listed = maker.get(f"{V1}/tasks/{task}/resources")
    assert listed.json()["items"][0]["status"] == "fulfilled" and "hunter2" not in listed.text
    submitted = post(maker, f"/tasks/{task}/submit", attempt=1, result="I used hunter2-hunter2.")
    assert ok(submitted)["result"] == "I used [secret:DEPLOY_TOKEN]."
    assert "hunter2" not in submitted.text + boss.get(f"{V1}/goals/{goal}/messages").text


def test_mail_reaches_the_claimer_once_and_joins_its_trace(api, boss):
    goal, task = outside_goal(boss)
    maker = api.agent("maker")
    claim = ok(post(maker, f"/tasks/{task}/claim"))
    ok(post(boss, f"/goals/{goal}/say", text="Keep it short."))
    assert not claim["has_messages"] and ok(post(maker, f"/tasks/{task}/renew"))["has_messages"]
    assert [m["body"] for m in ok(post(maker, f"/tasks/{task}/read-messages"))["items"]] == ["Keep it short."]
    assert ok(post(maker, f"/tasks/{task}/read-messages"))["items"] == []
    assert [step["content"] for step in get(boss, f"/runs/{claim['run_id']}")["steps"]] == ["Keep it short."]


def test_an_agents_plan_always_waits_for_a_person_and_stays_within_the_grant(api, boss):
    spec = {"title": "Plan me", "agents": [external("maker")], "auto_approve": True}
    goal = ok(boss.post(f"{V1}/goals?coordinate=false", json=spec))["id"]
    maker = api.agent("maker")
    greedy = post(maker, f"/goals/{goal}/propose-plan", tasks=[PLAIN], agents=[{"name": "root", "tools": ["shell"]}])
    assert "shell" in refused(greedy, 422, "invalid_plan")
    assert ok(post(maker, f"/goals/{goal}/propose-plan", tasks=[PLAIN]))["status"] == "pending"
    coordinated = ok(post(boss, "/goals", title="It has a coordinator"))["id"]
    refused(post(boss, f"/goals/{coordinated}/propose-plan", tasks=[PLAIN]), 409, "wrong_state")
