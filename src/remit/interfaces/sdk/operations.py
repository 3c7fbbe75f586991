"""The Python API's lists, messages, pauses, retries and secrets."""

from collections.abc import Iterable
from enum import StrEnum
from typing import TypeVar

from remit.domain.errors import Invalid
from remit.domain.parsing import parse
from remit.domain.specs import NewSecret, Said
from remit.domain.states import GoalStatus, RunStatus, TaskStatus
from remit.interfaces.sdk.local import Connection, blocking
from remit.services.core import views
from remit.services.core.paging import DEFAULT_LIMIT
from remit.services.operations import agents, goals, providers, retries, runs, secrets, tasks, write_offs

S = TypeVar("S", bound=StrEnum)
GoalRef = views.GoalSummary | int | str


def _status(kind: type[S], given: str | None) -> S | None:
    try:
        return None if given is None else kind(given)
    except ValueError:
        raise Invalid(f"{given!r} is not a status. Use one of {', '.join(kind)}.") from None


def _goal(given: GoalRef) -> int | str:
    return given.id if isinstance(given, views.GoalSummary) else given


class Operations(Connection):
    """A list comes a page at a time. Pass a page's `next` as the `cursor` to get the one after it."""

    async def list_runs(
        self,
        *,
        status: str | None = None,
        goal: GoalRef | None = None,
        agent: str | None = None,
        thread: str | None = None,
        search: str | None = None,
        cursor: str | None = None,
        limit: int = DEFAULT_LIMIT,
    ) -> views.Page[views.RunSummary]:
        """Newest first, without their steps, and with long texts cut. `search` looks in prompts."""
        return await self.read(
            runs.page,
            status=_status(RunStatus, status),
            goal=None if goal is None else _goal(goal),
            agent=agent,
            thread=thread,
            search=search,
            cursor=cursor,
            limit=limit,
        )

    async def list_goals(
        self, *, status: str | None = None, cursor: str | None = None, limit: int = DEFAULT_LIMIT
    ) -> views.Page[views.GoalSummary]:
        return await self.read(goals.page, _status(GoalStatus, status), cursor, limit)

    async def list_tasks(
        self,
        goal: GoalRef | None = None,
        *,
        status: str | None = None,
        cursor: str | None = None,
        limit: int = DEFAULT_LIMIT,
    ) -> views.Page[views.Task]:
        ref = None if goal is None else _goal(goal)
        return await self.read(tasks.page, ref, _status(TaskStatus, status), cursor, limit)

    async def list_agents(self, *, cursor: str | None = None, limit: int = DEFAULT_LIMIT) -> views.Page[views.Agent]:
        return await self.read(agents.page, cursor, limit)

    async def get_task(self, task_id: int) -> views.TaskDetail:
        return await self.read(tasks.get, task_id)

    async def say(self, work: views.RunSummary | GoalRef, text: str) -> views.Message:
        """Write to a run (by its id, a string) or a goal (an integer). Agents read it before their next model call."""
        ref, said = work if isinstance(work, str | int) else work.id, parse(Said, {"text": text}).text
        return await (self.write(runs.say, ref, said) if isinstance(ref, str) else self.write(goals.say, ref, said))

    async def pause(self, goal: GoalRef) -> views.Goal:
        """Calls in flight finish and are kept, and nothing new starts until you `resume` the goal."""
        if isinstance(goal, views.RunSummary):
            raise Invalid("Only a goal can be paused. To stop a run for now, cancel the asyncio task that awaits it.")
        return await self.write(goals.pause, _goal(goal))

    async def retry(self, task: views.Task | int) -> views.TaskDetail:
        """Queue a failed task again, as a new task. Then `resume` its goal, unless a worker is running."""
        return await self.write(tasks.retry, task.id if isinstance(task, views.Task) else task)

    async def retry_all(
        self, failed: Iterable[views.Task | int] = (), *, goal: GoalRef | None = None
    ) -> retries.Retried:
        """Retry all of some tasks or none of them, or else every failed task of a `goal` that can be retried."""
        ids = [task.id if isinstance(task, views.Task) else task for task in failed]
        spec = parse(retries.Retry, {"ids": ids, "goal": None if goal is None else _goal(goal)})
        return await self.write(retries.retry, spec)

    async def write_off(self, work: views.RunSummary | GoalRef) -> write_offs.Released:
        """Release the estimates of a run (by its id, a string) or a goal (an integer), without resuming it."""
        ref = work if isinstance(work, str | int) else work.id
        return await (
            self.write(write_offs.of_run, ref) if isinstance(ref, str) else self.write(write_offs.of_goal, ref)
        )

    async def set_secret(self, name: str, value: str, *, scope: str | None = None) -> views.Secret:
        """Store a secret, which also answers the requests that wait for it. `scope` is as for `remit secrets set`."""
        secret = parse(NewSecret, {"name": name, "value": value, "scope": scope})
        return await self.write(secrets.set_secret, secret.name, secret.value, secret.scope)

    async def list_secrets(self, *, cursor: str | None = None, limit: int = DEFAULT_LIMIT) -> views.Page[views.Secret]:
        """Their names and scopes, and never their values."""
        return await self.read(secrets.page, cursor, limit)

    async def revoke_secret(self, name: str, *, scope: str | None = None) -> list[views.Secret]:
        """In one scope, or in all of them."""
        return (await self.write(secrets.revoke, name, scope)).items

    async def list_providers(self) -> list[providers.ProviderRoute]:
        """Each endpoint, key and model that is in trouble now."""
        return (await self.read(providers.page)).items

    async def reset_provider(self, name: str) -> list[providers.ProviderRoute]:
        """Forget the trouble of a provider or a model, so that its runs call it again at once."""
        return (await self.write(providers.reset, name)).items

    list_providers_sync = blocking(list_providers)
    reset_provider_sync = blocking(reset_provider)
    list_runs_sync = blocking(list_runs)
    list_goals_sync = blocking(list_goals)
    list_tasks_sync = blocking(list_tasks)
    list_agents_sync = blocking(list_agents)
    get_task_sync = blocking(get_task)
    say_sync = blocking(say)
    pause_sync = blocking(pause)
    retry_sync = blocking(retry)
    retry_all_sync = blocking(retry_all)
    write_off_sync = blocking(write_off)
    set_secret_sync = blocking(set_secret)
    list_secrets_sync = blocking(list_secrets)
    revoke_secret_sync = blocking(revoke_secret)
