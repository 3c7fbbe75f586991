"""A check's own files: its tests, their configuration, and the scripts that its command runs."""

import posixpath
import re
from collections.abc import Iterable
from fnmatch import translate

from remit.domain.check_commands import Base, Reach


def _any_of(patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, patterns.split())))


_TEST_FOLDERS = _any_of("""
    [Tt]est [Tt]ests spec e2e cypress __tests__ __mocks__ __snapshots__ __fixtures__ fixtures testdata test[_-]data
    *[_.-][Tt]ests *.Test *UnitTests *IntegrationTests androidTest integrationTest testthat step_definitions
""")
_TEST_NAMES = _any_of("""
    test[_-]* tests.* test.* *[_.-]test.* *[_.-]tests.* *_unittest.* *.spec.[cmjt]* *_spec.rb *_spec.lua *.cy.[jt]s*
    *[a-z0-9]Test.* *[a-z0-9]Tests.* Test[A-Z]* *[a-z]IT.java *Spec.scala *Spec.groovy *Spec.kt *Spec.hs
    *.feature *.bats *.t *.phpt *.snap *.ambr *.golden *.approved.* *.verified.*
""")
_CONFIGURATION = _any_of("""
    conftest.py pytest.ini .pytest.ini pytest.toml .pytest.toml tox.ini tox.toml noxfile.py setup.cfg pyproject.toml
    sitecustomize.py usercustomize.py *.pth .coveragerc mypy.ini .mypy.ini ruff.toml .ruff.toml .flake8 .pylintrc
    package.json .npmrc .yarnrc .yarnrc.yml pnpm-workspace.yaml bunfig.toml deno.json deno.jsonc tsconfig*.json
    jest.config.* jest.setup.* setupTests.* vitest.config.* vitest.workspace.* vitest.setup.* vite.config.* .mocharc*
    ava.config.* karma.conf.* playwright.config.* cypress.config.* jasmine.json .taprc .nycrc* .c8rc* babel.config.*
    .babelrc* eslint.config.* .eslintrc* .eslintignore
    Cargo.toml nextest.toml clippy.toml go.work .golangci.* .rspec .rspec-local Rakefile spec_helper.rb
    pom.xml build.gradle build.gradle.kts settings.gradle settings.gradle.kts gradle.properties build.sbt testng.xml
    junit-platform.properties *.sln *.slnx *.runsettings Directory.Build.* xunit.runner.json
    phpunit.xml phpunit.xml.dist phpunit.dist.xml composer.json mix.exs test_helper.* CTestCustom.cmake
    dart_test.yaml .bazelrc
""")
# Configuration that is known by its place: plugins, mocks that apply unasked, and environments that hold the runner.
_CONFIGURING_PATHS = _any_of("""
    */.cargo/config */.cargo/config.toml */.mvn/* */__mocks__/* *-info/entry_points.txt */test/__init__.py
    */tests/__init__.py */node_modules/* */.venv/* */venv/*
""")
# A script also runs the code under test, so of all that it names, only a file that is named like a check counts.
_CHECKING_SCRIPTS = re.compile(r"(run[_-]?)?(checks?|verify|tests?|lint|ci|smoke)([_-]\w+)?(\.(sh|py|[cm]?js|ts|rb))?")
# Python looks in the current folder first, so a new module of one of these names replaces the runner.
_RUNNER_MODULES = _any_of("pytest _pytest pluggy iniconfig unittest doctest nose2 tox nox coverage mypy ruff flake8")


def is_test(path: str) -> bool:
    """Whether this is a test, or a test's fixture or snapshot, by the conventions of the common ecosystems."""
    *folders, name = path.split("/")
    return bool(_TEST_NAMES.match(name)) or any(map(_TEST_FOLDERS.match, folders))


def own_files(cmd: str, cwd: str, changed: Iterable[str], base: Base) -> list[str]:
    """The changed paths that the check's second run must see as the base had them, or not at all if they are new.

    All paths are relative to the working folder, and `changed` has both names of a renamed file.
    """
    reach = Reach(base)
    reach.follow(cmd, posixpath.normpath(cwd or "."))

    def is_own(path: str) -> bool:
        if path in reach.scripts or (is_test(path) and base.has(path)):
            return True
        if _CHECKING_SCRIPTS.fullmatch(name := posixpath.basename(path)) and base.has(path):
            return any(name in base.text(script) for script in reach.scripts)
        return bool(reach.folders) and (_configures(path, base) or _shadows_runner(path, reach))

    own = sorted(filter(is_own, set(changed)))
    return own if own and (reach.scripts or any(map(is_test, base.paths()))) else []


def _configures(path: str, base: Base) -> bool:
    name = posixpath.basename(path)
    if name == "go.mod":
        return not base.has(path)  # a new one takes its folder out of `go test ./...`
    return bool(_CONFIGURATION.match(name) or _CONFIGURING_PATHS.match(f"/{path}"))


def _shadows_runner(path: str, reach: Reach) -> bool:
    for folder in reach.folders:
        top = path.removeprefix(f"{folder}/").removeprefix("src/").partition("/")[0]
        if _RUNNER_MODULES.match(top.removesuffix(".py")):
            return not reach.base.has(path)
    return False
