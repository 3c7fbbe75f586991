"""Remit through its Python API, with its defaults: every step committed, every call held against a budget.

Variant `goal` runs the same work as the tasks of one goal, on one shared budget.
"""

import harness  # isort: skip

import os
from contextlib import asynccontextmanager

from remit import Agent, Remit, tool


@asynccontextmanager
async def peer(args):
    os.environ.update(OPENAI_BASE_URL=args.base_url, OPENAI_API_KEY=harness.API_KEY)

    @tool(idempotent=True)
    async def lookup(key: str) -> str:
        """Look a key up."""
        return harness.tool_output(args)

    agent = Agent("bench", model="openai-chat:" + harness.MODEL, tools=[lookup])
    limits = {"budget": 5000, "max_steps": args.turns + 5}
    async with Remit(args.db) as remit:

        async def run(run_id, prompt):
            return (await remit.run(agent, prompt, **limits)).final_answer

        async def run_all(prompts):
            tasks = [{"key": f"t{n}", "title": prompt, "agent": "bench"} for n, prompt in enumerate(prompts)]
            goal = await remit.delegate("Fleet", agents=[agent], tasks=tasks, **limits)
            return [task.result for task in goal.tasks]

        query = harness.PRAGMAS if harness.sqlite_path(args) else harness.SYNCHRONOUS_COMMIT
        fsync = await remit.read(lambda tx, _: tx.connection.exec_driver_sql(query).scalar())
        yield run_all if args.variant == "goal" else run, fsync


if __name__ == "__main__":
    harness.main("remit", peer, ("default", "goal"))
