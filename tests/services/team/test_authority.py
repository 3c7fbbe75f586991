"""A seeded property: whatever is proposed, approved and edited, authority only narrows.

What each agent may use is read from where the runtime reads it, and compared with the stored configs as plain sets.
"""

import itertools
import random
from collections import Counter

import pytest
import sqlalchemy as sa

from remit.domain.errors import RemitError
from remit.domain.grants import TIERS
from remit.domain.specs import AgentSpec, GoalSpec, PlanSpec, Subtasks, TaskSpec
from remit.domain.states import LIVE_RUN, StepType
from remit.services.core import access
from remit.services.core.leases import lock_run
from remit.services.core.steps import append_steps, new_step
from remit.services.execution import leased_runs, team_tools
from remit.services.operations import agents, approvals, goals
from remit.services.planning import proposals
from remit.services.queue.runs import live_runs
from remit.services.team import authority, roster
from remit.store import tables as t
from tests.support.provider import MODEL
from tests.support.teams import SPAWNS, plan, task

TOOLS = ["read_file", "write_file", "calculate", "shell", "fetch_url"]
SECRETS = ["ONE", "TWO", "THREE"]
DEPTH = 2
WORKING = t.runs.c.role == "work"


class World:
    def __init__(self, db, owner, seed):
        self.db, self.owner, self.random = db, owner, random.Random(seed)
        self.granted = {"tools": {*self.random.sample(TOOLS, 4), *SPAWNS}, "secrets": set(SECRETS)}
        self.tier = self.random.choice(TIERS[1:])
        founder = {"name": "founder", "autonomy_tier": self.tier, **{k: sorted(v) for k, v in self.granted.items()}}
        self.goal_id = db.write(goals.create, owner, GoalSpec(**plan(agents=[founder], max_spawn_depth=DEPTH))).id
        self.first_founder = db.read(access.agent, owner, "founder")
        self.keys = (f"t{n}" for n in itertools.count())
        db.write(self.propose_plan, PlanSpec(tasks=[task(next(self.keys), "founder") for _ in range(2)]))
        db.write(self.approve)

    def propose_plan(self, tx, spec):
        return proposals.propose_plan(tx, tx.get(t.goals, self.goal_id), spec, standing=False)

    def replan(self, tx):
        hired = AgentSpec(name="hire", **self.config(self.first_founder))
        return self.propose_plan(tx, PlanSpec(agents=[hired], tasks=[task(next(self.keys), "hire")]))

    def pick(self, tx, table, *where):
        found = tx.all(sa.select(table).where(*where).order_by(table.c.id))
        return self.random.choice(found[-6:]) if found else None

    def config(self, near):
        """Mostly a little less than `near` lists, and sometimes more."""

        def some(has, others):
            kept = [name for name in has if self.random.random() < (0.97 if name in SPAWNS else 0.85)]
            return kept + self.random.sample(others, self.random.random() < 0.15)

        tier = near.autonomy_tier if self.random.random() < 0.7 else self.random.choice(TIERS)
        model = "openai-chat:gpt-4o" if self.random.random() < 0.05 else MODEL
        tools, secrets = some(near.tool_scope_json, TOOLS), some(near.secrets_json, SECRETS)
        return {"tools": tools, "secrets": secrets, "autonomy_tier": tier, "model": model}

    def propose(self, tx):
        run = self.pick(tx, t.runs, t.runs.c.status.in_(LIVE_RUN), WORKING)
        config = self.config(tx.get(t.agents, run.agent_id))
        spec = AgentSpec(name=self.random.choice(["kid", "founder", "aide"]), **config)
        return proposals.propose_agent(tx, tx.get(t.goals, self.goal_id), run, spec, "")

    def approve(self, tx):
        if not (approval := self.pick(tx, t.approvals, t.approvals.c.status == "pending")):
            return None
        before = tx.count(t.agents)
        approvals.approve(tx, self.owner, approval.id)
        if tx.count(t.agents) > before:
            child = tx.first(sa.select(t.agents).order_by(t.agents.c.id.desc()))
            self.check(tx, child, child.tool_scope_json, child.secrets_json, child.autonomy_tier)
            assert child.model == tx.get(t.agents, child.parent_agent_id).model == MODEL
        return approval

    def delegate(self, tx):
        child = self.pick(tx, t.agents, t.agents.c.parent_agent_id.is_not(None))
        run = child and self.pick(tx, t.runs, t.runs.c.agent_id == child.parent_agent_id, WORKING)
        if not run:
            return None
        call = new_step(StepType.TOOL_CALL, tool_name="create_subtasks")
        run = append_steps(tx, lock_run(tx, run.id, run.task_id, run.goal_id).id, [call])
        team_tools.create_subtasks(tx, run, call, Subtasks(tasks=[TaskSpec(**task("part", child.name))]))
        return child

    def edit(self, tx):
        agent = self.pick(tx, t.agents, ~t.agents.c.is_coordinator)
        config = self.config(agent)
        key = self.random.choice(["tools", "secrets", "autonomy_tier"])
        everything = {"tools": TOOLS + SPAWNS, "secrets": [*SECRETS, "FOUR"], "autonomy_tier": "autonomous"}
        value = (everything if self.random.random() < 0.3 else config)[key]
        return agents.edit(tx, self.owner, agent.name, {key: value})

    def check(self, tx, agent, tools, secrets, tier):
        assert set(tools) <= self.granted["tools"] and set(secrets) <= self.granted["secrets"]
        assert TIERS.index(tier) <= TIERS.index(self.tier)
        generations = 0
        above = agent
        while above:
            if not above.is_coordinator:  # it hands out the goal's grant, which is checked above
                assert set(tools) <= set(above.tool_scope_json) and set(secrets) <= set(above.secrets_json)
                assert TIERS.index(tier) <= TIERS.index(above.autonomy_tier)
            above, generations = tx.find(t.agents, above.parent_agent_id), generations + 1
        assert agent.spawn_depth == generations - 1 <= DEPTH

    def check_all(self, tx):
        """What each agent's next run would get, and what each live run has now."""
        for agent in roster.members(tx, self.goal_id):
            grant = authority.acting(tx, agent, tx.get(t.goals, self.goal_id))
            self.check(tx, agent, grant.tools, grant.secrets, grant.tier)
        for run in live_runs(tx, WORKING):
            grant = leased_runs.snapshot(tx, run, run.step_count).grant
            self.check(tx, tx.get(t.agents, run.agent_id), grant.tools, grant.secrets, grant.tier)


@pytest.mark.parametrize("seed", range(4))
def test_no_sequence_of_proposals_approvals_and_edits_widens_authority(db, owner, seed):
    world, outcomes = World(db, owner, seed), Counter()

    for action in world.random.choices(
        [world.propose, world.replan, world.approve, world.delegate, world.edit], [4, 2, 4, 2.5, 1.5], k=120
    ):
        try:
            outcomes[action.__name__] += db.write(action) is not None
        except RemitError:
            outcomes["refused"] += 1
            continue
        db.write(world.check_all)

    assert all(outcomes[name] >= 3 for name in ("propose", "replan", "approve", "delegate", "edit", "refused")), (
        outcomes
    )
    assert db.read(lambda tx: tx.exists(t.agents.c.spawn_depth >= 2))
