"""The baseline file: a list of known failures, which do not fail a run."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

import attrs

from inferwire.errors import InferwireError

from .reports.model import StaleEntry
from .results import CaseResult, Verdict
from .rules import RETIRED_CASES, RULES
from .versions import add_successors, is_checked

VERSION = 1
_HEADER = "inferwire-baseline"
_INTRODUCTION = (
    "# Known failures, one per line: the case, then the rules that it breaks.",
    '# Begin a line with "flaky" if the case sometimes passes. --update-baseline keeps comments.',
)


@attrs.frozen
class Entry:
    case: str
    rules: tuple[str, ...] = ()  # If empty, the case may break any rule.
    flaky: bool = False
    leading_comments: tuple[str, ...] = ()
    trailing_comment: str = ""


@attrs.frozen
class Baseline:
    entries: Mapping[str, Entry] = attrs.field(factory=dict)  # By case id, in lower case.
    head: tuple[str, ...] = _INTRODUCTION  # Comments before the version line.
    foot: tuple[str, ...] = ()  # Comments after the last entry.

    @classmethod
    def read(cls, path: Path) -> "Baseline":
        try:
            return _parse_baseline(path.read_text(encoding="utf-8-sig"))
        except FileNotFoundError:
            raise InferwireError(f"{path} does not exist; --update-baseline writes it") from None
        except UnicodeDecodeError as error:
            raise InferwireError(f"{path} is not in UTF-8: {error}") from None
        except ValueError as error:
            raise InferwireError(f"{path}: {error}") from None

    def render(self) -> str:
        lines = [*self.head, f"{_HEADER} {VERSION}", ""]
        for _, entry in sorted(self.entries.items()):
            words = [
                "flaky" if entry.flaky else "",
                entry.case,
                *entry.rules,
                entry.trailing_comment,
            ]
            lines += [*entry.leading_comments, " ".join(filter(None, words))]
        return "\n".join([*lines, *self.foot]).rstrip() + "\n"

    def is_known_failure(self, case: CaseResult, *, strict: bool) -> bool:
        """Return True if `case` broke a rule, and its entry lists every rule that fails the run."""
        entry = self.entries.get(case.id.lower())
        if entry is None or case.verdict not in (Verdict.FAIL, Verdict.WARN):
            return False
        return not entry.rules or _get_failing_rules(case, strict) <= add_successors(entry.rules)

    def find_stale_entries(
        self, results: Iterable[CaseResult], existing: Collection[str], spec: str | None = None
    ) -> Iterator[StaleEntry]:
        """Yield each entry that `results` contradict, or whose case id is not in `existing`.

        Retired cases and rules, and rules newer than version `spec`, are never stale.
        """
        results_by_id = {case.id.lower(): case for case in results}
        known_ids = {case_id.lower() for case_id in (*existing, *RETIRED_CASES)}
        for key, entry in self.entries.items():
            case = results_by_id.get(key)
            checked_rules = [rule for rule in entry.rules if is_checked(rule, spec)]
            is_unchecked = bool(entry.rules) and not checked_rules
            if key not in known_ids:
                yield StaleEntry(entry.case, "there is no such case")
            elif case is None or case.verdict is Verdict.ERROR or entry.flaky or is_unchecked:
                continue
            elif case.verdict is Verdict.PASS:
                yield StaleEntry(case.id, "it passes now")
            elif case.verdict is Verdict.SKIP:
                yield StaleEntry(case.id, "it does not apply to this provider")
            elif fixed_rules := sorted({*checked_rules} - _get_broken_rules(case)):
                yield StaleEntry(case.id, f"it no longer breaks {', '.join(fixed_rules)}")

    def apply_results(
        self,
        results: Iterable[CaseResult],
        existing: Collection[str],
        *,
        strict: bool,
        spec: str | None = None,
    ) -> "Baseline":
        """Return a baseline that `results` pass. What the run did not check keeps its entry."""
        existing_ids = {case_id.lower() for case_id in existing}
        entries = {key: entry for key, entry in self.entries.items() if key in existing_ids}
        for case in results:
            key = case.id.lower()
            entry = entries.get(key, Entry(case.id))
            if case.verdict is Verdict.ERROR or (entry.flaky and not entry.rules):
                continue
            kept = {
                rule
                for rule in add_successors(entry.rules) & RULES.keys()
                if entry.flaky or rule in _get_broken_rules(case) or not is_checked(rule, spec)
            }
            if rules := kept | _get_failing_rules(case, strict):
                entries[key] = attrs.evolve(entry, case=case.id, rules=tuple(sorted(rules)))
            else:
                entries.pop(key, None)
        return attrs.evolve(self, entries=entries)


def _get_broken_rules(case: CaseResult) -> set[str]:
    return {finding.rule for finding in case.findings}


def _get_failing_rules(case: CaseResult, strict: bool) -> set[str]:
    return {rule for rule in _get_broken_rules(case) if strict or RULES[rule].level == "MUST"}


def _parse_baseline(text: str) -> Baseline:
    head = None
    comments: list[str] = []
    entries: dict[str, Entry] = {}
    for number, line in enumerate(text.split("\n"), 1):
        content, marker, comment_text = line.strip().partition("#")
        words = content.split()
        if not words:
            comments += [marker + comment_text] if marker else []
            continue
        try:
            if head is None:
                _check_header(" ".join(words))
                head = (*comments, marker + comment_text) if marker else tuple(comments)
            else:
                entry = _parse_entry(words, tuple(comments), marker + comment_text)
                if entries.setdefault(entry.case.lower(), entry) is not entry:
                    raise ValueError(f"{entry.case!r} is listed twice")
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from None
        comments = []
    if head is None:
        return Baseline(head=tuple(comments) or _INTRODUCTION)
    return Baseline(entries, head, tuple(comments))


def _check_header(line: str) -> None:
    match = re.fullmatch(f"{_HEADER} ([0-9]+)", line, re.IGNORECASE)
    if not match:
        raise ValueError(f"a baseline begins with `{_HEADER} {VERSION}`")
    if int(match[1]) > VERSION:
        raise ValueError(
            f"this is version {match[1]} of the format, and this inferwire reads version "
            f"{VERSION}: upgrade inferwire"
        )


def _parse_entry(
    words: list[str], leading_comments: tuple[str, ...], trailing_comment: str
) -> Entry:
    flaky = words[0].lower() == "flaky" and len(words) > 1
    case, *rules = words[1:] if flaky else words
    for rule in rules:
        if not re.fullmatch("[A-Za-z]+-[0-9]+", rule):
            raise ValueError(
                f"expected a case and then rules, but {rule[:80]!r} is not a rule's id"
            )
    return Entry(
        case, tuple(rule.upper() for rule in rules), flaky, leading_comments, trailing_comment
    )
