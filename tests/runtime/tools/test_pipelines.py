"""A failing stage fails a check, and a stage that was only cut off doesn't."""

import subprocess

import pytest

from remit.runtime.tools import pipelines

# Tests that print more than a pipe holds, and have their result only after that.
SUITE = "sh -c 'seq 100000; exit {}'"
IN_PYTHON = "python -S -c 'import sys; [print(n) for n in range(100000)]; sys.exit({})'"


def run(script):
    done = subprocess.run(["bash", "-c", script], capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=60)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("false | tail -5", 1),
        ("true | (exit 3) | cat", 3),
        ("cd . && ls missing 2>&1 | tail -1 && echo next", 2),
        ("false |& cat", 1),
        ("false |\n  cat # the end", 1),
        ("for n in 1 2; do false | cat || exit 4; done", 4),
        ("if false | cat; then true; else exit 5; fi", 5),
        ('out="$(false | cat)" && echo "$out"', 1),
        ("f() { false | cat; }; f", 1),
        ("case a in a|b) false | cat;; esac", 1),
        ("set -e; { false; true; } | cat; true", 1),
        ("sh -c 'kill -9 $$' | cat", 137),
        (f"{SUITE.format(3)} | head -1", 3),
        (f"{IN_PYTHON.format(3)} | grep -q 1", 3),
        ("yes | head -1 && false", 1),
        ("seq 2 | while read n; do echo ok; sleep 0.05; echo more; exit 8; done | grep -q ok", 8),
        ("{ exec > log; false; } | cat", 1),
        ("sh -c 'false | tail -1'", 1),
        ("cd . && CI=1 timeout 9 bash -ec 'ls missing 2>&1 | tail -1' | cat", 2),
        ('code=9; /bin/sh -c "(exit $code) | tail -1"', 9),
        (r'sh -c "echo \"a|b\" | grep c | cat"', 1),
        ("""bash -c "sh -c 'false | cat'" """, 1),
        ("""bash -c 'sh -c "false | cat"'""", 1),
        ("yes | head -1 | grep -q n", 1),
        ("! (echo FAILED; false) | grep -q FAILED", 1),
        ("! ( (echo FAILED; false) | grep -q FAILED )", 1),
        ("! sh -c '(echo FAILED; false) | grep -q FAILED'", 1),
        ("{ (echo FAILED; false) | grep -q FAILED; } && exit 7; true", 7),
        ("(echo FAILED; false) | grep -q FAILED; test $? -ne 0", 1),
        ("if sh -c 'false | tail'; then true; else exit 5; fi", 5),
        ("if (echo FAILED; false) | grep -q FAILED; then exit 6; fi", 6),
        ("(echo FAILED; false) | grep -q FAILED && exit 7; true", 7),
    ],
)
def test_a_failing_stage_fails_it(command, code):
    assert run(pipelines.strict(command))[0] == code


@pytest.mark.parametrize(
    "command",
    [
        "yes | head -1",
        "true && yes | head -1 && seq 1000000 | grep -q 5 && echo reached",
        "set -e; yes|tr y n|head -1; echo reached",
        "while :; do echo y 2>/dev/null; sleep 0.01; done | head -1",
        "echo ready > log; tail -f log | grep -q ready",
        f"{SUITE.format(0)} | head -1",
        f"{IN_PYTHON.format(0)} 2>/dev/null | head -1",
        'first=$(yes | head -1) && again="$(yes "a|b" | head -1)" && echo $first $again',
        "false | cat || true",
        "test $(grep nothing /dev/null | wc -l) = 0",
        "! grep nothing /dev/null | grep -v allowed",
        "(exit 3); echo $? | cat",
        "echo 'a|b' \"c|d\" e\\|f $((1 | 2)) $'g\\'|' `echo h | cat` | cat >| out; cat out",
        "x='a|b'; [[ a =~ ^(a|b)$ || -z $x ]] && echo ${x//|/-} | cat",
        "cat <<'END' | tr a b\na | 'a\nEND\necho after | cat",
        "cat <<< 'a|b' | cat &> out; diff <(yes | head -1) <(echo y)",
        "seq 3 | while read n; do echo $n | cat; done | head -2",
        "python -S -c 'while True: print(\"y\" * 1000)' 2>/dev/null | head -1",
        r"""sh -c 'yes | head -1 && echo "$0 b" | cat' a""",
        'word=y; bash -c "yes $word | head -1" | cat',
        "echo sh -c 'false | cat'; sh -c 'echo \"a|b\"'",
        "((1 | 2)) && (echo a | cat)|(cat)",
    ],
)
def test_anything_else_runs_as_the_shell_would_run_it(command):
    assert run(pipelines.strict(command)) == (0, run(command)[1])
