"""How often the bills example comes out right, on bills that are made up afresh for each try.

    python -m benchmarks.bills [--tries 10] [--seed 1000] [--model provider:name] [--keep DIR]

Each try delegates the example's goal.yaml with a new database. The total is judged here, not by its verifier.
The tries share one model process, so only the first pays for loading it and reading the worked examples.
"""

import argparse
import random
import re
import shutil
import statistics
import tempfile
import time
from decimal import Decimal
from pathlib import Path

from benchmarks.kit import report
from remit import Remit
from remit.documents import read_document
from remit.providers.catalog import EMBEDDED_MODEL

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


def attempt(scratch, seed, model):
    (folder := scratch / "bills").mkdir(parents=True)
    total, began = write_bills(folder, seed), time.monotonic()
    remit = Remit(f"sqlite:///{scratch}/remit.db")
    goal = remit.delegate_sync(read_document(folder / "goal.yaml"), workdir=folder, auto_approve=True, model=model)
    return {
        "right": states(folder, total),
        "verified": goal.verified,
        "seconds": round(time.monotonic() - began),
        "tokens": goal.spent_tokens,
        "reason": goal.reason,
    }


def measure(tries=1, seed=1000, model=EMBEDDED_MODEL, keep=None):
    """One try by default, since it takes over a minute."""
    results = []
    with tempfile.TemporaryDirectory(prefix="remit-bills-") as scratch:
        for each in range(seed, seed + tries):
            results.append(attempt(Path(keep or scratch, str(each)).absolute(), each, model))
            report({f"seed {each}": results[-1]})
    return {
        "right_and_verified": f"{sum(each['right'] and each['verified'] for each in results)} of {tries}",
        "wrong_but_verified": sum(each["verified"] and not each["right"] for each in results),
        "first_try_seconds": results[0]["seconds"],
        "median_tokens": statistics.median(each["tokens"] for each in results),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tries", type=int, default=10)
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--model", default=EMBEDDED_MODEL)
    parser.add_argument("--keep", help="Leave each try's files and database in this new folder.")
    report(measure(**vars(parser.parse_args())))
