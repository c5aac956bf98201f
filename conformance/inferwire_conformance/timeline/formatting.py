"""Formats numbers and labels for both the terminal and the HTML page."""

import re
from collections.abc import Mapping

from inferwire.traces.formats import Usage

from .model import Attempt, Node


def format_duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    if seconds < 0.00995:
        return f"{seconds * 1000:.1f} ms"
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 99.95:
        return f"{seconds:.1f} s"
    return "{:,} min {} s".format(*divmod(round(seconds), 60))


def format_size(count: int) -> str:
    if count < 1000:
        return f"{count} B"
    for power, unit in enumerate(("kB", "MB"), 1):
        if count / 1000**power < 999.95:
            return f"{count / 1000**power:.1f} {unit}"
    return f"{count / 1e9:,.1f} GB"


def pluralize(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_tokens(usage: Usage | None) -> tuple[str, str]:
    return (f"{usage.input:,}", f"{usage.output:,}") if usage else ("-", "-")


def format_usage(usage: Usage) -> str:
    counts = {"cached": usage.cached, "written to the cache": usage.cache_write}
    cache = ", ".join(f"{count:,} {label}" for label, count in counts.items() if count)
    reasoning = f" ({usage.reasoning:,} reasoning)" if usage.reasoning else ""
    return f"{usage.input:,} in{f' ({cache})' if cache else ''}, {usage.output:,} out{reasoning}"


def shorten_id(name: str | None) -> str:
    """Return the first group of a UUID, or any other id truncated."""
    if name is None:
        return "(none)"
    if re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", name):
        return name[:8]
    return truncate_text(name, 28)


def truncate_text(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def format_interaction_type(node: Node) -> str:
    """Return an invocation's interaction type, or "" if its parent node implies it."""
    kind = (node.interaction_type or "").removeprefix("conversation-")
    return "" if kind in ("agent", "subagent") else truncate_text(kind, 28)


def format_request(attempt: Attempt) -> str:
    if attempt.transport == "websocket":
        return f"WebSocket turn {attempt.turn}" if attempt.turn else "WebSocket"
    path = re.sub(r"^[^/]*//[^/?]*|\?.*", "", attempt.url) or "/"
    return f"{truncate_text(attempt.method, 10)} {path if len(path) <= 24 else f'...{path[-21:]}'}"


def format_result(attempt: Attempt) -> str:
    # A WebSocket turn has no status: the 101 belongs to the handshake.
    status = "" if attempt.status is None or attempt.turn else f"{attempt.status} "
    return status + attempt.outcome


def format_part_label(role: str, part: Mapping[str, str | None]) -> str:
    """Return the heading of one part of a message, such as "assistant calls view (call_1)"."""
    name, call_id = part["name"] or "?", f" ({shorten_id(part['call_id'])})" * bool(part["call_id"])
    return {
        "reasoning": f"{role} reasoning",
        "tool_call": f"{role} calls {name}{call_id}",
        "tool_result": f"tool result{call_id}",
        "attachment": f"{role} attachment {name}",
    }.get(part["kind"] or "", role)


def format_note(attempt: Attempt) -> str:
    text = attempt.error or attempt.cancel_reason or ""
    return f"later: {text}" if text and attempt.outcome == "complete" else text
