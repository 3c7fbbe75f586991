"""An eval as JUnit XML, for CI."""

import re
from xml.etree import ElementTree

from remit.domain.text import printable
from remit.evals import results
from remit.services.core.actors import Actor
from remit.store.transaction import Tx

_NOT_XML = re.compile("[\ufffe\uffff]")


def _clean(text: str) -> str:
    return _NOT_XML.sub("\ufffd", printable(text))


def report(tx: Tx, actor: Actor, ref: int | str) -> bytes:
    """A test for each trial. One without a verdict is skipped."""
    summary, trials = results.get(tx, actor, ref), results.all_trials(tx, actor, ref)
    root, name = ElementTree.Element("testsuites"), _clean(summary.name)
    counts = {
        "tests": len(trials),
        "failures": sum(trial.passed is False for trial in trials),
        "errors": 0,
        "skipped": sum(trial.passed is None for trial in trials),
        "time": sum(trial.latency_ms or 0 for trial in trials) / 1000,
    }
    suite = ElementTree.SubElement(root, "testsuite", {key: str(value) for key, value in counts.items()}, name=name)
    for trial in trials:
        title = _clean(trial.case) + (f" [{trial.trial}]" if summary.runs > summary.cases else "")
        seconds = str((trial.latency_ms or 0) / 1000)
        case = ElementTree.SubElement(suite, "testcase", classname=name, name=title, time=seconds)
        if not trial.passed:
            tag = "skipped" if trial.passed is None else "failure"
            outcome = ElementTree.SubElement(case, tag, message=_clean(trial.reason or "It has no verdict."))
            outcome.text = f"remit runs show {trial.run_id}"
    ElementTree.indent(root)
    xml: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    return xml
