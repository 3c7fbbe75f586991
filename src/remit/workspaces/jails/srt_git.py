"""Git under srt, in a repository whose config holds credentials.

srt can only deny that file, and git stops at a config that it can't read. So git is led to a folder of links to the
repository, with the cleaned config among them.
"""

import os
import shlex
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from remit.workspaces.jails.base import Mount
from remit.workspaces.repositories import repository_of

# Setting the variable for the whole command would capture the repositories that its tests make.
_WRAPPER = """#!/bin/sh
while [ "$1" = -C ] && [ $# -gt 1 ]; do cd "$2" || exit 128; shift 2; done
top=$(pwd -P)
while [ -n "$top" ] && [ ! -e "$top/.git" ]; do top=${{top%/*}}; done
case " $* " in *" init "* | *" clone "* | *" --git-dir"*) top= ;; esac
case $top in
{cases}
esac
exec {git} "$@"
"""


def wrap(place: Path, mounts: Iterable[Mount], cwd: Path, env: Mapping[str, str]) -> dict[str, str]:
    """Writes what it takes in `place`, and returns the variables that put it to use."""
    configs = [each for each in mounts if each.kind == "replace" and each.content and each.path.name == "config"]
    configs = [each for each in configs if (each.path.parent / "HEAD").is_file()]
    if not (configs and (git := shutil.which("git", path=env.get("PATH")))):
        return {}
    own, cases = repository_of(cwd), []
    for number, config in enumerate(configs):
        common, links = config.path.parent, place / f"git-{number}"
        links.mkdir()
        (links / "config").write_bytes(config.content)
        for entry in (each for each in common.iterdir() if each.name != "config"):
            (links / entry.name).symlink_to(entry)
        top = own.top if own and own.common_dir == common else common.parent
        cases.append(f"{shlex.quote(str(top))}) export GIT_COMMON_DIR={shlex.quote(str(links))} ;;")
    (wrapper := place / "bin/git").parent.mkdir()
    wrapper.write_bytes(os.fsencode(_WRAPPER.format(cases="\n".join(cases), git=shlex.quote(git))))
    wrapper.chmod(0o755)
    return {"PATH": f"{wrapper.parent}{os.pathsep}{env['PATH']}"}
