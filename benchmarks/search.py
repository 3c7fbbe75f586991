"""`search_files` beside `git grep`, in a repository of 15,000 files made from the standard library's source."""

import asyncio
import contextlib
import itertools
import os
import statistics
import subprocess
import sysconfig
from pathlib import Path

from benchmarks.kit import clean_home, median_ms, report
from remit import Remit
from tests.support.provider import KEY, Provider
from tests.support.tools import use

FILES, FILE_BYTES, TIMES = 15_000, 10_000, 5
QUERIES = {
    "plain text": ({"query": "def monthrange"}, ["-iF"]),
    "no match": ({"query": "quokka_total"}, ["-iF"]),
    "regex": ({"query": r"def (month|week)\w+\(", "regex": True}, ["-P"]),
    "regex without a literal": ({"query": r"[A-Z]{9}_\d{6}", "regex": True}, ["-P"]),
}


def make_repository(folder):
    library = Path(sysconfig.get_path("stdlib"))
    source = b"".join(path.read_bytes() for path in sorted(library.glob("*.py")))
    starts = itertools.cycle(range(0, len(source) - FILE_BYTES, FILE_BYTES))
    for number, start in zip(range(FILES), starts, strict=False):
        path = folder / f"package{number // 500}/part{number // 20}/module{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source[start : start + FILE_BYTES].decode(errors="ignore"))
    (folder / ".gitignore").write_text("*.pyc\nbuild/\n")
    subprocess.run("git init -q && git add -A", shell=True, cwd=folder, check=True)


def git_grep_ms(options, query):
    return median_ms(lambda: subprocess.run(["git", "grep", "-n", *options, query], capture_output=True), TIMES)


async def measure(provider):
    async with Remit() as remit:
        for name, (arguments, options) in QUERIES.items():
            steps = await use(remit, provider, *[("search_files", arguments)] * TIMES, tools=["search_files"])
            assert not any(step.is_error for step in steps)
            ours = statistics.median(step.latency_ms for step in steps)
            git = git_grep_ms(options, arguments["query"])
            report({name: f"{ours} ms, git grep {git} ms, {ours / git:.1f} times"})


with clean_home() as scratch, contextlib.closing(Provider()) as model:
    (project := scratch / "project").mkdir()
    make_repository(project)
    os.chdir(project)
    os.environ.update(OPENAI_BASE_URL=f"{model.url}/v1", OPENAI_API_KEY=KEY)
    asyncio.run(measure(model))
