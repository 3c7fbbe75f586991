import random
import subprocess

import pytest

from remit.domain import allow_rules
from remit.domain.errors import Invalid
from remit.domain.grants import Grant


def allows(pattern, command):
    return allow_rules.covering([allow_rules.checked(f"shell:{pattern}")], "shell", {"command": command}) is not None


@pytest.mark.parametrize(
    ("pattern", "command"),
    [
        ("pytest *", "pytest"),
        ("pytest *", "  pytest   -q tests/test_*.py::test_é[1]\n"),
        ("pytest *", "pytest -k 'a or (b and c)' -m \"not slow\""),
        ("pytest*", "pytest -q"),
        ("grep *", "grep -E 'a|b$' x"),
        ("git commit -m 'a b'", 'git commit -m "a b"'),
        ("npm run test:*", "npm run test:unit"),
        ("CI=1 npm test *", "CI=1 npm test"),
    ],
)
def test_a_pattern_matches_the_words_of_a_simple_command(pattern, command):
    assert allows(pattern, command)


@pytest.mark.parametrize(
    ("pattern", "command"),
    [
        ("pytest *", "pytest-evil"),
        ("pytest *", "'pytest x'"),
        ("pytest", "pytest -q"),
        ("rm '*'", "rm *"),
        ("rm '?'", "rm ?"),
        ("rm ?", "rm a"),
        ("rm -r '~'", "rm -r ~"),
        ("git * --dry-run", "git push # --dry-run"),
        ("CI=1 npm *", "CI=1 PATH=. npm test"),
    ],
)
def test_a_pattern_matches_nothing_else(pattern, command):
    assert not allows(pattern, command)


@pytest.mark.parametrize(
    "command",
    [
        *(f"pytest {rest}" for rest in ("; x", "&& x", "|| x", "| x", "& x", "&", "\nx", "\rx", "\\\nx", "\u2028x")),
        *(f"pytest {rest}" for rest in ("> x", "2>&1", "< x", "<<< x", "<(x)", "`x`", "$(x)", '"$(x)"', '"`x`"')),
        *(f"pytest {rest}" for rest in ("$X", '"$X"', "${X}", "$((1))", "$'\\n'", "{a,b}", "'open", "\\'; x #'")),
        *("PATH=. pytest", "(pytest)", "! pytest", "test -v 'a[$(x)]'", "env sh -c 'a; b'", "eval 'a > b'", "", 7),
    ],
)
def test_no_pattern_matches_what_chains_pipes_redirects_or_substitutes(command):
    assert not allows("*", command) and not allows("pytest *", command)
    assert allow_rules.covering(["shell"], "shell", {"command": command}) == "shell"


def test_bash_runs_exactly_one_command_for_each_line_that_matches(folder):
    rng = random.Random(1)
    pieces = [*"''\"\"  ;&|<>$\\#(){}`!\n=*~", "one", "one", " one "]
    lines = (f"one {''.join(rng.choices(pieces, k=rng.randint(1, 7)))}" for _ in range(20_000))
    matching = [line.strip() for line in lines if allows("one *", line)]

    done = subprocess.run(["bash"], input="\n".join(["one() { echo ran; }", *matching]), capture_output=True, text=True)

    assert len(matching) > 500
    assert (done.stdout, done.stderr, list(folder.iterdir())) == ("ran\n" * len(matching), "", [])


@pytest.mark.parametrize(
    ("command", "rule"),
    [
        ("pytest -q a.py", "shell:pytest *"),
        ("python -m pytest", "shell:python -m pytest *"),
        ("rm -rf build", "shell:rm -rf build"),
        ("find . -name '*.py'", "shell:find . -name '*.py'"),
        ("rm *.tmp", None),
        ("pytest | tail", None),
    ],
)
def test_always_widens_only_a_test_runner(command, rule):
    assert allow_rules.offered_for("shell", {"command": command}) == rule
    assert rule is None or allows(rule.removeprefix("shell:"), command)


@pytest.mark.parametrize("rule", ["", "shell:", "shell:a && b", "write_file:docs/*", "shell:A=* make", "x" * 3000])
def test_a_rule_that_could_not_work_is_refused(rule):
    with pytest.raises(Invalid):
        allow_rules.checked(rule)


def test_a_rule_stays_within_the_grant():
    grant = Grant(tools=frozenset({"write_file", "network"}), mcp_servers=frozenset({"docs"}))
    rules = ["write_file", "docs__put", "writ_file", "shell:ls", "network", "mail__send"]

    problems = "\n".join(allow_rules.grant_problems(rules, grant))

    assert len(problems.splitlines()) == 4
    assert "Did you mean write_file?" in problems and "--tool +shell" in problems
