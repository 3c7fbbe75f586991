"""Programs whose agent is made for one tenant. As an `--app`, this has a namesake that was made for another."""

import asyncio
from pathlib import Path

from remit import Agent, Context, Remit, tool
from tests.support import effects
from tests.support.waiting import until


def clerk_of(tenant):
    @tool(idempotent=True)
    def note(context: Context) -> str:
        effects.append(line := f"{tenant}, in {context.data['city']}", wait_for="go")
        return line

    return Agent("clerk", system_prompt=f"Serve {tenant}.", tools=[note])


clerk = clerk_of("bob")


def start(kind):
    if kind == "run":
        Remit().run_sync(clerk_of("ann"), "Go.", context={"city": "Oslo"})
    else:
        tasks = [{"key": "a", "title": "A", "agent": "clerk"}, {"key": "b", "title": "B", "after": ["a"]}]
        Remit().delegate_sync("Go.", agents=[clerk_of("ann")], tasks=tasks, context={"city": "Oslo"})


def give_up():
    """Cancel a run once the file `go` exists, and stay alive."""

    async def main():
        async with Remit() as remit:
            awaiting = asyncio.create_task(remit.run(Agent("idler"), "Go."))
            await until(Path("go").exists)
            awaiting.cancel()
            await asyncio.Event().wait()

    asyncio.run(main())
