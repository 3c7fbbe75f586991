"""Progress on standard error: a live tree and meter at a terminal, and plain lines otherwise."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from datetime import datetime
from operator import itemgetter
from typing import Protocol

from rich.console import Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from remit.domain import clock
from remit.domain.errors import Unavailable
from remit.domain.states import Wait
from remit.domain.text import one_line
from remit.insight import activity
from remit.interfaces.cli.render import work as render
from remit.interfaces.cli.render.terminal import err, say, spend, text
from remit.runtime.core.context import Runtime
from remit.runtime.worker.feed import Feed
from remit.services.core.actors import Actor
from remit.services.operations import goals, runs
from remit.store.async_database import Storage

_SECONDS = 0.2
_QUIET = ("task.approved", "task.in_progress", "task.proposed", "agent.proposed")


class Watcher(Protocol):
    async def update(self, live: Live | None) -> None: ...


class RunWatcher:
    def __init__(self, runtime: Runtime, actor: Actor, run_id: str, known_steps: int) -> None:
        self._storage, self._actor, self._run_id = runtime.storage, actor, run_id
        self._feed = Feed(runtime)
        self._feed.follow(run_id, known_steps, with_text=err.is_terminal)
        self._awaited = ""  # the trouble of a provider that was last printed
        self._saying = ""  # the end of the reply that is arriving
        self._spinner = Spinner("dots")

    async def update(self, live: Live | None) -> None:
        for event in await self._feed.read():
            self._saying = (self._saying + event.text)[-err.width * err.height :] if event.type == "text" else ""
            if event.type == "step" and event.step.step_type != "final_answer":
                say(render.step_label(event.step), one_line(render.step_text(event.step), 200))
                self._awaited = "" if event.step.turn else self._awaited
        run = await self._storage.read(runs.summary, self._actor, self._run_id)
        # The worker tells of a run that is parked, but a program waits with its call open.
        is_stalled = run.status == "running" and run.waiting_for == Wait.PROVIDER
        if is_stalled and not live and run.reason and run.waiting_on != self._awaited:
            self._awaited = run.waiting_on or ""
            say(run.reason)
        if live:
            spent = spend(run.cost_micros, run.input_tokens + run.output_tokens, run.estimated_micros)
            if run.status == "running":
                spent += f" · {(await self._storage.read(activity.of_run, self._actor, run.id)).doing}"
            self._spinner.update(text=text(run.reason or spent, "dim"))
            # Only what fits on the screen can be erased, to make way for the answer on standard output.
            lines = text(self._saying).wrap(err, err.width)[-max(1, err.height - 4) :] if self._saying else []
            live.update(Group(*lines, self._spinner))


class GoalWatcher:
    def __init__(self, storage: Storage, actor: Actor, goal_id: int, cursor: str | None) -> None:
        self._storage, self._actor, self._goal_id, self._cursor = storage, actor, goal_id, cursor
        self._spinner = Spinner("dots")
        self._latest = ""
        self._began = clock.now()
        self._printed: dict[str, int] = {}  # the index of the last call that was printed, by run

    async def update(self, live: Live | None) -> None:
        more, lines, moved = True, [], []
        while more:
            page = await self._storage.read(goals.channel, self._actor, self._goal_id, self._cursor, 1000)
            for message in page.items:
                self._cursor, self._latest = str(message.id), one_line(message.body, 300)
                if message.kind.startswith(("budget", "provider", "breaker", "message", "check.kept")) or not (
                    live or message.kind in _QUIET
                ):
                    sender = f"{message.sender}: " if message.kind == "message" else ""
                    lines.append((message.created_at, sender + self._latest))
                if message.task_id:
                    moved.append(message.task_id)
            more = page.next is not None
        # A quick run may have come and gone since the last look, so plain lines also cover the tasks with news.
        also = [] if live else list(dict.fromkeys(moved))[-activity.MAX_RUNS :]
        now = (await self._storage.read(activity.of_goal, self._actor, self._goal_id, also)).items
        for _, line in sorted(lines + ([] if live else self._new_calls(now)), key=itemgetter(0)):
            say(line)
        if live:
            goal = await self._storage.read(goals.get, self._actor, self._goal_id)
            planning = goal.status == "draft" and not goal.tasks
            self._spinner.update(
                text=text("The coordinator is planning." if planning else self._latest[: err.width - 4], "dim")
            )
            tree, doing = render.goal_tree(goal, max(3, err.height // 3 - 3)), map(_doing, now[: err.height // 5])
            live.update(Group(tree, *doing, render.meter(goal), self._spinner))

    def _new_calls(self, now: list[activity.Activity]) -> list[tuple[datetime, str]]:
        lines = []
        for run in now:
            for call in run.calls:
                if call.created_at >= self._began and call.step_index > self._printed.get(run.run_id, -1):
                    self._printed[run.run_id] = call.step_index
                    lines.append((call.created_at, f"  #{run.task_id} {run.agent}: {call.doing}"))
        return lines


def _doing(run: activity.Activity) -> Text:
    who = text(f"#{run.task_id} {run.agent}: ", "cyan")
    return Text.assemble(who, text(run.doing), no_wrap=True, overflow="ellipsis")


class Display:
    """Keeps a watcher's progress on the screen. Use it with `async with`."""

    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._live: Live | None = None
        self._screen, self._finished = asyncio.Lock(), asyncio.Event()

    async def __aenter__(self) -> "Display":
        self._show()
        self._task = asyncio.create_task(self._keep_up())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._finished.set()
        try:
            await self._task
        finally:
            self._hide()

    @contextlib.asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        """Leave the screen to a question. What happens meanwhile is printed afterwards."""
        async with self._screen:
            await self._watcher.update(self._live)
            self._hide()
            try:
                yield
            finally:
                self._show()

    def _show(self) -> None:
        if err.is_terminal:  # a new one each time, since an old one would erase as many lines as it last drew
            self._live = Live(console=err, transient=True, redirect_stdout=False)
            self._live.start()

    def _hide(self) -> None:
        if self._live:
            self._live.stop()

    async def _keep_up(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            async with self._screen:
                last, began = self._finished.is_set(), loop.time()
                with contextlib.suppress(Unavailable):
                    await self._watcher.update(self._live)
            if last:
                return
            # A huge tree is drawn less often, so that drawing never takes much from the work.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._finished.wait(), max(_SECONDS, 5 * (loop.time() - began)))
