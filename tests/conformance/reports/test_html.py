import pytest

from inferwire_conformance.reports import html, markdown
from inferwire_conformance.reports.faults import find_faults
from inferwire_conformance.reports.matrix import AbsentProvider, Comparison
from inferwire_conformance.reports.model import StaleEntry
from tests.support.browser import NARROW, WIDE, fits_viewport, open_page
from tests.support.outcomes import (
    MUST,
    OTHER_MUST,
    SHOULD,
    UNSAFE_TEXT,
    make_report,
    make_report_with_every_verdict,
    make_result,
    make_scenario,
)

LONG_UNSAFE_TEXT = UNSAFE_TEXT + "w" * 150


def get_visible_texts(page, selector):
    return page.locator(selector).filter(visible=True).all_inner_texts()


def test_report_page(tmp_path):
    path = tmp_path / "report.html"
    report = make_report_with_every_verdict(
        LONG_UNSAFE_TEXT, provider=UNSAFE_TEXT, stale=(StaleEntry("a.old", "it passes now"),)
    )
    path.write_text(html.render_report(report), encoding="utf-8")
    with open_page(path) as page:
        ids = ".case > summary code"
        assert get_visible_texts(page, ids) == ["a.fail", "a.error", "a.warn", "a.pass", "a.skip"]
        assert "a.old it passes now" in page.inner_text("main")
        assert get_visible_texts(page, ".diagram") == []

        page.get_by_text("a.fail", exact=True).click()
        [rule] = get_visible_texts(page, ".rule.broken")
        assert "Keep one frame in flight" in rule
        assert "<script>alert(1)</script>" in rule
        assert r"\x1b[2J\x00\ud800\u202e" in rule
        [marked] = get_visible_texts(page, ".offends")
        assert f"breaks {MUST}" in marked
        assert '"id": 1' in marked
        assert page.locator("img").count() == 0

        to_runtime = page.locator(".fail .offends span").bounding_box()
        to_upstream = page.locator(".fail .pu span").bounding_box()
        assert to_runtime["x"] + to_runtime["width"] == pytest.approx(to_upstream["x"], abs=1)
        assert fits_viewport(page, NARROW)

        background = "() => getComputedStyle(document.body).backgroundColor"
        light = page.evaluate(background)
        page.emulate_media(color_scheme="dark")
        assert page.evaluate(background) != light

        page.get_by_label("failed a MUST").uncheck()
        assert "a.fail" not in get_visible_texts(page, ids)
        page.get_by_label("Level").select_option("SHOULD")
        assert get_visible_texts(page, ids) == ["a.warn"]
        page.get_by_label("Level").select_option("")
        page.get_by_label("Filter").fill("TITLE warn")
        assert get_visible_texts(page, ids) == ["a.warn"]
        assert page.inner_text("output") == "1 of 5"


def test_comparison_page(tmp_path):
    same = make_result("same")
    good = make_report(same, make_result("long"), make_result("short"), provider="good")
    failures = (
        make_result("long", MUST, length=9, text=LONG_UNSAFE_TEXT),
        make_result("short", MUST, text=LONG_UNSAFE_TEXT),
    )
    bad = make_report(same, *failures, provider="bad")
    comparison = Comparison((good, bad), (AbsentProvider(".NET", UNSAFE_TEXT),))
    differences = comparison.compare_with(
        Comparison((make_report(same, make_result("short"), provider="bad"),))
    )
    path = tmp_path / "matrix.html"
    path.write_text(html.render_comparison(comparison, differences), encoding="utf-8")
    with open_page(path, scheme="dark") as page:
        assert "Not compared: .NET" in page.inner_text("main")
        assert f"worse short pass -> fail {MUST}" in page.inner_text(".changes")
        assert get_visible_texts(page, "#cases code") == ["same", "long", "short"]
        page.get_by_label("Only rows that differ").check()
        assert get_visible_texts(page, "#cases code") == ["long", "short"]

        page.locator("#cases button").filter(visible=True).first.click()
        assert page.inner_text("dialog h2") == "good 1.0 passed"
        assert "Keep one frame in flight" in page.inner_text("dialog")
        page.keyboard.press("Escape")

        page.locator("#cases button.fail").first.click()
        assert page.locator("dialog .diagram li").count() == 9
        page.get_by_text("Bug report for").click()
        page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        page.get_by_role("button", name="Copy").click()
        page.get_by_text("Copied").wait_for()
        pasted = page.evaluate("() => navigator.clipboard.readText()")
        assert pasted == markdown.render_bug_report(bad, find_faults(bad)[0])
        assert fits_viewport(page, NARROW)
        assert page.locator("dialog").evaluate("(box) => box.scrollWidth <= box.clientWidth")
        page.get_by_role("button", name="Close").click()

        page.locator("#faults button").click()
        assert "--case short" in page.inner_text("dialog")


def test_comparison_page_leads_with_verdicts_that_follow_the_filters(tmp_path):
    scenarios = [
        make_scenario("gzip", SHOULD, consequence="the turn fails"),
        make_scenario(
            "key",
            MUST,
            consequence=LONG_UNSAFE_TEXT + "</script><!--",
            impact="leak",
            needs=["websocket"],
        ),
    ]
    bad = make_report(
        make_result("link.stray-reply", OTHER_MUST), scenarios=scenarios, provider="bad"
    )
    good = make_report(scenarios=[make_scenario("gzip")], provider="good")
    path = tmp_path / "matrix.html"
    path.write_text(html.render_comparison(Comparison((bad, good))), encoding="utf-8")
    with open_page(path) as page:
        no_faults = "0\nleaks\n0\nfailures\n0\nminor"
        counts, rules = ".counts", "#faults small code"
        assert get_visible_texts(page, ".verdicts h2") == ["good\n1.0", "bad\n1.0"]
        assert get_visible_texts(page, counts) == [no_faults, "1\nleak\n1\nfailure\n0\nminor"]
        assert get_visible_texts(page, rules) == [MUST, SHOULD, OTHER_MUST]
        page.locator(".worst .leak button").first.click()
        assert "<script>alert(1)</script>" in page.inner_text("dialog")
        page.keyboard.press("Escape")
        assert fits_viewport(page, NARROW)
        assert fits_viewport(page, WIDE)

        page.get_by_label("Transport").select_option("HTTP")
        assert get_visible_texts(page, counts) == [no_faults, "0\nleaks\n1\nfailure\n0\nminor"]
        assert get_visible_texts(page, rules) == [SHOULD, OTHER_MUST]
        page.get_by_label("Reach").select_option("today")
        assert get_visible_texts(page, rules) == [SHOULD]
        page.get_by_label("Level").select_option("MUST")
        assert get_visible_texts(page, rules) == []
        page.get_by_label("Level").select_option("")

        page.get_by_role("button", name="The turn fails").click()
        assert "inferwire parity --case gzip --strict" in page.inner_text("dialog")
