"""Goals that change files, and looking at a folder."""

import asyncio

from tests.support import teams
from tests.support.provider import Reply, say


def coder(name="ann", *more, **settings):
    tools = ("read_file", "write_file", "edit_file", "move_file", "delete_file", "shell", *more)
    return teams.agent(name, *tools, autonomy_tier="autonomous", **settings)


def job(*tasks, **more):
    return teams.plan(*tasks, **{"agents": [coder()], **more})


def check(cmd, **more):
    return {"kind": "command", "cmd": cmd, **more}


def sh(command):
    return "shell", {"command": command}


def does(*calls):
    """A script that makes one call a turn, and then answers."""
    return lambda seen: Reply(calls=[calls[seen.turn]]) if seen.turn < len(calls) else say("Done.")


def tries(first, later):
    """A script for the first attempt, and one for those after it."""
    return lambda seen: (later if "was not accepted" in seen.prompt else first)(seen)


def when(condition, script, turn=0):
    """Keep the script's reply of that turn back until the condition holds."""

    async def wait(seen):
        while seen.turn == turn and not condition():
            await asyncio.sleep(0.02)
        return script(seen)

    return wait


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and ".git" not in path.relative_to(folder).parts)
    return {str(path.relative_to(folder)): path.read_text() for path in files}


def changed(work):
    return {change.path: change.status for change in work.changes}
