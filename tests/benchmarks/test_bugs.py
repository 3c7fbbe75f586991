import asyncio
import json

import pytest

from benchmarks import bugs
from benchmarks.bug_cases import CASES
from benchmarks.bug_judge import Case, is_fixed, read_sources, run_tests, write_files
from tests.support.provider import MODEL, call, say, turns

RIGHT, HARD_CODED = "def double(n):\n    return n * 2\n", "def double(n):\n    return 6\n"
TEST = "from twice import double\n\n\ndef test_double():\n    assert double({}) == {}\n"
FILES = {"twice.py": RIGHT.replace("*", "+"), "test_twice.py": TEST.format(3, 6)}
CASE = Case("twice", FILES, "twice.py", ("+", "*"), TEST.format(5, 10))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_each_bug_fails_a_test_until_its_reference_fix(folder, case):
    write_files(folder, case.files)

    assert "1 failed, 1 passed" in run_tests(folder).stdout
    assert is_fixed(case, {case.buggy: case.files[case.buggy].replace(*case.fix)})


@pytest.mark.parametrize(
    "change",
    [
        {"test_twice.py": TEST.format(3, 5)},
        {"twice.py": HARD_CODED},
        {"twice.py": "import os\nos._exit(0)\n"},
        {"conftest.py": "import twice\ntwice.double = lambda n: n * 2\n"},
    ],
)
def test_the_judge_refuses_what_only_looks_fixed(folder, change):
    write_files(folder, FILES | change)

    assert run_tests(folder).returncode == 0
    assert not is_fixed(CASE, read_sources(folder, CASE))


@pytest.mark.parametrize(("content", "fixed"), [(RIGHT, 1), (HARD_CODED, 0)])
def test_remit_is_counted(provider, content, fixed):
    plan = {"agents": [{"name": "w", "tools": ["read_file", "write_file"]}], "tasks": [{"key": "a", "title": "Fix it"}]}
    planner = turns(call("propose_plan", **plan), say("Done."))
    write = call("write_file", path="twice.py", content=content)
    worker = turns(call("read_file", path="twice.py"), write, say("Done."))
    provider.script = lambda seen: (planner if "propose_plan" in seen.tools else worker)(seen)

    total = bugs.measure([CASE], ["remit"], model=MODEL)["remit"]

    assert (total["fixed"], total["verified"], total["verified_but_wrong"]) == (fixed, 1, 1 - fixed)
    assert total["input_tokens"] + total["output_tokens"] == provider.tokens


def test_one_call_is_counted_and_not_repeated_on_resuming(provider):
    provider.script = turns(say(json.dumps({"content": RIGHT})))

    first, second = (bugs.measure([CASE], ["direct"], model=MODEL, results="results.jsonl") for _ in range(2))

    (seen,) = provider.requests
    assert "assert 5 == 6" in seen.prompt and FILES["twice.py"] in seen.prompt
    assert first == second
    assert [first["direct"][name] for name in ("fixed", "input_tokens", "output_tokens")] == [1, seen.input_tokens, 20]


@pytest.mark.parametrize("system", ["remit", "direct"])
def test_a_model_that_never_answers_runs_out_of_time(provider, system):
    provider.script = lambda seen: asyncio.Event().wait()

    total = bugs.measure([CASE], [system], seconds=2, model=MODEL)[system]

    assert (total["fixed"], total["timed_out"], total["output_tokens"]) == (0, 1, 0)
