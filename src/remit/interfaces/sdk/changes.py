"""The Python API's diffs, applies and undos."""

from remit.domain.errors import Invalid
from remit.interfaces.applying import carry_out
from remit.interfaces.sdk.local import Connection, blocking
from remit.services.core import views
from remit.services.operations import diffs
from remit.services.operations.applies import Action, Applied
from remit.services.operations.diffs import Diff

Work = views.GoalSummary | views.RunSummary | int | str


class Changes(Connection):
    """An integer is a goal's id, and a string a run's."""

    async def diff(
        self, work: Work | views.Task | None = None, *, task: int | None = None, attempt: int | None = None
    ) -> Diff:
        """What a goal, a task or a run changed. A task's id goes in `task`. `data` is what `git apply` takes."""
        if isinstance(work, views.Task):
            task, work = work.id, None
        if work is None and task is not None:
            return await self.read(diffs.of_task, task, attempt)
        if work is None or task is not None or attempt is not None:
            raise Invalid("Name one goal, run or task. Only a task has attempts.")
        ref = work if isinstance(work, int | str) else work.id
        return await (self.read(diffs.of_run, ref) if isinstance(ref, str) else self.read(diffs.of_goal, ref))

    async def apply(self, work: Work, *, branch: str | None = None) -> Applied:
        """Merge the change into the folder, or commit it to a new `branch`.

        A conflict raises a `RemitError` with the code `files_conflict`, and nothing is written.
        """
        return await self._carry_out(work, "apply", branch)

    async def undo(self, work: Work) -> Applied:
        """Take an applied change out of the folder, around your own edits. A conflict is as for `apply`."""
        return await self._carry_out(work, "undo", None)

    async def _carry_out(self, work: Work, action: Action, branch: str | None) -> Applied:
        ref = work if isinstance(work, int | str) else work.id
        async with self._opened() as opened:
            done = await carry_out(
                opened.storage, opened.actor, "run" if isinstance(ref, str) else "goal", ref, action, branch
            )
        return done.or_raise()

    diff_sync = blocking(diff)
    apply_sync = blocking(apply)
    undo_sync = blocking(undo)
