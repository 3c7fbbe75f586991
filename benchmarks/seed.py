"""Fill a database with 100,000 finished runs and a million steps, in SQL: `python -m benchmarks.seed URL [RUNS]`.

They belong to the first user and span 30 days, 20 agents, 4 models and 6 tools. Half are the tasks of completed goals,
500 to a goal, under 5 billing codes. One in 25 failed. A run is four model calls and three tool calls, in ten steps.
"""

import sys
from datetime import timedelta

from remit.domain import clock
from remit.services.operations.users import first_user
from remit.settings import Settings
from remit.store.database import Database

MODELS = ("anthropic:claude-sonnet-5-5", "openai:gpt-6.1-sol", "google:gemini-3.8-flash", "openai-chat:gpt-4o-mini")
TOOLS = ("read_file", "search_files", "calculate", "write_file", "shell", "list_files")
STEPS, AGENTS, TASKS_PER_GOAL, PATHS = 10, 20, 500, 50_000
_GRANT = '{"tools": ["read_file"], "tier": "assisted"}'


def run_id(number):
    return f"01900000-0000-7000-8000-{number:012x}"


def _pick(number, choices):
    cases = " ".join(f"WHEN {index} THEN '{choice}'" for index, choice in enumerate(choices))
    return f"CASE ({number}) % {len(choices)} {cases} END"


def _noise(number, prime, size):
    return f"(({number}) * {prime} % 1000003 % {size})"


class _Sql:
    """The few expressions that the two databases spell differently."""

    def __init__(self, tx, runs):
        self.tx, self.postgres, self.runs = tx, tx.postgres, runs
        self.start = int((clock.now() - timedelta(days=30, minutes=5)).timestamp())

    def numbers(self, count):
        if self.postgres:
            return f"generate_series(0::bigint, {count - 1}) AS numbers(n)"
        upto = f"SELECT 0 WHERE {count} > 0 UNION ALL SELECT n + 1 FROM c WHERE n < {count - 1}"
        return f"(WITH RECURSIVE c(n) AS ({upto}) SELECT n FROM c)"

    def uuid(self, number, kind=0):
        prefix = f"01900000-000{kind}-7000-8000-"
        if self.postgres:
            return f"('{prefix}' || lpad(to_hex({number}), 12, '0'))::uuid"
        return f"printf('{prefix}%012x', {number})"

    def moment(self, run, seconds=0):
        at = f"{self.start} + ({run}) * {30 * 86400} / {self.runs} + {seconds}"
        return f"to_timestamp({at})" if self.postgres else f"datetime({at}, 'unixepoch') || '.000000'"

    def json(self, text):
        return f"({text})::jsonb" if self.postgres else text

    def insert(self, table, source, /, **columns):
        names = ", ".join(f'"{name}"' for name in columns)
        self.run(f"INSERT INTO {table} ({names}) SELECT {', '.join(map(str, columns.values()))} FROM {source}")

    def run(self, statement):
        self.tx.connection.exec_driver_sql(statement.replace("%", "%%") if self.postgres else statement)


def _agents(sql, user):
    lists = ("tool_scope_json", "skills_json", "mcp_servers_json", "subagents_json", "secrets_json", "command_json")
    sql.insert(
        "agents",
        sql.numbers(AGENTS),
        owner_user_id=user,
        name="'agent-' || n",
        config_hash="'hash-' || n",
        model=_pick("n", MODELS),
        system_prompt="'You are brief.'",
        autonomy_tier="'assisted'",
        harness="'builtin'",
        created_at=sql.moment(0),
        **dict.fromkeys(lists, "'[]'"),
    )


def _goals(sql, user, goals):
    """Goal n + 1 has the root task n + 1. The other tasks follow, one for each even run."""
    at = sql.moment(f"n * {2 * TASKS_PER_GOAL}")
    sql.insert("channels", sql.numbers(goals), owner_user_id=user, name="'goal-' || n", created_at=at)
    sql.insert(
        "goals",
        sql.numbers(goals),
        slug="'goal-' || n",
        title="'Goal ' || n",
        description="'Reconcile the ledgers.'",
        owner_user_id=user,
        channel_id="n + 1",
        trace_id=sql.uuid("n", 2),
        status="'completed'",
        max_spawn_depth=3,
        model=f"'{MODELS[0]}'",
        grant_json=f"'{_GRANT}'",
        workdir="'.'",
        protected_json="'[]'",
        max_parallel=8,
        **dict.fromkeys(("created_at", "updated_at", "completed_at"), at),
    )
    sql.insert("limits", "goals", id="'goal:' || id", owner_user_id=user)

    def tasks(count, goal, at, **columns):
        sql.insert(
            "tasks",
            sql.numbers(count),
            goal_id=goal,
            title="'Reconcile ledger ' || n",
            description="'Compare it with the statement.'",
            ancestry_json="'[]'",
            created_by_user_id=user,
            status="'done'",
            max_attempts=3,
            limit_keys=sql.json(f"""'["goal:' || ({goal}) || '"]'"""),
            **dict.fromkeys(("created_at", "approved_at", "started_at", "completed_at"), at),
            **columns,
        )

    tasks(goals, "n + 1", at, key="'root'", is_group="TRUE")
    sql.run("UPDATE goals SET root_task_id = id")
    goal = f"n / {TASKS_PER_GOAL} + 1"
    leaf = {"parent_task_id": goal, "depth": 1, "attempts": 1, "assignee_agent_id": f"2 * n % {AGENTS} + 1"}
    tasks(goals * TASKS_PER_GOAL, goal, sql.moment("2 * n"), key="'t' || n", billing_code="'code-' || (n % 5)", **leaf)


def _tokens(step):
    return f"(400 + {_noise(step, 7919, 6000)})", f"(10 + {_noise(step, 104729, 700)})"


def _runs(sql, user, goals):
    in_goal = f"n % 2 = 0 AND n < {2 * goals * TASKS_PER_GOAL}"
    goal, failed = f"n / {2 * TASKS_PER_GOAL} + 1", "n % 25 = 1"
    calls = [_tokens(f"n * {STEPS} + {index}") for index in (0, 3, 6, 9)]
    read, written = (" + ".join(unit) for unit in zip(*calls, strict=True))
    key = f"CASE WHEN {in_goal} THEN 'goal:' || ({goal}) ELSE 'run:' || {sql.uuid('n')} END"
    sql.insert(
        "runs",
        sql.numbers(sql.runs),
        id=sql.uuid("n"),
        user_id=user,
        agent_id=f"n % {AGENTS} + 1",
        goal_id=f"CASE WHEN {in_goal} THEN {goal} END",
        task_id=f"CASE WHEN {in_goal} THEN {goals} + n / 2 + 1 END",
        role=f"CASE WHEN {in_goal} THEN 'work' ELSE 'solo' END",
        attempt=f"CASE WHEN {in_goal} THEN 1 END",
        status=f"CASE WHEN {failed} THEN 'failed' ELSE 'succeeded' END",
        step_count=STEPS,
        model_calls=4,
        input_tokens=read,
        output_tokens=written,
        cost_micros=f"2 * ({read}) + 10 * ({written})",
        created_at=sql.moment("n"),
        started_at=sql.moment("n"),
        finished_at=sql.moment("n", f"10 + {_noise('n', 7919, 90)}"),
        model=_pick("n", MODELS),
        credential="'openai'",
        harness="'builtin'",
        config_hash=f"'hash-' || (n % {AGENTS})",
        max_steps=50,
        workdir="'.'",
        limit_keys=sql.json(f"""'["' || {key} || '"]'"""),
        config=sql.json(f"""'{{"agent": "agent-' || (n % {AGENTS}) || '", "tools": [], "grant": {_GRANT}}}'"""),
        system_prompt="'You are brief.'",
        prompt="'Reconcile ledger ' || n || ' with its statement, and say what differs.'",
        error=f"CASE WHEN {failed} THEN 'The provider refused the call.' END",
        final_answer=f"CASE WHEN NOT {failed} THEN 'The ledger agrees with its statement.' END",
    )


def _steps(sql):
    index, run = f"n % {STEPS}", f"n / {STEPS}"
    place = f"{index} % 3"  # a thought (which carries the bill), its call, the result
    failed = f"({index} = 9 AND {run} % 25 = 1)"
    read, written = _tokens("n")
    tool = _pick(f"{run} + {index} / 3", TOOLS)

    def billed(value):
        return f"CASE WHEN {place} = 0 THEN {value} END"

    arguments = f"""'{{"path": "src/file-' || {_noise("n", 7919, PATHS)} || '.py", "limit": ' || (n % 7) || '}}'"""
    kinds = _pick(index, ("thought", "tool_call", "tool_result"))
    sql.insert(
        "steps",
        sql.numbers(sql.runs * STEPS),
        id=sql.uuid("n", 1),
        run_id=sql.uuid(run),
        step_index=index,
        step_type=f"CASE WHEN {failed} THEN 'error' WHEN {index} = 9 THEN 'final_answer' ELSE {kinds} END",
        turn=f"CASE WHEN {place} < 2 AND NOT {failed} THEN {index} / 3 + 1 END",
        tool_name=f"CASE WHEN {place} > 0 THEN {tool} END",
        call_step_id=f"CASE WHEN {place} = 2 THEN {sql.uuid('n - 1', 1)} END",
        is_error=f"{failed} OR ({place} = 2 AND n % 31 = 0)",
        model=billed(_pick(run, MODELS)),
        input_tokens=billed(read),
        output_tokens=billed(written),
        cost_micros=billed(f"2 * {read} + 10 * {written}"),
        metering=billed("'measured'"),
        first_tool=f"CASE WHEN {place} = 0 AND {index} < 9 THEN {tool} END",
        latency_ms=f"CASE {place} WHEN 0 THEN 200 + {_noise('n', 611953, 150)} * {_noise('n', 7907, 90)} "
        f"WHEN 2 THEN {_noise('n', 611953, 400)} END",
        started_at=f"CASE WHEN {place} <> 1 THEN {sql.moment(run, index)} END",
        created_at=sql.moment(run, f"{index} + 1"),
        usage=billed(
            sql.json(f"""'{{"prompt_tokens": ' || {read} || ', "completion_tokens": ' || {written} || '}}'""")
        ),
        tool_input=f"CASE WHEN {place} = 1 THEN {sql.json(arguments)} END",
        content=billed("'The next thing to check is whether the totals of this file agree with the statement.'"),
        tool_output=f"CASE WHEN {place} = 2 THEN '{'date,payee,amount 2027-01-04,Acme,12.50 ' * 4}' END",
    )


def _books(sql, user):
    """Balances that agree with the steps, so that `remit doctor` passes."""
    tokens = "input_tokens + output_tokens"
    spent = {"spent_micros": "cost_micros", "spent_tokens": tokens}
    sql.insert("limits", "runs WHERE goal_id IS NULL", id="'run:' || id", owner_user_id=user, **spent)
    sql.run(f"UPDATE tasks SET spent_micros = cost_micros, spent_tokens = {tokens} FROM runs WHERE task_id = tasks.id")
    totals = f"SELECT 'goal:' || goal_id AS name, sum(cost_micros) AS m, sum({tokens}) AS t FROM runs GROUP BY goal_id"
    sql.run(f"UPDATE limits SET spent_micros = m, spent_tokens = t FROM ({totals}) AS totals WHERE name = limits.id")


def seed(db, runs=100_000):
    """Fill an empty database, and return the user who owns it all."""
    owner = first_user(db)
    with db.writing() as tx:
        sql, user, goals = _Sql(tx, runs), f"'{owner.user_id}'", runs // (2 * TASKS_PER_GOAL)
        _agents(sql, user)
        _goals(sql, user, goals)
        _runs(sql, user, goals)
        _steps(sql)
        _books(sql, user)
    with db.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        # What autovacuum, or the last connection to close, would have done by now.
        connection.exec_driver_sql("VACUUM ANALYZE" if db.postgres else "PRAGMA wal_checkpoint(TRUNCATE)")
    db.engine.dispose()
    return owner


if __name__ == "__main__":
    with Database(Settings.load(database_url=sys.argv[1])) as database:
        seed(database, *map(int, sys.argv[2:]))
