"""Writing to runs that are programs."""

import asyncio

import pytest

from remit.domain.errors import Conflict
from remit.services.operations import runs
from tests.runtime.harnesses.program.test_presets import answering, both
from tests.support.harnesses import program
from tests.support.shell import sqlite_only
from tests.support.waiting import until

pytestmark = sqlite_only


@both
async def test_a_coding_cli_reads_what_is_said_to_its_run(remit, folder, harness):
    wait = "open('begun', 'w'); wait_for_file('go')"
    agent = answering(
        harness, "sys.stdin.read()", before=wait, tools=["shell", "write_file"], autonomy_tier="autonomous"
    )
    run = await remit.run(agent, "Go.", detach=True)
    working = asyncio.create_task(remit.resume(run))
    await until((folder / "begun").exists)

    await remit.write(runs.say, run.id, "Use metric units.")
    (folder / "go").touch()

    assert "Use metric units." in (await working).final_answer


async def test_any_other_program_cannot_be_written_to(remit):
    run = await remit.run(program("cat"), "Go.", detach=True)

    with pytest.raises(Conflict, match="no way to read a message"):
        await remit.write(runs.say, run.id, "Hello.")
