"""A broken check can be run again."""

import pytest

from remit.domain.errors import Conflict
from remit.services.operations import approvals
from tests.support.provider import say
from tests.support.shell import sqlite_only
from tests.support.teams import FAILS, agent, asked, crew, find, only_approval, plan, task, verdict

BY_BOB = {"agent": "bob"}
PAIR = [agent("ann"), agent("bob")]


@pytest.mark.parametrize("written", [plan(task("a", verifier=BY_BOB)), plan(task("a"), verifier=BY_BOB)])
async def test_the_question_is_withdrawn_and_no_attempt_is_used(remit, provider, written):
    provider.script = crew(review=say("I have no opinion."))
    goal = await remit.delegate({**written, "agents": PAIR}, auto_approve=True)
    question = await only_approval(remit)
    provider.script = crew(review=verdict(True))

    await remit.recheck(question.task_id)
    with pytest.raises(Conflict, match="hasn't ended yet"):
        await remit.recheck(question.task_id)
    goal = await remit.resume(goal)

    assert (goal.status, goal.verified, len(asked(provider, "a"))) == ("completed", True, 1)
    assert (await remit.read(approvals.get, question.id)).status == "cancelled"


@sqlite_only
async def test_a_rejection_is_not_a_broken_check(remit):
    goal = await remit.delegate(plan(task("a", verifier=FAILS, max_attempts=1)))

    with pytest.raises(Conflict, match="tasks retry"):
        await remit.recheck(find(goal, "a").id)
