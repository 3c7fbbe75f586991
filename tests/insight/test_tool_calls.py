import pytest
import sqlalchemy as sa

from benchmarks.seed import seed
from remit.domain.errors import Invalid
from remit.insight import tool_calls

CALLS = [
    ("read", {"path": "a.txt", "limit": 5}),
    ("read", {"path": "b.txt", "limit": "5"}),
    ("write", {"path": "a.txt", "options": {"force": True, "depth": 1}}),
    ("write", {"path": "x=y' OR '1'='1 é%", "mode": None, "tags": ["a.txt"]}),
]
FINDS = [
    (None, [], [3, 2, 1, 0]),
    ("read", [], [1, 0]),
    (None, ["path=a.txt"], [2, 0]),
    ("write", ["path=a.txt"], [2]),
    (None, ["limit=5"], [1, 0]),
    (None, ["limit=5.0"], [0]),
    (None, ["limit=5", "path=b.txt"], [1]),
    (None, ["options.force=true"], [2]),
    (None, ["options.force=1"], []),
    (None, ["options.depth=true"], []),
    (None, ["mode=null"], [3]),
    (None, ["path=x=y' OR '1'='1 é%"], [3]),
    (None, ["tags=a.txt"], []),
    (None, ["path=A.TXT"], []),
    ("re\0ad", ["path=\0"], []),
]


async def test_calls_are_found_by_tool_and_input_alike_on_both_databases(remit):
    made = [{"function": {"name": name, "arguments": arguments}} for name, arguments in CALLS]
    await remit.import_recordings([{"case": "c", "messages": [{"role": "assistant", "tool_calls": made}]}])

    for tool, inputs, expected in FINDS:
        assert [step.step_index for step in (await remit.find_steps(tool, inputs)).items] == expected, inputs
    first = await remit.find_steps(limit=3)
    assert [step.step_index for step in (await remit.find_steps(cursor=first.next)).items] == [0]
    for bad in ("path", "=x", "a..b=1", 'a"b=1'):
        with pytest.raises(Invalid, match="KEY=VALUE"):
            await remit.find_steps(inputs=[bad])


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_a_search_by_input_uses_the_gin_index(db):
    owner, sent = seed(db, 2000), []
    sa.event.listen(db.engine, "before_cursor_execute", lambda *given: sent.append(given[2:4]))

    assert db.read(tool_calls.page, owner, inputs=["path=src/file-7919.py"]).items

    statement, parameters = next(each for each in sent if "@>" in each[0])
    with db.engine.connect() as connection:
        plan = connection.exec_driver_sql(f"EXPLAIN {statement}", parameters).scalars().all()
    assert "ix_steps_tool_input" in "\n".join(plan)
