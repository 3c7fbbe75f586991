"""Providers fail in every way, in all three dialects and through the gateway, while workers are killed too.

For a long run: CHAOS_FAULTS=200 CHAOS_SEED=2 pytest tests/runtime/test_provider_chaos.py -s --timeout 0
"""

import random
import threading
from collections import Counter

from remit.domain.specs import GoalSpec
from remit.services.operations import goals
from remit.store import tables as t
from tests.runtime.test_chaos import FAULTS, LEASE, SEED, Storm
from tests.support.books import booked, rows
from tests.support.harnesses import fake
from tests.support.provider import MODELS, Drop, Hang, NoCredit, Page, Refuse, Reply, Reset, say
from tests.support.waiting import wait_for

BUDGET, TURNS, SILENCE = 20, 3, 3
# It asks once in each dialect, streamed or plain. Like the SDKs, it asks again if a stream breaks.
PROGRAM = """
openai, said = environ['OPENAI_BASE_URL'], [{'role': 'user', 'content': 'Program'}]
for url, body, end in [
    (openai + '/chat/completions', {'messages': said, 'max_tokens': 500}, b'[DONE]'),
    (openai + '/responses', {'input': said, 'max_output_tokens': 500, 'store': False}, b'response.completed'),
    (environ['ANTHROPIC_BASE_URL'] + '/v1/messages', {'messages': said, 'max_tokens': 500}, b'message_stop'),
]:
    body['model'] = 'scripted'
    post(url, body)
    headers = {'authorization': 'Bearer ' + environ['REMIT_RUN_TOKEN']}
    while end not in urlopen(Request(url, json.dumps({**body, 'stream': True}).encode(), headers)).read():
        pass
print('Done.')
"""
SPELLS = {
    "reset": lambda _: Reset(),
    "drop": lambda _: Drop(),
    "hang": lambda pick: Hang(billed=pick.random() < 0.5),
    "5xx": lambda pick: Refuse(pick.choice([500, 502, 503, 504, 529])),
    "429": lambda pick: Refuse(429, headers={"Retry-After": pick.choice(["0", "0.5"])}),
    "no credit": lambda _: NoCredit(),
    "cut": lambda pick: Reply("Done.", cut_at=pick.randrange(250)),
    "page": lambda pick: Page(pick.choice([200, 502])),
}


class Weather:
    """The provider's script. During a spell every call fails, and at other times a few streams are cut."""

    def __init__(self):
        self.seen, self.random, self.spell, self.left = [], random.Random(SEED), None, 0
        self.faults, self.lock = Counter(), threading.Lock()

    def trouble(self, seen):
        with self.lock:
            if not self.left:
                return None
            self.left -= 1
            self.faults[self.spell] += 1
            return SPELLS[self.spell](self.random)

    def __call__(self, seen):
        self.seen.append(seen)
        is_last = seen.turn == TURNS or seen.prompt == "Program"
        reply = say("Done.") if is_last else Reply(calls=[("calculate", {"expression": str(seen.turn)})], tokens=200)
        if self.random.random() < 0.08:
            reply.cut_at = self.random.randrange(2000)
        return reply


class ProviderStorm(Storm):
    def feed(self):
        agents = [{"name": f"a{n}", "model": model, "tools": ["calculate"]} for n, model in enumerate(MODELS)]
        agents[0]["fallback_models"] = [MODELS[2]]
        agents.append(fake(PROGRAM).spec().model_dump(include={"name", "harness", "command"}))
        tasks = [{"key": agent["name"], "title": agent["name"], "agent": agent["name"]} for agent in agents]
        # A killed worker does use a plain program's attempt, so that task alone has some to spare.
        tasks = [{**task, "max_attempts": 10 if task["key"] == "program" else 1} for task in tasks]
        spec = GoalSpec(title=next(self.names), agents=agents, tasks=tasks, budget=BUDGET)
        self.fleet.db.write(goals.create, self.fleet.owner, spec)

    def work_a_while(self):
        target, db = len(self.model.seen) + self.random.randint(3, 8), self.fleet.db

        def fed_and_busy():
            if len(rows(db, t.goals, t.goals.c.status == "active")) < 2:
                self.feed()
            return len(self.model.seen) >= target and not self.model.left

        wait_for(fed_and_busy, "work to go on")

    def rage(self):
        for n in range(max(FAULTS, len(SPELLS))):
            self.work_a_while()
            with self.model.lock:
                self.model.spell, self.model.left = list(SPELLS)[n % len(SPELLS)], self.random.randint(2, 6)
            if n % 5 == 4:
                self.kill(self.random.randrange(len(self.workers)))
        self.work_a_while()


def test_provider_faults_fail_no_task_and_the_books_cover_the_bill(fleet, provider, db, cli, monkeypatch):
    provider.script = weather = Weather()
    provider.trouble = weather.trouble
    monkeypatch.setenv("REMIT_LEASE_SECONDS", str(LEASE))
    monkeypatch.setenv("REMIT_MODEL_TIMEOUT_SECONDS", str(SILENCE))

    ProviderStorm(fleet, weather, None).rage()
    wait_for(lambda: not rows(db, t.goals, t.goals.c.status == "active"), "every goal to stop")

    runs, steps = rows(db, t.runs), rows(db, t.steps, t.steps.c.metering.is_not(None))
    assert {goal.status for goal in rows(db, t.goals)} == {"completed"}
    assert {run.error for run in runs if run.error and "outcome unknown" not in run.error} == set()
    assert weather.faults.keys() == SPELLS.keys()
    assert all(limit.spent_micros <= limit.cap_micros for limit in rows(db, t.limits) if limit.cap_micros)
    estimates = [step for step in steps if step.metering == "estimated"]
    estimated = sum(step.cost_micros for step in estimates)
    assert estimated == sum(run.estimated_micros for run in runs)
    assert booked(db) - estimated <= provider.bill <= booked(db)
    assert cli.json("doctor")["ok"]
    figures = {"tasks": len(runs), "calls": len(steps), "estimates": len(estimates), "probes": len(provider.probes)}
    print(dict(weather.faults), figures, {"billed": provider.bill, "booked": booked(db), "estimated": estimated})
