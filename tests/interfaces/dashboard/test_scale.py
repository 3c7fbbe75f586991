"""No page's work in Python grows with the installation. benchmarks/pages.py times them at a million steps."""

import pytest
import sqlalchemy as sa

from benchmarks.seed import run_id, seed

RUNS = 4000
LISTS = ("/", "/inbox", "/goals", "/goals/1", "/runs", "/runs?status=failed", "/agents", "/agents/agent-3", "/evals")
OTHERS = ("/insights?since=all", "/tasks/5", f"/runs/{run_id(50)}", "/settings")
PAYLOADS = {"tool_input", "tool_output", "content"}


@pytest.fixture
def seeded(db):
    seed(db, RUNS)


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)  # its driver counts the rows that it fetches
def test_pages_fetch_few_rows_and_lists_no_payloads(seeded, api, db):
    client, fetched = api.client(), []

    @sa.event.listens_for(db.engine, "after_cursor_execute")
    def note(connection, cursor, *_):
        if cursor.description:
            fetched.append((cursor.rowcount, {column.name for column in cursor.description}))

    for path in (*LISTS, *OTHERS):
        fetched.clear()
        assert client.get(path).status_code == 200, path
        assert 0 < sum(count for count, _ in fetched) < RUNS / 4, path
        assert path in OTHERS or not any(columns & PAYLOADS for _, columns in fetched), path
