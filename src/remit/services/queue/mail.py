"""Messages to runs and tasks. A run reads them before its next model call."""

from typing import Any

from remit.domain.states import Role, StepType, Wait
from remit.services.core import messages, vault
from remit.services.core.actors import Actor
from remit.services.core.steps import append_steps, new_step
from remit.services.queue.runs import live_runs
from remit.services.queue.waiting import end_sleep
from remit.store import tables as t
from remit.store.transaction import Row, Tx


def deliver_mail(tx: Tx, run: Row) -> None:
    """Turn a locked run's unread mail into steps."""
    if mail := messages.unread(tx, messages.address(run)):
        steps = [
            new_step(
                StepType.MESSAGE,
                content=each.body,
                extra={"sender": each.sender or "remit", "from_agent": each.sender_agent_id is not None},
            )
            for each in mail
        ]
        append_steps(tx, run.id, steps)
        tx.update_many(t.messages, [{"_id": each.id, "delivered_at": tx.now} for each in mail])


_R = t.runs.c


def mail_run(tx: Tx, run: Row, text: str, sender: Actor | None = None, *, copy: bool = False) -> Row:
    """Write to a locked, live run. A `copy` of something that the channel already shows stays out of it."""
    channel_id = None if copy else messages.channel_of(tx, run.goal_id)
    about = {"task_id": run.task_id, "run_id": run.id, "sender": sender, "recipient": messages.address(run)}
    message = messages.post(tx, run.user_id, channel_id, "message", vault.masker(tx, run.user_id).text(text), **about)
    _nudge(tx, run)
    return message


def mail_task(tx: Tx, goal: Row, task_id: int, text: str, sender: Actor, *, copy: bool = False) -> None:
    """Write to a task of a locked goal. Its present attempt reads it, or else its next."""
    body = vault.masker(tx, goal.owner_user_id).text(text)
    about: dict[str, Any] = {"task_id": task_id, "sender": sender, "recipient": f"task:{task_id}"}
    messages.post(tx, goal.owner_user_id, None if copy else goal.channel_id, "message", body, **about)
    for run in live_runs(tx, _R.task_id == task_id, _R.role == Role.WORK.value):
        _nudge(tx, run)


def _nudge(tx: Tx, run: Row) -> None:
    """However many messages pile up, the run reads them in one wake."""
    run = tx.update(t.runs, run.id, attention=True)
    if run.waiting_for == Wait.HEARTBEAT:
        end_sleep(tx, run, "A message came.")
