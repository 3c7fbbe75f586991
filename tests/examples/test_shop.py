"""The example behind `make demo`."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support.provider import call, say
from tests.support.teams import agent, crew, propose, task

EXAMPLE = Path(__file__).parents[2] / "examples" / "shop"
FIXES = [("total = price", "total += price"), ("max(", "min(")]


def demo(tmp_path, **env):
    env = {**os.environ, "TMPDIR": str(tmp_path), **env}
    return subprocess.run(["sh", EXAMPLE / "demo.sh"], env=env, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("fixed", "code", "heading", "advice"), [(2, 0, "The verified change", "undo 1"), (1, 1, "did not pass", "apply 1")]
)
def test_the_demo_works_in_a_copy_and_ends_with_the_change(provider, tmp_path, fixed, code, heading, advice):
    edits = [call("edit_file", path="cart.py", old=old, new=new) for old, new in FIXES[:fixed]]
    planned = propose(task("fix"), agents=[agent("ann", "edit_file")])
    provider.script = crew(coordinator=[planned, say("That is all.")], fix=[*edits, say("Done.")])

    done = demo(tmp_path)

    assert done.returncode == code, done.stderr
    assert "2 failed, 1 passed" in provider.requests[0].prompt
    assert "+        total += price" in done.stdout.partition(heading)[2]
    assert f"remit goals {advice}" in done.stdout.partition(heading)[2]
    assert ("total += price" in next(tmp_path.glob("shop.*/cart.py")).read_text()) == (code == 0)
    assert "Fix the failing tests" in next(tmp_path.glob("shop.*.html")).read_text()
    assert FIXES[0][0] in (EXAMPLE / "cart.py").read_text()


@pytest.mark.real
@pytest.mark.timeout(1500)
def test_on_the_embedded_model_the_demo_edits_the_code_and_says_truly_whether_that_passed(tmp_path):
    done = demo(tmp_path, REMIT_MODEL="")

    (folder,) = (path for path in tmp_path.glob("shop.*") if path.is_dir())
    assert "+++ b/cart.py" in done.stdout, done.stderr  # a model that never ran would fail too
    checked = subprocess.run(["pytest", "-q"], cwd=folder, env={"PATH": os.environ["PATH"]}, capture_output=True)
    assert done.returncode == checked.returncode
