"""How often the bills example comes out right, on bills that are made up afresh for each try.

    python -m benchmarks.bills [--tries 10] [--seed 1000] [--model provider:name]

Each try is one `remit delegate`, in a new home. The total is judged here, apart from the example's verifier.
"""

import argparse
import json
import os
import random
import re
import shutil
import statistics
import subprocess
import tempfile
import time
from decimal import Decimal
from pathlib import Path

from benchmarks.kit import report
from remit.providers.catalog import EMBEDDED_MODEL
from tests.support.command import REMIT

EXAMPLE = Path(__file__).parents[1] / "examples" / "bills"
SUPPLIERS = {
    "power.txt": ["Northfield Power", "Brightline Energy", "Valley Electric"],
    "water.txt": ["City Water Works", "Clearbrook Water", "Harbour Utilities"],
    "phone.txt": ["Lark Mobile", "Tandem Telecom", "Beacon Wireless"],
}
# Every layout has amounts beside the one that is due, before it or after.
LAYOUTS = [
    "{name}\nAccount {account}\nLast payment: ${other}\nAmount due: ${due}\nPay by {day} March\n",
    "{name}, bill for February\nService: ${part}\nUsage: ${rest}\nAmount due: ${due}\n",
    "Dear customer,\nYour {name} plan costs ${part} a month. With extras, the amount due is ${due}.\nThank you.\n",
    "{name}\nInvoice {account}\nAmount due: ${due}\nA late fee of ${fee} applies after {day} April.\n",
    "{name} statement\nPrevious balance ${other}\nPayment received -${other}\nAMOUNT DUE ${due}\n",
]


def write_bills(folder, seed):
    """Fill the folder with the example and new bills, and return their total."""
    chance, total = random.Random(seed), 0
    for name in ("goal.yaml", "check.sh"):
        shutil.copy(EXAMPLE / name, folder)
    for name, suppliers in SUPPLIERS.items():
        part, rest, other, fee = (Decimal(chance.randint(500, most)).scaleb(-2) for most in (15000, 9000, 24000, 1500))
        values = {
            "name": chance.choice(suppliers),
            "account": chance.randint(10000, 99999),
            "day": chance.randint(1, 28),
        }
        bill = chance.choice(LAYOUTS).format(due=part + rest, part=part, rest=rest, other=other, fee=fee, **values)
        (folder / name).write_text(bill)
        total += part + rest
    return total


def states(folder, total):
    path = folder / "report.txt"
    return path.exists() and total in map(Decimal, re.findall(r"\d+\.?\d*", path.read_text().replace(",", "")))


def attempt(seed, model):
    with tempfile.TemporaryDirectory(prefix="remit-bills-") as scratch:
        folder = Path(scratch, "bills")
        folder.mkdir()
        total, began = write_bills(folder, seed), time.monotonic()
        env = {name: value for name, value in os.environ.items() if not name.startswith("REMIT_")}
        done = subprocess.run(
            [REMIT, "delegate", "--file", "goal.yaml", "--yes", "--json", "--model", model],
            cwd=folder,
            env=env | {"REMIT_HOME": f"{scratch}/home"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.stdout, done.stderr
        goal = json.loads(done.stdout)
        return {
            "right": states(folder, total),
            "verified": goal["verified"],
            "seconds": round(time.monotonic() - began),
            "tokens": goal["spent_tokens"],
            "reason": goal["reason"],
        }


def measure(tries=1, seed=1000, model=EMBEDDED_MODEL):
    """One try by default, since each takes over a minute."""
    results = []
    for each in range(seed, seed + tries):
        results.append(attempt(each, model))
        report({f"seed {each}": results[-1]})
    return {
        "right_and_verified": f"{sum(each['right'] and each['verified'] for each in results)} of {tries}",
        "wrong_but_verified": sum(each["verified"] and not each["right"] for each in results),
        "median_seconds": statistics.median(each["seconds"] for each in results),
        "median_tokens": statistics.median(each["tokens"] for each in results),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tries", type=int, default=10)
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--model", default=EMBEDDED_MODEL)
    report(measure(**vars(parser.parse_args())))
