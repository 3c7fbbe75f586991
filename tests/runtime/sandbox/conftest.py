import asyncio
from types import SimpleNamespace

import pytest

from remit.domain.errors import RemitError
from remit.domain.masking import Masker
from remit.runtime import sandbox
from remit.runtime.core.transcript import Transcript
from remit.runtime.tools import files
from remit.workspaces import snapshots
from remit.workspaces.copies import Copy
from remit.workspaces.store import Store


class Attempt:
    """A private copy of a folder as it is now, with as much of a run as commands and file tools need."""

    def __init__(self, db, folder, protected=()):
        self.store = Store(db.settings, "user", folder)
        self.manifest, self.base = snapshots.first(self.store)
        self.copy = self.another("attempt", self.base)
        self.context = SimpleNamespace(
            copy=self.copy,
            workdir=lambda: folder,
            settings=db.settings,
            runtime=SimpleNamespace(db=db, tool_threads=None),
            run=SimpleNamespace(workdir=str(folder), workspace="copy"),
            grant=SimpleNamespace(skills=()),
            protected=protected,
            owner_is_admin=True,
            masker=Masker(),
            transcript=Transcript(),
        )

    def another(self, name, tree, **options):
        return Copy.take(self.store, self.manifest, tree, name, base=self.base, **options)

    def run(self, script, copy=None, **options):
        return asyncio.run(sandbox.run_shell(sandbox.Site.of(self.context, copy), script, 60, **options)).output

    def do(self, *calls):
        """The outputs of calls to the file tools, with `!` before an error."""
        return [self._call(*each) for each in calls]

    def _call(self, name, arguments):
        tool = next(each for each in files.TOOLS if each.name == name)
        try:
            output = asyncio.run(tool.run(self.context, tool.parse(arguments)))
        except RemitError as error:
            return f"!{error.message}"
        return getattr(output, "text", output)

    def changed(self):
        return sorted(self.store.differences(self.base, self.copy.snapshot()))


@pytest.fixture
def attempt_in(db):
    return lambda folder, **options: Attempt(db, folder, **options)
