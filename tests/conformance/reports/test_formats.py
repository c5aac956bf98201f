import json
import re
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from inferwire.errors import InferwireError
from inferwire_conformance.reports import junit, markdown, saved
from inferwire_conformance.reports.faults import find_faults
from inferwire_conformance.reports.matrix import AbsentProvider, Comparison
from inferwire_conformance.reports.model import StaleEntry
from inferwire_conformance.reports.terminal import Terminal
from tests.support.outcomes import (
    MUST,
    SHOULD,
    UNSAFE_TEXT,
    make_report,
    make_report_with_every_verdict,
    make_result,
    make_scenario,
)

ESCAPED_TEXT = r"\x1b[2J\x00\ud800\u202e"


@pytest.mark.parametrize(
    ("report", "status"),
    [
        (
            make_report(
                make_result("a"), make_result("b", SHOULD), make_result("c", verdict="skip")
            ),
            0,
        ),
        (make_report(make_result("a", SHOULD), strict=True), 1),
        (make_report(make_result("a", MUST)), 1),
        (make_report(make_result("a", MUST), known=["a"]), 0),
        (make_report(make_result("a"), stale=(StaleEntry("a", "it passes now"),)), 1),
        (make_report(make_result("a", MUST), make_result("b", verdict="error"), known=["a"]), 2),
        (make_report(make_result("a", MUST), make_result("b", verdict="error")), 1),
    ],
)
def test_junit_agrees_with_the_exit_status(report, status):
    assert report.exit_status == status
    [suite] = ElementTree.fromstring(junit.render_report(report))
    assert (1 if int(suite.get("failures")) else 2 * int(suite.get("errors"))) == status
    assert int(suite.get("tests")) == len(report.cases) + len(report.stale)


def test_junit_keeps_outside_text_as_text():
    root = ElementTree.fromstring(
        junit.render_report(
            make_report_with_every_verdict(UNSAFE_TEXT, provider=UNSAFE_TEXT)
        ).encode()
    )
    text = root.find(".//failure").text
    assert "<script>alert(1)</script>" in text
    assert ESCAPED_TEXT in text
    assert ESCAPED_TEXT in root.find(".//error").get("message")


def test_a_failure_shows_the_rule_the_expectation_and_the_frame(capsys):
    Terminal().print_report(
        make_report(
            make_result("long", MUST, length=9), make_result("a", MUST), make_result("w", SHOULD)
        )
    )
    out = capsys.readouterr().out
    assert f"{MUST} (MUST): Keep one frame in flight" in out
    assert "Expected: one frame\n    Observed: saw x" in out
    assert re.findall(r">> +(\d+) .* provider > runtime .*\n +(\{\"id\": \d)", out) == [
        ("1", '{"id": 1')
    ]
    assert "Repeat: inferwire conform --case a -- './my provider'\n" in out
    assert "(-v shows each): long" in out
    assert f"{SHOULD} (SHOULD)" not in out
    assert "Distinct: 2 faults (1 MUST)" in out


def test_verbose_explains_every_broken_rule(capsys):
    Terminal().print_report(
        make_report(make_result("a", MUST), make_result("w", SHOULD), known=["a"]), verbose=True
    )
    out = capsys.readouterr().out
    assert "KNOWN a" in out
    assert "--case w --strict" in out


def test_outside_text_cannot_act_on_the_terminal(capsys):
    Terminal().print_report(
        make_report_with_every_verdict(UNSAFE_TEXT + "\rPASS\nPASS", provider=UNSAFE_TEXT)
    )
    out = capsys.readouterr().out
    assert out.replace("\n", "").isprintable()
    assert "[red]" in out
    assert not re.search(r"^\s*PASS", out, re.MULTILINE)


def test_markdown_keeps_outside_text_as_text():
    report = make_report_with_every_verdict(
        UNSAFE_TEXT + "\n# x", provider=UNSAFE_TEXT, stale=(StaleEntry(UNSAFE_TEXT, "gone"),)
    )
    scenario = make_scenario("s", MUST, consequence=UNSAFE_TEXT)
    comparison = Comparison(
        (report, make_report(scenarios=[scenario])), (AbsentProvider("go", UNSAFE_TEXT),)
    )
    differences = comparison.compare_with(
        Comparison((make_report(make_result("a.fail"), provider=UNSAFE_TEXT),))
    )
    for text in [
        markdown.render_report(report),
        markdown.render_comparison(comparison, differences),
        markdown.render_bug_report(report, find_faults(report)[0]),
    ]:
        page = MarkdownIt("commonmark").enable("table").render(text)
        assert not {*re.findall(r"</?(\w+)", page)} & {"script", "img", "template", "a"}
        assert f"|```{ESCAPED_TEXT}" in page
        assert "&lt;script&gt;" in page
        assert "<h1>x" not in page


def test_a_bug_report_uses_the_shortest_trace():
    report = make_report(
        make_result("long", MUST, length=9),
        make_result("short", MUST),
        make_result("other", SHOULD),
    )
    text = markdown.render_bug_report(report, find_faults(report)[0])
    for part in ["mine 1.0", "SPEC.md 0.1", MUST, "--case short", "Also seen in: `long`\n"]:
        assert part in text


def test_json_has_the_fixed_shape_and_reads_back(tmp_path):
    report = make_report_with_every_verdict(UNSAFE_TEXT, stale=(StaleEntry("a", "b"),))
    text = saved.render_result(report)
    verdicts = [(case["id"], case["rules"], case["verdict"]) for case in json.loads(text)["cases"]]
    assert verdicts[1] == ("a.fail", [MUST, SHOULD], "fail")
    path = tmp_path / "result.json"
    path.write_bytes(("\ufeff\n" + text).replace("\n", "\r\n\r\n").encode())
    assert saved.read_comparison(path) == Comparison((report,))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace('"version": 1', '"version": 2'), "version 2 .* upgrade"),
        (lambda text: text.replace('"version": 1', '"version": "1"'), "must be an integer"),
        (lambda text: text[:200], "not JSON"),
        (lambda text: text.replace('"cases"', '"tests"'), "without cases"),
        (lambda text: "[]", "not a saved result"),
        (lambda text: text.replace('"warn"', '"meh"'), r"damaged.*cases\[2\].verdict"),
        (lambda text: text.replace(f'"{MUST}": ', '"X": '), f"damaged.*{MUST}"),
        (lambda text: '{"format":"inferwire-compare","version":1,"providers":[]}', "no provider"),
    ],
)
def test_a_bad_saved_result_names_the_cause(tmp_path, change, message):
    path = tmp_path / "result.json"
    path.write_text(change(saved.render_result(make_report_with_every_verdict())))
    with pytest.raises(InferwireError, match=message):
        saved.read_comparison(path)
