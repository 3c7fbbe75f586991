import random
from types import SimpleNamespace

import pytest

from remit.domain.check_files import is_test, own_files

TESTED = {"calc.py": "", "tests/test_calc.py": "", "pyproject.toml": "", "NOTES.md": ""}


def restored(cmd, files, changed, cwd="", links=()):
    base = SimpleNamespace(
        paths=files.keys, has=files.__contains__, is_link=links.__contains__, text=lambda path: files.get(path, "")
    )
    return own_files(cmd, cwd, changed, base)


@pytest.mark.parametrize(
    "path",
    [
        "test_a.py",
        "pkg/a_test.go",
        "src/a.test.tsx",
        "src/a.spec.ts",
        "spec/a_spec.rb",
        "src/test/java/A.java",
        "App.Tests/A.cs",
        "src/CalcTest.php",
        "tests/data/in.json",
        "pkg/testdata/x",
        "src/__snapshots__/a.snap",
        "app/tests.py",
        "test.js",
    ],
)
def test_tests_are_known_by_convention(path):
    assert is_test(path)


@pytest.mark.parametrize(
    "path",
    [
        "contest.py",
        "Contest.java",
        "latest/a.py",
        "testimonials.py",
        "src/features/a.ts",
        "src/testing.py",
        "api.spec.yaml",
    ],
)
def test_ordinary_source_is_no_test(path):
    assert not is_test(path)


@pytest.mark.parametrize(
    "path",
    [
        "tests/test_calc.py",
        "conftest.py",
        "tests/conftest.py",
        "pytest.ini",
        "pyproject.toml",
        "sitecustomize.py",
        "pytest.py",
        "pytest/__main__.py",
        "x.dist-info/entry_points.txt",
        ".venv/bin/pytest",
        ".cargo/config.toml",
        ".npmrc",
        "sub/go.mod",
    ],
)
def test_existing_tests_and_any_configuration_are_the_checks_own(path):
    assert restored("python -m pytest -q", TESTED, [path, "calc.py", "tests/test_new.py", "Makefile"]) == [path]


def test_a_base_without_tests_or_a_script_has_nothing_to_bend():
    assert restored("pytest && ./check.sh", {"calc.py": ""}, ["conftest.py", "test_calc.py", "check.sh"]) == []


def test_links_are_followed_to_the_script_and_a_circle_of_them_ends():
    links = {"bin": "tools", "tools/gate": "../ci/real", "a": "b", "b": "a", "out": "/usr/bin"}
    files = {**links, "ci/real": ""}

    assert restored("bin/gate; ./a; out/env", files, files, links=links) == ["bin", "ci/real", "tools/gate"]


@pytest.mark.parametrize(
    ("cmd", "script"),
    [
        ("./check.sh data.txt", "check.sh"),
        ("bash -e check.sh data.txt", "check.sh"),
        ("sh <check.sh", "check.sh"),
        ("/home/me/project/check.sh", "check.sh"),
        ("A=1 timeout 5 python3.12 -u -W error check.py data.txt 2>&1 | grep ok", "check.py"),
        ("uv run --with rich python -m pkg.check data.txt", "pkg/check.py"),
        ("echo start\ncd web && node t.js", "web/t.js"),
        ("bash -c 'if true; then . ./check.sh; fi'", "check.sh"),
        ('test "$(python check.py)" = ok', "check.py"),
        ("pytest -q checks.py::test_one", "checks.py"),
        ("make -C web lint", "web/Makefile"),
        ("python 'my check.py'", "my check.py"),
    ],
)
def test_a_script_that_the_command_runs_is_its_own(cmd, script):
    assert restored(cmd, {script: "", "data.txt": ""}, [script, "data.txt"]) == [script]


@pytest.mark.parametrize(
    "cmd",
    [
        "test -s calc.py",
        "grep -q x pyproject.toml calc.py",
        "timeout 5 grep x ./calc.py",
        "python -m py_compile calc.py",
        "python -c 'import calc' calc.py",
        "python new.py calc.py",
        "pytest --doctest-modules calc.py",
        "echo 'unclosed calc.py",
    ],
)
def test_a_file_that_is_only_read_is_not(cmd):
    assert restored(cmd, TESTED, ["calc.py"]) == []


def test_configuration_is_nothing_to_a_command_that_only_reads():
    assert restored("grep -q 2.0 pyproject.toml", TESTED, ["pyproject.toml"]) == []


def test_scripts_are_found_from_the_checks_folder():
    assert restored("sh ../ci/run", {"ci/run": ""}, ["ci/run"], cwd="web/") == ["ci/run"]


def test_a_check_that_a_recipe_runs_counts_but_the_code_under_test_does_not():
    base = {"Makefile": "check:\n\t./ci/verify.sh\n\tpython calc.py | grep 5\n"}
    base |= dict.fromkeys(["ci/verify.sh", "calc.py", "lint.py"], "")

    assert restored("make check", base, [*base, "GNUmakefile"]) == ["GNUmakefile", "Makefile", "ci/verify.sh"]


def test_no_command_is_too_odd_to_read():
    pieces = [
        *" \n'\"\\()`;&|<$#=",
        "$(",
        "sh -c ",
        "python -m ",
        "cd ",
        "make -C ",
        "env ",
        "calc.py",
        "-f",
        "/",
        "..",
    ]
    chance = random.Random(0)
    for _ in range(3000):
        assert restored("".join(chance.choices(pieces, k=12)), TESTED, ["NOTES.md"]) == []
