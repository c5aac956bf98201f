"""Versions of SPEC.md, and results as an earlier version would have judged them."""

import re
from collections.abc import Iterable

import attrs

from inferwire.errors import InferwireError

from .results import CaseResult, Verdict
from .rules import RETIRED_RULES, RULES, SPEC_VERSION


def parse_version(text: str) -> list[int]:
    """Return a sort key for the version `text`. Raises InferwireError if it is not a version."""
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9})*", text):
        raise InferwireError(f"{text!r} is not a version of SPEC.md, such as {SPEC_VERSION}")
    numbers = [int(part) for part in text.split(".")]
    while numbers and not numbers[-1]:
        numbers.pop()
    return numbers


def is_rule_of(rule_id: str, version: str) -> bool:
    """Return False if SPEC.md added the rule after `version`, or had retired it by then."""
    if retired := RETIRED_RULES.get(rule_id):
        return parse_version(version) < parse_version(retired.retired_in)
    return rule_id not in RULES or parse_version(RULES[rule_id].since) <= parse_version(version)


def is_checked(rule_id: str, version: str | None) -> bool:
    """Return False if a run with `--spec version` (default: no option) cannot report the rule."""
    return rule_id not in RETIRED_RULES and is_rule_of(rule_id, version or SPEC_VERSION)


def add_successors(rule_ids: Iterable[str]) -> set[str]:
    """Return `rule_ids`, and the rules that replace any retired ones among them."""
    ids = set(rule_ids)
    for rule_id in ids & RETIRED_RULES.keys():
        ids |= add_successors(RETIRED_RULES[rule_id].replaced_by)
    return ids


def drop_newer_findings(result: CaseResult, version: str | None) -> CaseResult:
    """Return `result` without its findings on rules that were added after `version`."""
    if version is None or result.verdict not in (Verdict.FAIL, Verdict.WARN):
        return result
    findings = tuple(each for each in result.findings if is_checked(each.rule, version))
    verdict = Verdict.from_levels({RULES[finding.rule].level for finding in findings})
    return attrs.evolve(result, findings=findings, verdict=verdict)
