import json
import subprocess
from pathlib import Path

import pytest

from remit.evals.foreground import read_suite
from tests.support.provider import call, say

EXAMPLE = Path(__file__).parents[2] / "examples/eval"
SUMS = {
    "product": "37 * 23",
    "change": "914 - 377",
    "shares": "7912 / 23",
    "guests": "268 + 457",
    "older": "2011 - 1874",
    "half": "1846 / 2",
    "stock": "640 - 183",
    "pages": "512 - 278",
    "boxes": "1794 / 6",
    "trip": "386 + 259",
}


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
async def test_a_model_that_gets_everything_right_scores_full_marks(remit, provider):
    sums = {case.prompt: SUMS.get(case.name) for case in read_suite(EXAMPLE / "suite.yaml")}

    def script(seen):
        first = (
            call("calculate", expression=sums[seen.prompt])
            if sums[seen.prompt]
            else call("read_file", path="notes.txt")
        )
        return say(seen.results[0]) if seen.results else first

    provider.script = script

    found = await remit.evaluate(EXAMPLE / "suite.yaml")

    assert (found.pass_rate, found.tool_selection_accuracy, found.argument_accuracy) == (1, 1, 1)


@pytest.mark.real
@pytest.mark.timeout(900)
def test_compare_tells_a_local_model_from_its_smaller_sibling():
    found = json.loads(subprocess.run([EXAMPLE / "compare.sh", "--json"], stdout=subprocess.PIPE, check=True).stdout)

    assert "1.7B" in found["before"]["model"]
    assert "135M" in found["after"]["model"]
    assert found["after"]["passed"] > 0  # a model that never ran would lose too
    assert found["verdict"] == "worse"
