"""The index study: two queries at a million steps on PostgreSQL, under EXPLAIN ANALYZE, with and without indexes."""

import statistics

from benchmarks.kit import clean_home, empty_databases, report
from benchmarks.seed import run_id, seed
from remit.settings import Settings
from remit.store import tables as t
from remit.store.database import Database

TRACE = "SELECT * FROM steps WHERE run_id = '{}' ORDER BY step_index"
BY_INPUT = """SELECT * FROM steps WHERE tool_input @> '{"path": "src/file-7919.py"}'"""
REPEATS = 9


def _explain(connection, query):
    """The median time with a warm cache, and one run's plan."""
    timed = f"EXPLAIN (ANALYZE, TIMING OFF, FORMAT JSON) {query}"
    times = [connection.exec_driver_sql(timed).scalar()[0]["Execution Time"] for _ in range(REPEATS + 1)]
    plan = connection.exec_driver_sql(f"EXPLAIN (ANALYZE, BUFFERS, COSTS OFF, TIMING OFF, SUMMARY OFF) {query}")
    return f"{statistics.median(times[1:]):.3f} ms", "".join(f"\n    {line}" for line in plan.scalars())


def study(db, runs):
    trace = TRACE.format(run_id(runs // 2))
    with db.engine.connect() as connection:  # never committed, so the schema comes back as it was
        sql = connection.exec_driver_sql
        sql("ALTER TABLE steps DROP CONSTRAINT uq_steps_run_id_step_index")
        for index in t.steps.indexes:
            index.drop(connection)
        for title, query, index in (
            ("trace", trace, None),
            ("trace", trace, "(run_id, step_index)"),
            ("trace", trace, "(step_index, run_id)"),
            ("tool input", BY_INPUT, None),
            ("tool input", BY_INPUT, "USING gin (tool_input jsonb_path_ops) WHERE tool_input IS NOT NULL"),
        ):
            if index:
                sql(f"CREATE INDEX studied ON steps {index}")
            time, plan = _explain(connection, query)
            size = sql("SELECT pg_size_pretty(pg_relation_size(to_regclass('studied')))").scalar()
            yield f"{title}, {index or 'no index'}", f"{time}{f', index of {size}' if size else ''}{plan}"
            sql("DROP INDEX IF EXISTS studied")


def measure(runs=100_000):
    with (
        clean_home() as folder,
        empty_databases(folder) as new,
        Database(Settings.load(database_url=new("postgres"))) as db,
    ):
        seed(db, runs)
        yield from study(db, runs)


if __name__ == "__main__":
    report(measure())
