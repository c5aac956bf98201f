"""Renders a summary as lines of terminal output."""

import json
from collections.abc import Iterator

import attrs
import click

from inferwire.text import escape_unprintable

from . import formatting
from .content import ContentStore, Json
from .model import Attempt, Node, Totals
from .summary import Summary

_HEADINGS = (
    "",
    "model",
    "result",
    "first byte",
    "duration",
    "sent",
    "received",
    "tokens in",
    "out",
)
_COLORS = {"failed": "red", "cancelled": "yellow", "unfinished": "yellow"}
_RESULT_COLUMN = _HEADINGS.index("result")
_MAX_SYSTEM_LINES = 10


@attrs.frozen
class _Row:
    cells: tuple[str, ...]  # One for each heading.
    indent: str = ""
    attempt: Attempt | None = None


def render_lines(summary: Summary, store: ContentStore | None, *, tree: bool) -> Iterator[str]:
    if tree and summary.sessions:
        yield from _render_table(
            [row for session in summary.sessions for row in _iter_rows(session, "")], store
        )
        yield ""
    for violation in summary.breaches:
        heading = (
            f"The {violation.side} broke {violation.rule} ({violation.level}): {violation.title}"
        )
        color = "red" if violation.level == "MUST" else "yellow"
        yield click.style(heading, fg=color) + f", {formatting.pluralize(violation.count, 'time')}"
        first = violation.examples[0]
        yield escape_unprintable(f"  Expected: {first.expected}")
        yield escape_unprintable(f"  Observed: {first.observed}")
        if first.lines:
            yield f"  At {'lines' if first.lines[1:] else 'line'} {str(list(first.lines))[1:-1]}"
        yield ""
    for warning in summary.warnings:
        yield escape_unprintable(warning)
    totals = summary.totals
    numbers = [
        formatting.pluralize(totals.attempts, "attempt")
        + f" in {formatting.format_duration(summary.seconds)}",
        *([f"{totals.failed:,} failed"] if totals.failed else []),
        *([f"tokens: {formatting.format_usage(totals.usage)}"] if totals.usage else []),
    ]
    yield f"{'; '.join(numbers)}. {summary.verdict}"


def _iter_rows(node: Node, indent: str) -> Iterator[_Row]:
    label = f"{indent}{node.kind} {formatting.shorten_id(node.id)}"
    label = f"{label} {formatting.format_interaction_type(node)}".rstrip()
    yield _Row((escape_unprintable(label), "", "", "", *_format_numbers(node.totals)))
    for child in node.children:
        yield from _iter_rows(child, indent + "  ")
    for attempt in node.attempts:
        cells = (
            escape_unprintable(f"{indent}  {formatting.format_request(attempt)}"),
            escape_unprintable(formatting.truncate_text(attempt.model or "-", 40)),
            formatting.format_result(attempt),
            formatting.format_duration(attempt.first_byte),
            *_format_numbers(attempt),
        )
        yield _Row(cells, indent + "    ", attempt)


def _format_numbers(item: Totals | Attempt) -> tuple[str, ...]:
    sizes = formatting.format_size(item.request_bytes), formatting.format_size(item.response_bytes)
    return (formatting.format_duration(item.seconds), *sizes, *formatting.format_tokens(item.usage))


def _render_table(rows: list[_Row], store: ContentStore | None) -> Iterator[str]:
    rows.insert(0, _Row(_HEADINGS))
    widths = [max(len(row.cells[column]) for row in rows) for column in range(len(_HEADINGS))]
    for row in rows:
        cells = [
            cell.ljust(width) if column <= _RESULT_COLUMN else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(row.cells, widths, strict=True))
        ]
        if attempt := row.attempt:
            if color := _COLORS.get(attempt.outcome):
                cells[_RESULT_COLUMN] = click.style(cells[_RESULT_COLUMN], fg=color)
            note = formatting.truncate_text(formatting.format_note(attempt), 120)
            cells.append(escape_unprintable(" ".join([*attempt.broken_rules, note])))
        yield "  ".join(cells).rstrip()
        if store and attempt and attempt.content is not None:
            yield from _render_call(store.read_call(attempt.content), row.indent)


def _render_call(call: Json, indent: str) -> Iterator[str]:
    def render_block(label: str, color: str, lines: list[str]) -> str:
        # The bar keeps a line of untrusted text from passing for a label or a row.
        return "\n".join(
            [
                indent + click.style(escape_unprintable(label), fg=color),
                *(
                    escape_unprintable(f"{indent}| {line}".expandtabs(4).rstrip(" "))
                    for line in lines
                ),
            ]
        )

    if departure := call["departure"]:
        location = f"{departure['path']}, character {departure['offset']:,}"
        excerpts = [
            f"{key + ':':9} {json.dumps(departure[key], ensure_ascii=False)}"
            for key in ("previous", "current")
        ]
        yield render_block(f"departs from the previous request at {location}", "yellow", excerpts)
    if call["tools"]:
        yield render_block("tools", "cyan", [", ".join(call["tools"])])
    messages = [(message["role"], message["parts"], "cyan") for message in call["messages"]]
    for role, parts, color in (*messages, ("assistant", call["answer"], "green")):
        for part in parts:
            lines = part["text"].splitlines()
            if role == "system" and (omitted_count := len(lines) - _MAX_SYSTEM_LINES) > 1:
                lines[_MAX_SYSTEM_LINES:] = [f"({omitted_count:,} more lines in --json and --html)"]
            yield render_block(formatting.format_part_label(role, part), color, lines)
