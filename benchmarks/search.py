"""`search_files` beside `git grep`, in a repository of 15,000 files made from the standard library's source."""

import asyncio
import contextlib
import os
import statistics
import subprocess

from benchmarks.kit import clean_home, make_repository, median_ms, report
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
    make_repository(project, FILES, FILE_BYTES)
    os.chdir(project)
    os.environ.update(OPENAI_BASE_URL=f"{model.url}/v1", OPENAI_API_KEY=KEY)
    asyncio.run(measure(model))
