import shutil
import subprocess
from decimal import Decimal

import pytest

from benchmarks import bills
from tests.support.provider import MODEL, call, say, turns

TOTAL = "175.62"


def writing(total):
    plan = {"agents": [{"name": "w", "tools": ["write_file"]}], "tasks": [{"key": "a", "title": "Write the report"}]}
    planner, writer = call("propose_plan", **plan), call("write_file", path="report.txt", content=total)
    return lambda seen: turns(planner if "propose_plan" in seen.tools else writer, say("Done."))(seen)


def check(folder, report):
    (folder / "report.txt").write_text(report)
    return subprocess.run(["sh", "check.sh"], cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("report", "passes"),
    [
        ("175.62", True),
        ("Power $84.17, water $38.55 and phone $52.90.\r\nThe total of the 3 bills is $175.62.\r\n", True),
        ("", False),
        ("Total: $175.63", False),
        ("Total: $1175.62", False),
        ("Total: $175.625", False),
        ("Total: -$175.62", False),
        ("Total: $176", False),
        ("84.17, 38.55, 52.90", False),
        ("Power $91.30. Total $175.62", False),
    ],
)
def test_the_verifier_takes_only_the_right_amounts_and_never_tells_them(folder, report, passes):
    shutil.copytree(bills.EXAMPLE, folder, dirs_exist_ok=True)

    checked = check(folder, report)

    assert checked.returncode == (0 if passes else 1)
    assert TOTAL in report or TOTAL not in checked.stdout + checked.stderr


def test_the_verifier_agrees_with_the_made_up_bills(folder):
    for seed in range(20):
        total = bills.write_bills(folder, seed)
        assert [check(folder, f"${each}").returncode for each in (total, total + Decimal("0.01"))] == [0, 1]


@pytest.mark.parametrize(("total", "code"), [(TOTAL, 0), ("175.26", 1)])
def test_the_goal_passes_only_with_the_right_total(provider, cli, folder, total, code):
    shutil.copytree(bills.EXAMPLE, folder, dirs_exist_ok=True)
    provider.script = writing(total)

    done = cli("delegate", "--file", "goal.yaml", "--yes", code=code)

    assert ("matches the bills" if code == 0 else "neither an amount due nor their total") in done.stdout


def test_the_benchmark_counts_only_right_totals(provider, folder):
    provider.script = writing(str(bills.write_bills(folder, seed=1)))

    figures = bills.measure(tries=2, seed=1, model=MODEL)

    assert (figures["right_and_verified"], figures["wrong_but_verified"]) == ("1 of 2", 0)
