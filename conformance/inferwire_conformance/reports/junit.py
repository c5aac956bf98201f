"""JUnit XML. A case is a `failure` only if it makes the exit status 1."""

from xml.etree import ElementTree

from inferwire.text import escape_unprintable

from ..results import Verdict
from . import plain
from .model import VERDICT_LABELS, Outcome, Report


def render_report(report: Report) -> str:
    root = ElementTree.Element("testsuites")
    suite = _add_element(
        root, "testsuite", name=f"inferwire: {report.label}", time=f"{report.seconds:.3f}"
    )
    properties = _add_element(suite, "properties")
    _add_element(properties, "property", name="spec_version", value=report.spec_version)
    _add_element(properties, "property", name="runtime_version", value=report.runtime_version)
    for case in report.outcomes:
        _add_case(suite, report, case)
    for stale in report.stale:
        test = _add_element(suite, "testcase", classname="baseline", name=stale.case, time="0")
        _add_element(test, "failure", type="stale", message=stale.reason)
    totals = {"tests": "", "failures": "/failure", "errors": "/error", "skipped": "/skipped"}
    for name, child in totals.items():
        suite.set(name, str(len(suite.findall(f"testcase{child}"))))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _add_case(suite: ElementTree.Element, report: Report, case: Outcome) -> None:
    time = f"{case.seconds:.3f}"
    test = _add_element(suite, "testcase", classname=report.provider, name=case.id, time=time)
    if case.verdict is Verdict.PASS:
        return
    if case.verdict is Verdict.SKIP:
        _add_element(test, "skipped", message=case.reason or VERDICT_LABELS[case.verdict])
        return
    broken = "; ".join(plain.format_heading(rule, report.rules[rule]) for rule in case.broken_rules)
    if case.verdict is Verdict.ERROR:
        element = _add_element(test, "error", message=case.reason or VERDICT_LABELS[case.verdict])
    elif case.fails_run(report.strict):
        element = _add_element(test, "failure", type=case.verdict.value, message=broken)
    else:
        if case.known:
            _add_element(test, "skipped", message=f"In the baseline: {broken}")
        element = _add_element(test, "system-out")
    element.text = "\n".join(plain.format_case_details(report, case))


def _add_element(parent: ElementTree.Element, tag: str, **attributes: str) -> ElementTree.Element:
    # XML cannot represent most control characters, even as character references.
    return ElementTree.SubElement(
        parent, tag, {k: escape_unprintable(v) for k, v in attributes.items()}
    )
