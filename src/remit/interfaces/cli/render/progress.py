"""Progress on standard error: a live tree and meter at a terminal, and plain lines otherwise."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Protocol

from rich.console import Group
from rich.live import Live
from rich.spinner import Spinner

from remit.domain.errors import Unavailable
from remit.domain.text import one_line
from remit.interfaces.cli.render import work as render
from remit.interfaces.cli.render.terminal import err, say, spend, text
from remit.services.core.actors import Actor
from remit.services.operations import goals, runs
from remit.store.async_database import Storage

_SECONDS = 0.2
_QUIET = ("task.approved", "task.in_progress", "task.proposed", "agent.proposed")


class Watcher(Protocol):
    async def update(self, live: Live | None) -> None: ...


class RunWatcher:
    def __init__(self, storage: Storage, actor: Actor, run_id: str, known_steps: int) -> None:
        self._storage, self._actor, self._run_id = storage, actor, run_id
        self._cursor = str(known_steps - 1) if known_steps else None
        self._spinner = Spinner("dots")

    async def update(self, live: Live | None) -> None:
        for step in (await self._storage.read(runs.steps, self._actor, self._run_id, self._cursor)).items:
            self._cursor = str(step.step_index)
            if step.step_type != "final_answer":
                say(render.step_label(step), one_line(render.step_text(step), 200))
        if live:
            run = await self._storage.read(runs.summary, self._actor, self._run_id)
            self._spinner.update(
                text=text(run.reason or spend(run.cost_micros, run.input_tokens + run.output_tokens), "dim")
            )
            live.update(self._spinner)


class GoalWatcher:
    def __init__(self, storage: Storage, actor: Actor, goal_id: int, cursor: str | None) -> None:
        self._storage, self._actor, self._goal_id, self._cursor = storage, actor, goal_id, cursor
        self._spinner = Spinner("dots")
        self._latest = ""

    async def update(self, live: Live | None) -> None:
        more = True
        while more:
            page = await self._storage.read(goals.channel, self._actor, self._goal_id, self._cursor, 1000)
            for message in page.items:
                self._cursor, self._latest = str(message.id), one_line(message.body, 300)
                if message.kind.startswith(("budget", "breaker", "message")) or not (live or message.kind in _QUIET):
                    say(f"{message.sender}: " if message.kind == "message" else "", self._latest)
            more = page.next is not None
        if live:
            goal = await self._storage.read(goals.get, self._actor, self._goal_id)
            planning = goal.status == "draft" and not goal.tasks
            self._spinner.update(
                text=text("The coordinator is planning." if planning else self._latest[: err.width - 4], "dim")
            )
            live.update(Group(render.goal_tree(goal, max(3, err.height // 2 - 4)), render.meter(goal), self._spinner))


@contextlib.asynccontextmanager
async def watching(watcher: Watcher) -> AsyncIterator[None]:
    live = Live(console=err, transient=True, redirect_stdout=False) if err.is_terminal else None
    finished = asyncio.Event()

    async def keep_up() -> None:
        loop = asyncio.get_running_loop()
        while True:
            last, began = finished.is_set(), loop.time()
            with contextlib.suppress(Unavailable):
                await watcher.update(live)
            if last:
                return
            # A huge tree is drawn less often, so that drawing never takes much from the work.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(finished.wait(), max(_SECONDS, 5 * (loop.time() - began)))

    with live or contextlib.nullcontext():
        task = asyncio.create_task(keep_up())
        try:
            yield
        finally:
            finished.set()
            await task
