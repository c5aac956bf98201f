"""Summarizes a trace in one pass, without keeping bodies in memory."""

import bisect
import collections
import json
import re
from collections.abc import Iterator
from pathlib import Path

import attrs

from inferwire.traces.exchanges import Grouper, RecordedExchange
from inferwire.traces.files import TraceReader
from inferwire.traces.records import UNREADABLE

from ..monitor import Monitor
from ..reports import stored
from ..results import Finding
from ..rules import RULES, RUNTIME_VERSION, SPEC_VERSION
from .bodies import BodyAnalyzer
from .content import ContentStore
from .model import Node, Totals
from .tree import build_tree

FORMAT = "inferwire-trace-summary"
VERSION = 1

# A JSON string cannot contain a line break, so untrusted text cannot match this.
_CONTENT_MARKER = re.compile(r'(?<= "content": )(\d+)(?=\n)')
_MAX_EXAMPLES = 10  # A faulty provider may break a rule with every frame.


@attrs.frozen
class Example:
    expected: str
    observed: str
    lines: tuple[int, ...]  # Line numbers in the trace file.


@attrs.define
class RuleViolations:
    """All violations of one rule."""

    rule: str
    level: str
    side: str
    title: str
    text: str
    count: int = 0
    examples: list[Example] = attrs.Factory(list)


@attrs.frozen(kw_only=True)
class Summary:
    trace: str
    started: str | None
    seconds: float
    spec_version: str = SPEC_VERSION
    runtime_version: str = RUNTIME_VERSION
    warnings: list[str]
    breaches: list[RuleViolations]
    totals: Totals
    sessions: list[Node]

    @property
    def verdict(self) -> str:
        counts = collections.Counter(
            (violation.side, violation.level) for violation in self.breaches
        )
        parts = [
            f"The {side} broke {count} {level} {'rule' if count == 1 else 'rules'}."
            for (side, level), count in counts.items()
        ]
        return " ".join(parts) or "No rule was broken."

    def has_failed(self, *, strict: bool) -> bool:
        return any(strict or violation.level == "MUST" for violation in self.breaches)


def render_json(summary: Summary, store: ContentStore | None) -> Iterator[str]:
    text = stored.dump_result(FORMAT, VERSION, attrs.asdict(summary))
    yield from store.expand_markers(text, _CONTENT_MARKER, json.dumps) if store else [text]


def summarize_trace(path: Path, store: ContentStore | None = None) -> Summary:
    """Read the trace at `path`. With a `store`, also write each call's content to it."""
    reader = TraceReader(path)
    grouper, violations = Grouper(), _ViolationIndex()
    monitors: dict[int, Monitor] = collections.defaultdict(Monitor)  # One for each runtime.
    bodies = BodyAnalyzer(store)
    warnings: list[str] = []
    end, index = 0.0, -1
    for index, record in enumerate(reader):
        end = max(end, record.time)
        if exchange := grouper.observe(record):
            bodies.consume_chunks(exchange)
        violations.add_record(index, reader.line, exchange)
        for finding in monitors[record.runtime].observe(record, index):
            violations.add_finding(finding, exchange)
        if record.note is None or "upstream" in (record.sender, record.receiver):
            continue
        if record.sender == "provider" and record.note.startswith(UNREADABLE):
            observed = record.note.removeprefix(UNREADABLE)
            violations.add_finding(
                Finding("LINK-1", "a JSON-RPC 2.0 message", observed, (index,)), None
            )
        elif len(warnings) < _MAX_EXAMPLES:
            warnings.append(f"Line {reader.line}, from the {record.sender}'s side: {record.note}")
    for finding in (finding for monitor in monitors.values() for finding in monitor.finish()):
        violations.add_finding(finding, None)

    if reader.is_truncated:
        warnings.append(f"Line {reader.line} is incomplete, and was skipped.")
    if index < 0:
        warnings.append("The trace holds no traffic.")
    bodies.close_turns()
    sessions, totals = build_tree(grouper.exchanges, bodies.details, violations.broken_rules, end)
    return Summary(
        trace=path.name,
        started=reader.started,
        seconds=totals.seconds,
        warnings=warnings,
        breaches=sorted(violations.breaches.values(), key=lambda violation: violation.level),
        totals=totals,
        sessions=sessions,
    )


class _ViolationIndex:
    """Groups findings by rule, and maps their record indexes to line numbers and turns."""

    def __init__(self) -> None:
        self.breaches: dict[str, RuleViolations] = {}
        self.broken_rules: dict[int, set[str]] = collections.defaultdict(set)
        self._offsets = [(0, 0)]  # (first record index, line number minus record index)
        self._starts: dict[int, RecordedExchange] = {}
        self._started: set[int] = set()

    def add_record(self, index: int, line: int, exchange: RecordedExchange | None) -> None:
        if line - index != self._offsets[-1][1]:
            self._offsets.append((index, line - index))
        if exchange is not None and id(exchange) not in self._started:
            self._started.add(id(exchange))
            self._starts[index] = exchange

    def add_finding(self, finding: Finding, exchange: RecordedExchange | None) -> None:
        rule = RULES[finding.rule]
        violation = self.breaches.setdefault(
            rule.id, RuleViolations(rule.id, rule.level, rule.side, rule.title, rule.text)
        )
        violation.count += 1
        if len(violation.examples) < _MAX_EXAMPLES:
            lines = tuple(map(self._get_line_number, finding.records))
            violation.examples.append(Example(finding.expected, finding.observed, lines))
        exchange = exchange or next(filter(None, map(self._starts.get, finding.records)), None)
        if exchange is not None:
            self.broken_rules[id(exchange.turns[-1] if exchange.turns else exchange)].add(rule.id)

    def _get_line_number(self, index: int) -> int:
        position = bisect.bisect_right(self._offsets, index, key=lambda entry: entry[0])
        return index + self._offsets[position - 1][1]
