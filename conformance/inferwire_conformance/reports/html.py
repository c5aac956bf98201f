"""The HTML pages of `conform`, `parity` and `compare`."""

from collections.abc import Sequence

from ..results import Reach
from . import markdown, pages
from .faults import (
    IMPACT_DEFINITIONS,
    REACH_DEFINITIONS,
    REACH_LABELS,
    FindingFilter,
    find_faults,
    get_facets,
)
from .matrix import Comparison, Difference
from .model import VERDICT_LABELS, Report

_CONTEXT = {
    "verdict_labels": VERDICT_LABELS,
    "reach_labels": REACH_LABELS,
    "reach_definitions": REACH_DEFINITIONS,
    "impact_definitions": IMPACT_DEFINITIONS,
    "FindingFilter": FindingFilter,
    "today": Reach.TODAY,
    "find_faults": find_faults,
    "get_facets": get_facets,
    "render_bug_report": markdown.render_bug_report,
}


def render_report(report: Report) -> str:
    return pages.render_template("conform.html", report=report, **_CONTEXT)


def render_comparison(
    comparison: Comparison, differences: Sequence[Difference] = (), bench: object = None
) -> str:
    return pages.render_template(
        "compare.html", comparison=comparison, differences=differences, bench=bench, **_CONTEXT
    )
