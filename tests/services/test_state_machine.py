"""Operations in any order keep the design's invariants. The machine plays the workers, the people and the provider.

For a long run: MACHINE_EXAMPLES=300 pytest tests/services/test_state_machine.py -s --timeout 0
"""

import contextlib
import os
from collections import Counter

from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from remit.domain import states
from remit.domain.errors import Conflict, Invalid, LeaseLost
from remit.domain.ids import new_id
from remit.domain.ledger import Ask
from remit.domain.specs import Budgeted, GoalSpec
from remit.runtime.tools.team import propose_plan
from remit.services.core.leases import Scope, lease_of
from remit.services.core.steps import new_note, new_step
from remit.services.execution import leased_runs, out_of_budget, recovery, turns, verdicts
from remit.services.operations import approvals, goals, tasks
from remit.services.operations.users import first_user
from remit.services.queue import claiming
from remit.store import tables as t
from remit.store.transaction import Tx
from tests.support.books import findings, rows
from tests.support.provider import MODEL

EXAMPLES = int(os.environ.get("MACHINE_EXAMPLES", 8))
AGENTS = [{"name": "worker"}, {"name": "judge"}]
PEER = {"kind": "peer", "agent": "judge"}
picks = st.integers(0, 7)
sizes, percents = st.sampled_from([100, 2000, 9000]), st.sampled_from([100, 60, 5])
shares = st.sampled_from([None, "0.01", "0.04"])


@st.composite
def plans(draw):
    def leaf(key, **more):
        verifier = draw(st.sampled_from([PEER, PEER, None]))
        budget = draw(shares)
        return dict(key=key, title=key, agent="worker", verifier=verifier, budget=budget, max_attempts=2, **more)

    group = {"key": "group", "title": "group", "budget": draw(st.sampled_from([None, "0.08"]))}
    return [{**group, "tasks": [leaf("a"), leaf("b")]}, leaf("c", after=draw(st.sampled_from([[], ["a"], ["group"]])))]


def one(items, pick):
    items = list(items)
    return items[pick % len(items)] if items else None


class Machine(RuleBasedStateMachine):
    def __init__(self, db, reached):
        super().__init__()
        db.write(Tx.execute, t.users.delete())
        self.db, self.owner, self.reached = db, first_user(db), reached
        self.leases = []  # every one ever given, so that stale ones get used too
        self.calls = {}  # in flight: lease -> (hold, what the provider charges)
        self.bill = Counter()  # by limit
        self.final = {}

    def attempt(self, operation, *arguments):
        """A person may ask for what the state doesn't allow. Then nothing may change."""
        with contextlib.suppress(Conflict, Invalid):
            self.db.write(operation, self.owner, *arguments)
            self.reached[f"{operation.__module__.rpartition('.')[2]}.{operation.__name__}"] += 1

    def run_of(self, lease):
        return self.db.read(Tx.get, t.runs, lease.run_id)

    def is_current(self, lease):
        return (run := self.run_of(lease)).status == "running" and run.fence == lease.fence

    def working(self, pick, *roles):
        """A lease with no call in flight, claimed now if need be."""
        self.claim()
        if not rows(self.db, t.runs, t.runs.c.status == "running"):
            self.unblock()
        free = [lease_of(run) for run in rows(self.db, t.runs, t.runs.c.status == "running")]
        return one((each for each in free if each not in self.calls and self.run_of(each).role in roles), pick)

    def unblock(self):
        """What a person does when nothing moves. Without it, most walks would stand still after a few steps."""
        self.approve(0, yes=True)
        for task in rows(self.db, t.tasks, t.tasks.c.status.in_(("failed", "cancelled")), ~t.tasks.c.superseded):
            self.attempt(tasks.retry, task.id)
        self.steer("resume")
        self.claim()

    @initialize(plan=plans(), by_model=st.booleans())
    def begin(self, plan, by_model):
        given = {"title": "Goal", "budget": "0.15", "agents": AGENTS, "tasks": [] if by_model else plan}
        self.goal_id = self.db.write(goals.create, self.owner, GoalSpec(**given)).id
        self.plan(plan)

    @rule(plan=plans())
    def plan(self, plan):
        if lease := self.working(0, "plan"):
            call = new_step(states.StepType.TOOL_CALL, tool_name="propose_plan")
            self.db.write(turns.commit, [turns.Write(lease, [call])])
            with contextlib.suppress(Conflict, Invalid):
                arguments = propose_plan.parse({"tasks": plan})
                self.db.write(leased_runs.operate, lease, propose_plan.operation, call, arguments)
                self.reached["plan"] += 1

    @rule(pick=picks, yes=st.sampled_from([True, True, False]))
    def approve(self, pick, yes):
        if asked := one(rows(self.db, t.approvals, t.approvals.c.status == "pending"), pick):
            self.attempt(approvals.approve if yes else approvals.reject, asked.id)

    @rule()
    def claim(self):
        claimed = self.db.write(claiming.claim, "worker", Scope(everything=True), [""], 10)
        assert set(claimed).isdisjoint(self.leases)
        self.leases += claimed
        self.db.write(leased_runs.check_in_all, claimed)

    @rule(pick=picks, size=sizes, percent=percents)
    def hold(self, pick, size, percent):
        if not (lease := self.working(pick, "plan", "work", "review")):
            return
        ask, keys = Ask(MODEL, size, 5000, 2, 10), self.run_of(lease).limit_keys
        [outcome] = self.db.write(turns.commit, [turns.Write(lease, hold=turns.HoldRequest(new_id(), keys, ask))])
        if outcome.hold:
            self.calls[lease] = outcome.hold, outcome.hold.micros * percent // 100
            self.bill.update(dict.fromkeys(keys, self.calls[lease][1]))
        elif outcome.attention:
            self.db.write(leased_runs.check_in, lease)
        elif self.db.write(out_of_budget.run_out, lease, ask):
            self.reached["run out"] += 1

    @rule(pick=picks, size=sizes, percent=percents, unacknowledged=st.booleans())
    def settle(self, pick, size, percent, unacknowledged):
        if not self.calls:
            self.hold(pick, size, percent)
        if not (lease := one(self.calls, pick)):
            return
        (hold, cost), current = self.calls.pop(lease), self.is_current(lease)
        bill = hold.estimate() | {"cost_micros": cost, "output_tokens": 1, "metering": "measured"}
        write = turns.Write(lease, [new_step(states.StepType.THOUGHT, **bill)], settle=hold)
        for write.repeated in (False, True)[: 1 + unacknowledged]:
            assert self.db.write(turns.commit, [write])[0].lost != current
        self.reached["settle" if current else "settle late"] += 1

    @rule(pick=picks, well=st.sampled_from([True, True, False]))
    def finish(self, pick, well):
        if lease := self.working(pick, "work", "plan"):
            if well:
                self.db.write(leased_runs.finish_all, [(lease, "The end.")])
            else:
                self.db.write(leased_runs.fail, lease, "The end.")

    @rule(backwards=st.booleans())
    def finish_together(self, backwards):
        self.working(0, "work")
        free = [(each, "The end.") for each in self.leases if each not in self.calls and self.is_current(each)]
        if len(free) > 1:
            self.db.write(leased_runs.finish_all, free[::-1] if backwards else free)
            self.reached["finish together"] += 1

    @rule(pick=picks, passed=st.booleans())
    def verify(self, pick, passed):
        if not self.working(pick, "review") and (lease := self.working(pick, "work")):
            self.db.write(leased_runs.finish_all, [(lease, "The end.")])
        if lease := self.working(pick, "review"):
            self.db.write(verdicts.give, lease, passed, "Looked.")
            self.reached["verify"] += 1

    @rule(pick=picks)
    def expire(self, pick):
        if lease := one(filter(self.is_current, self.calls or self.leases), pick):
            self.db.write(Tx.update, t.runs, lease.run_id, lease_expires_at=0)
            assert self.db.read(recovery.lapsed) == {lease}
            self.db.write(recovery.expire, lease)
            self.db.write(recovery.expire, lease)
            assert not self.is_current(lease)
            self.reached["expire"] += 1

    @rule(pick=picks)
    def write_with_a_stale_lease(self, pick):
        if lease := one((each for each in self.leases if not self.is_current(each)), pick):
            before = self.run_of(lease)
            write = turns.Write(lease, [new_note("stale")], started=new_id(), answer="stale")
            assert self.db.write(turns.commit, [write])[0].lost
            with contextlib.suppress(LeaseLost):
                self.db.write(leased_runs.finish_all, [(lease, "stale")])
            assert self.run_of(lease) == before
            self.reached["stale"] += 1

    @rule(pick=picks, operation=st.sampled_from([tasks.cancel, tasks.retry]))
    def cancel_or_retry(self, pick, operation):
        if task := one(rows(self.db, t.tasks, t.tasks.c.parent_task_id.is_not(None))[::-1], pick):
            self.attempt(operation, task.id)

    @rule(choice=st.sampled_from(["resume", "raise", "raise", "pause", "cancel"]))
    def steer(self, choice):
        if choice == "raise":
            cap = self.db.read(Tx.get, t.goals, self.goal_id).budget_micros
            self.attempt(goals.resume, self.goal_id, Budgeted(budget=(cap + 30_000) / 1e6))
        elif choice != "cancel" or len(self.leases) > 4:  # an early cancel would leave the other rules nothing to do
            self.attempt(getattr(goals, choice), self.goal_id)

    @invariant()
    def the_books_balance_and_nothing_is_orphaned(self):
        assert findings(self.db) == []

    @invariant()
    def the_bill_is_within_the_books_and_the_books_within_every_cap(self):
        for limit in rows(self.db, t.limits, t.limits.c.cap_micros.is_not(None)):
            assert self.bill[limit.id] <= limit.spent_micros + limit.held_micros
            assert limit.spent_micros + limit.held_micros + limit.earmarked_micros <= limit.cap_micros

    @invariant()
    def final_states_stay(self):
        for table, live in ((t.runs, states.LIVE_RUN), (t.tasks, states.LIVE_TASK), (t.goals, states.LIVE_GOAL)):
            for row in rows(self.db, table):
                if (table, row.id) in self.final or row.status not in live:
                    assert self.final.setdefault((table, row.id), row.status) == row.status

    @invariant()
    def work_is_approved_unblocked_single_and_checked(self):
        by_id = {task.id: task for task in rows(self.db, t.tasks)}
        at_work = [run.task_id for run in rows(self.db, t.runs, t.runs.c.role == "work") if not run.finished_at]
        assert len(at_work) == len(set(at_work))
        assert all(by_id[task_id].approved_at for task_id in at_work)
        assert all(by_id[dep.after_id].status == "done" for dep in rows(self.db, t.task_deps) if dep.task_id in at_work)
        passed = {(verdict.task_id, verdict.attempt) for verdict in rows(self.db, t.verdicts) if verdict.passed}
        for task in by_id.values():
            if task.status == "done":
                assert task.verified == bool(task.verifier_config_json) == ((task.id, task.attempts) in passed)


def test_operations_in_any_order_keep_the_invariants(db, provider):
    reached, wanted = Counter(), {"plan", "approvals.approve", "settle", "verify", "expire", "stale", "tasks.cancel"}
    wanted.add("finish together")
    quick = settings(
        max_examples=EXAMPLES,
        stateful_step_count=40,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )

    for number in range(5):  # a few walks can miss an operation, and then prove nothing about it
        run_state_machine_as_test(seed(number)(lambda: Machine(db, reached)), settings=quick)
        if reached.keys() >= wanted:
            break

    print(reached)
    assert reached.keys() >= wanted
