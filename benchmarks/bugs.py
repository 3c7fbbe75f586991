"""How many small bugs Remit fixes, beside mini-swe-agent and a single call to the same model.

Each system has the same time for each bug, on one warm model server. What is on disk when it stops, or when its
time is up, is judged by the original tests and held-out ones. Tokens are those of the calls that were answered.
With the embedded model, a whole run takes over an hour.
"""

import argparse
import contextlib
import importlib
import json
import os
import runpy
import shutil
import sqlite3
import subprocess
import tempfile
import threading
import time
import urllib.request
from pathlib import Path

from benchmarks.bug_judge import BIN, is_fixed, jail, make_repository, read_sources, run_tests
from benchmarks.kit import PEERS, peer_python, report
from remit import Remit
from remit.providers import catalog, local
from remit.settings import Settings

GOAL, CHECK = "Fix the failing tests", "pytest -q"
FILE_SCHEMA = {
    "type": "object",
    "properties": {"content": {"type": "string"}},
    "required": ["content"],
    "additionalProperties": False,
}


def chat(model, prompt, seconds, **options):
    body = {"model": model.name, "messages": [{"role": "user", "content": prompt}], "temperature": 0, **options}
    headers = {"Authorization": f"Bearer {model.api_key}", "Content-Type": "application/json"}
    request = urllib.request.Request(f"{model.base_url}/chat/completions", json.dumps(body).encode(), headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=seconds) as response:
        return json.load(response)


def ready_model(spec):
    """The model, once its server is loaded and has dropped any call that the last attempt abandoned."""
    settings = Settings.load()
    model = catalog.resolve(spec, settings)
    if spec.partition(":")[0] == catalog.EMBEDDED_MODEL.partition(":")[0]:
        model = local.start(model, settings)
        time.sleep(2)  # llama.cpp looks for closed connections once a second
        chat(model, "Hello", 900, max_tokens=1)  # answered only after the batch that it is reading
    return model


def tokens(usages):
    return {
        "input_tokens": sum(each["prompt_tokens"] for each in usages),
        "output_tokens": sum(each["completion_tokens"] for each in usages),
    }


def mini_python():
    return peer_python(".venv-mini", "requirements-mini.txt")


def with_remit(case, folder, model, seconds):
    database = folder.with_name("remit.db")
    goal = Remit(f"sqlite:///{database}").delegate_sync(
        GOAL, verify=CHECK, budget=2, auto_approve=True, workdir=folder, model=model.spec, timeout=seconds
    )
    with contextlib.closing(sqlite3.connect(database)) as db:
        # An abandoned call is booked at its worst case, and no system counts those.
        answered = "SELECT total(input_tokens), total(output_tokens) FROM steps WHERE metering = 'measured'"
        read, written = db.execute(answered).fetchone()
    return {"input_tokens": int(read), "output_tokens": int(written), "verified": goal.verified, "reason": goal.reason}


def with_mini_swe_agent(case, folder, model, seconds):
    (usage := folder.with_name("usage.jsonl")).touch()
    order = {
        "task": f"{GOAL}. They are run with: {CHECK}",
        "model": model.name,
        "url": model.base_url,
        "key": model.api_key or "unused",
        "jail": jail(folder),
        "usage": str(usage),
        "trajectory": str(folder.with_name("trajectory.json")),
    }
    env = {"PATH": os.environ["PATH"], "HOME": str(folder.parent), "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    env["LITELLM_MODE"] = "PRODUCTION"  # or it loads any .env file that it finds
    command, given = [mini_python(), PEERS / "peer_mini_swe_agent.py"], json.dumps(order).encode()
    with folder.with_name("peer.log").open("w") as log, contextlib.suppress(subprocess.TimeoutExpired):
        done = subprocess.run(command, input=given, env=env, cwd=folder, stdout=log, stderr=log, timeout=seconds)
        if done.returncode and not usage.read_text():  # a peer that can't start must not score as one that lost
            raise RuntimeError(f"mini-swe-agent failed before its first reply:\n{Path(log.name).read_text()[-2000:]}")
    return tokens([json.loads(line) for line in usage.read_text().splitlines()])


def with_one_call(case, folder, model, seconds):
    prompt = (
        f"{GOAL}.\n\nThe output of `{CHECK}`:\n{run_tests(folder).stdout}\n"
        f"The file {case.buggy}:\n{case.files[case.buggy]}\n"
        'Reply with the whole corrected file, as JSON: {"content": "..."}'
    )
    shape = {"type": "json_schema", "json_schema": {"name": "file", "strict": True, "schema": FILE_SCHEMA}}
    try:
        reply = chat(model, prompt, seconds, response_format=shape, max_tokens=512)  # several times any file
    except TimeoutError:
        return tokens([])
    folder.with_name("call.json").write_text(json.dumps({"prompt": prompt, "reply": reply}, indent=2))
    with contextlib.suppress(ValueError):  # a reply that was cut off fixes nothing
        (folder / case.buggy).write_text(json.loads(reply["choices"][0]["message"]["content"])["content"])
    return tokens([reply["usage"]])


SYSTEMS = {"remit": with_remit, "mini-swe-agent": with_mini_swe_agent, "direct": with_one_call}


def attempt(system, case, scratch, model, seconds):
    shutil.rmtree(scratch, ignore_errors=True)  # left by an attempt that was stopped
    make_repository(folder := scratch / "project", case)
    at_the_limit = {}
    timer = threading.Timer(seconds, lambda: at_the_limit.update(read_sources(folder, case)))
    began = time.monotonic()
    timer.start()
    try:
        result = SYSTEMS[system](case, folder, model, seconds)
    finally:
        timer.cancel()
        timer.join()
    took = round(min(time.monotonic() - began, seconds), 1)
    fixed = is_fixed(case, at_the_limit or read_sources(folder, case))
    if "verified" in result:
        result["verified"] = result["verified"] and not at_the_limit
        result["verified_but_wrong"] = result["verified"] and not fixed
    return {"fixed": fixed, "seconds": took, "timed_out": bool(at_the_limit), **result}


def load_cases(source):
    return runpy.run_path(source)["CASES"] if source.endswith(".py") else importlib.import_module(source).CASES


def select(cases, only):
    """Cases by name, by position from 1, or by a range of positions such as 1-4."""
    chosen = {}
    for word in only:
        first, _, last = word.partition("-")
        if first.isdigit() and (last or first).isdigit():
            found = [case for at, case in enumerate(cases, 1) if int(first) <= at <= int(last or first)]
        else:
            found = [case for case in cases if case.name == word]
        if not found:
            raise SystemExit(f"No bug matches {word!r}. Give a name, or positions within 1-{len(cases)}.")
        chosen |= {case.name: case for case in found}
    return list(chosen.values())


def totals(rows):
    names = ("fixed", "verified", "verified_but_wrong", "timed_out", "input_tokens", "output_tokens", "seconds")
    return {"bugs": len(rows)} | {name: round(sum(row[name] for row in rows)) for name in names if name in rows[0]}


def measure(cases, systems=None, seconds=300, model=catalog.EMBEDDED_MODEL, keep=None, results=None):
    """The totals of each system, over these cases and any in `results` with the same model and time limit."""
    systems, terms = systems or list(SYSTEMS), {"model": model, "limit": seconds}
    if "mini-swe-agent" in systems:
        mini_python()  # installed before any clock starts
    os.environ["PATH"] = f"{BIN}{os.pathsep}{os.environ['PATH']}"
    with tempfile.TemporaryDirectory(prefix="remit-bugs-") as scratch:
        (results := Path(results or f"{scratch}/results.jsonl")).touch()
        rows = [row for row in map(json.loads, results.read_text().splitlines()) if terms.items() <= row.items()]
        for system in systems:
            for case in cases:
                if any((row["system"], row["bug"]) == (system, case.name) for row in rows):
                    continue
                place = Path(keep or scratch, system, case.name).resolve()
                result = attempt(system, case, place, ready_model(model), seconds)
                rows.append({"system": system, "bug": case.name, **terms, **result})
                with results.open("a") as file:
                    print(json.dumps(rows[-1]), file=file)
                result.pop("reason", None)  # it may quote the bug
                report({f"{system}, {case.name}": result})
    return {system: totals(own) for system in SYSTEMS if (own := [row for row in rows if row["system"] == system])}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--system", action="append", dest="systems", choices=SYSTEMS, help="By default, all.")
    parser.add_argument("--only", nargs="+", action="extend", help="Names, or positions such as 3 or 1-4.")
    parser.add_argument("--seconds", type=float, default=300.0, help="The time for each bug.")
    parser.add_argument("--model", default=catalog.EMBEDDED_MODEL, help="One that speaks Chat Completions.")
    parser.add_argument("--cases", default="benchmarks.bug_cases", help="A module or .py file with a list CASES.")
    parser.add_argument("--keep", help="Leave each attempt in KEEP/SYSTEM/BUG, replacing what is there.")
    parser.add_argument("--results", help="Add a JSON line for each attempt, and skip those already there.")
    options = vars(parser.parse_args())
    cases, only = load_cases(options.pop("cases")), options.pop("only")
    report(measure(select(cases, only) if only else cases, **options))
