"""Third-party programs from npm, at pinned versions, kept between runs of the tests."""

import fcntl
import shutil
import subprocess
from pathlib import Path

import platformdirs

CACHE = platformdirs.user_cache_path("remit") / "test-programs"


def installed(package):
    """The folder of its programs."""
    folder = CACHE / Path(package).name
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{folder.name}.lock").open("w") as lock:  # tests in several processes may ask at once
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            draft = folder.with_name(f"{folder.name}.draft")
            shutil.rmtree(draft, ignore_errors=True)
            subprocess.run(["npm", "install", "--prefix", draft, "--no-audit", "--no-fund", package], check=True)
            draft.rename(folder)
    return folder / "node_modules/.bin"
