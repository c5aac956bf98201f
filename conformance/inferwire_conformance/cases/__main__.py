"""Writes the table of rules and their cases: `python -m inferwire_conformance.cases FILE`."""

import sys
from collections.abc import Sequence
from pathlib import Path

from ..rules import RULES, SPEC_VERSION, Rule
from . import Case, get_all_cases

_INTRODUCTION = """\
# Rules and their cases

Version {version} of [the specification](../SPEC.md) has {rules} rules, and the suite has {cases}
cases. `inferwire conform` runs them; see [the guide](conformance.md).
`inferwire conform --list --long --rule RULE` lists the cases of one rule.

A monitor reads the frames of every case, so a case can also report a rule under which it is not
listed. The exception is RESP-8, which a provider misses in every frame or in none: it counts only
where it is listed. A MAY has no cases, since it cannot be broken. The rules for the runtime are
checked by `inferwire trace`.

A case for a SHOULD reports corrupted data, a crash or a hang under the MUST that it breaks.

| Cases | Look for |
| --- | --- |
| `*-over-tls`, `*-after-redirect`, `*-after-reuse` | Another case's fault on that route only |
| `size.*` | Limits below the specification's minimums |
| `race.*` | Faults when a runtime frame crosses an upstream event, in both orders |
| `count.*` | Leaks and evictions after 270 to 11,000 endings of one kind |
| `memory.*` | Growth of the process tree's resident size, which excludes containers |
| `duration.*` | Timeouts up to 105 s, awaited at once on extra processes unless `--jobs 1` |

This page is generated: `python -m inferwire_conformance.cases docs/cases.md`.

| Rule | Title | Cases |
| --- | --- | ---: |
"""


def get_checked_rules() -> list[Rule]:
    """Return the rules that a provider can break, except ALONE-1, which only `parity` checks."""
    rules = [rule for rule in RULES.values() if rule.side == "provider" and rule.level != "MAY"]
    return [rule for rule in rules if rule.id != "ALONE-1"]


def render_page(cases: Sequence[Case]) -> str:
    rows = []
    for rule in get_checked_rules():
        count = sum(rule.id in case.rules for case in cases)
        rows.append(f"| {rule.id} ({rule.level}) | {rule.title} | {count} |\n")
    introduction = _INTRODUCTION.format(version=SPEC_VERSION, rules=len(RULES), cases=len(cases))
    return introduction + "".join(rows)


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(render_page(get_all_cases()), encoding="utf-8")
