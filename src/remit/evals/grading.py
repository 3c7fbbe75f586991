"""Seeing an eval through: its folders beforehand, and each trial's score as its run ends.

Workers execute the runs like any others. Scoring keeps no state of its own, so any process can take it up again.
"""

import asyncio
import os
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from remit.domain.consent import Request, runs_its_input
from remit.domain.errors import Forbidden, Invalid
from remit.domain.ids import new_id
from remit.domain.masking import Masker
from remit.evals import results, trials
from remit.evals.cases import EvalSpec
from remit.evals.trials import Ended
from remit.evals.views import Eval
from remit.runtime import sandbox
from remit.runtime.sandbox import limits
from remit.runtime.tools import blame, consent
from remit.runtime.worker.worker import Worker
from remit.services.core import vault
from remit.services.core.actors import Actor
from remit.services.core.leases import Scope
from remit.settings import Settings
from remit.store.async_database import Storage, through_outages

VERIFY_SECONDS = 300
_POLL_SECONDS, _SLOWEST_POLL_SECONDS = 0.1, 2
_REASON_CHARS = 1000
Progress = Callable[[int], object]  # is told how many trials are left


class Folders:
    """A fresh folder for each trial, holding its case's files. They are removed if the block fails.

    They are made before the runs are queued, since a worker may take one at once.
    """

    def __init__(self, settings: Settings, spec: EvalSpec) -> None:
        self._files = {new_id(): case.files for case in spec.cases for _ in range(spec.trials)}
        self._root = settings.workspaces_dir

    async def __aenter__(self) -> list[str]:
        """The ids for the runs."""
        try:
            await asyncio.to_thread(self._make)
        except OSError as error:
            self._remove()
            raise Invalid(f"A trial's files can't be written in {self._root}: {error.strerror}.") from None
        return list(self._files)

    async def __aexit__(self, failure: object, *_: object) -> None:
        if failure and failure is not asyncio.CancelledError:  # after a cancel, the runs may be queued all the same
            await asyncio.to_thread(self._remove)

    def _make(self) -> None:
        for run_id, files in self._files.items():
            for name, content in files.items():
                path = self._root / run_id / name
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content.encode())

    def _remove(self) -> None:
        for run_id in (run_id for run_id, files in self._files.items() if files):
            shutil.rmtree(self._root / run_id, ignore_errors=True)


async def run_and_score(worker: Worker, actor: Actor, eval_id: int, progress: Progress | None = None) -> Eval:
    """Work on the eval's runs in this process and score them, until all have ended or wait."""
    storage = worker.runtime.storage
    scope = Scope(run_ids=set(await storage.read(trials.unscored_runs, eval_id)))
    following = asyncio.create_task(worker.follow(scope))
    try:
        await score(storage, actor, eval_id, progress, until=following)
        await following
    finally:
        following.cancel()
    return await storage.read(results.get, actor, eval_id)


async def score(
    storage: Storage, actor: Actor, eval_id: int, progress: Progress | None = None, *, until: asyncio.Future[None]
) -> None:
    """Score trials as they end. Return when all are scored, or when none is ready and `until` is done."""
    masker = await storage.read(vault.masker, actor.user_id)
    room = asyncio.Semaphore(os.cpu_count() or 1)

    async def verified(trial: Ended) -> Ended | None:
        """None while it waits for a person."""
        if trial.verify:
            async with room:
                if request := await _consent_request(storage, actor, masker, trial, trial.verify):
                    given = await storage.write(trials.ask_consent, trial.id, request)
                    if not given:
                        return None if given is None else trials.refused(trial)
                return await _verify(storage.db.settings, actor, masker, trial, trial.verify)
        return trial

    async def next_batch() -> int | None:
        if not (batch := await storage.read(trials.ended, eval_id)):
            return None
        scored = list(filter(None, await asyncio.gather(*map(verified, batch))))
        return await storage.write(trials.record, actor, eval_id, scored)

    idle = 0
    while True:
        last, left = until.done(), await through_outages(next_batch)
        idle = idle + 1 if left is None else 0
        if left is not None and progress:
            progress(left)
        if left == 0 or (left is None and (last or not await storage.read(trials.is_open, eval_id))):
            return
        await asyncio.wait([until], timeout=min(idle * _POLL_SECONDS, _SLOWEST_POLL_SECONDS))


async def _consent_request(
    storage: Storage, actor: Actor, masker: Masker, trial: Ended, command: str
) -> Request | None:
    if not (problem := consent.problem(storage.db.settings, actor.is_admin)):
        return None
    change = await consent.change_in(storage, Path(trial.workdir), masker)
    answer = trial.answer if runs_its_input(command) else None
    return Request(command, problem, change, answer=answer) if change or answer else None


async def _verify(settings: Settings, actor: Actor, masker: Masker, trial: Ended, command: str) -> Ended:
    """The trial, with why the command rejects it, if it does. One that hits a limit gives no verdict."""
    folder = Path(trial.workdir)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        site = sandbox.Site(settings, folder.resolve(), actor.is_admin, masker)
        done = await sandbox.run_shell(site, command, VERIFY_SECONDS, stdin=trial.answer.encode())
    except (Forbidden, Invalid, OSError) as error:
        trial.score["reason"] = f"verify could not be run: {error}"
        return trial
    is_full = bool(done.exit_code and blame.no_space(settings, done.output))
    done = replace(done, exceeded=limits.out_of_space(settings)) if is_full else done
    trial.score["reason"] = _rejection(done)
    return replace(trial, has_verdict=False) if done.exceeded else trial


def _rejection(done: sandbox.Finished) -> str | None:
    ending = done.output[-_REASON_CHARS:].strip()
    if done.exceeded:
        return f"verify {done.exceeded} {ending}".strip()
    if done.exit_code is None:
        return f"verify ran past {VERIFY_SECONDS} s. {ending}".strip()
    what = "could not be run" if done.exit_code in sandbox.CANNOT_RUN else "failed"
    return f"verify {what} (exit {done.exit_code}). {ending}".strip() if done.exit_code else None
