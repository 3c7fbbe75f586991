"""The audit must notice each kind of damage. Other tests show that it finds none in sound books."""

import sqlalchemy as sa

from remit.insight import audit
from tests.support.books import findings
from tests.support.formats import fill

WAITING = "waiting_for = 'approval'"
DAMAGE = {
    "UPDATE runs SET cost_micros = cost_micros + 1": "has cost_micros",
    "UPDATE runs SET input_tokens = 0": "has input_tokens",
    "DELETE FROM steps WHERE step_type = 'tool_result'": "has a gap in its steps",
    "UPDATE tasks SET spent_micros = 7": "Task 1 has spent_micros = 7",
    "UPDATE limits SET spent_tokens = 7 WHERE id = 'goal:1'": "Limit goal:1 has spent_tokens = 7",
    "UPDATE limits SET spent_micros = 7 WHERE id LIKE 'agent:%@%'": "has spent_micros = 7",
    "UPDATE limits SET held_micros = 7": "has held_micros = 7",
    "UPDATE limits SET earmarked_micros = 7": "has earmarked_micros = 7",
    "UPDATE limits SET parent_id = 'goal:1' WHERE id LIKE 'task:%'": "its budget is still earmarked",
    "INSERT INTO holds (id, run_id, limit_keys, model, input_tokens, output_tokens, created_at) "
    "SELECT id, id, limit_keys, model, 1, 1, created_at FROM runs": "still holds money",
    f"UPDATE runs SET status = 'running', lease_expires_at = 1 WHERE {WAITING}": "has lost its worker",
    "UPDATE runs SET lease_expires_at = 1": "isn't running, but has a lease",
    "DELETE FROM approvals WHERE status = 'pending'": "an approval that nobody is asked for",
    f"UPDATE runs SET goal_id = 1 WHERE {WAITING}": "outlived its goal. Cancel it",
    "UPDATE runs SET task_id = NULL WHERE goal_id = 2": "no run works on it",
    "UPDATE tasks SET status = 'approved' WHERE key = 'add'": "isn't claimed, but a run works on it",
    "UPDATE tasks SET status = 'awaiting_verification' WHERE key = 'add'": "a verdict that nobody will give",
    "UPDATE tasks SET goal_id = 1 WHERE key = 'add'": "outlived its goal.",
    "UPDATE tasks SET blockers = 7": "miscounts the tasks",
}


def test_each_kind_of_damage_is_found(db):
    fill(db)
    assert findings(db) == []

    for statement, problem in DAMAGE.items():
        with db.writing() as tx:
            tx.snapshot()
            tx.execute(sa.text(statement))
            assert any(problem in found for check in audit.audit(tx) for found in check.problems), statement
            tx.connection.rollback()
