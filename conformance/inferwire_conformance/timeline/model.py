"""The nodes of the agent tree. Their field names are the JSON format."""

from typing import Literal

import attrs

from inferwire.traces.formats import Usage

Kind = Literal["session", "agent", "subagent", "invocation"]
Outcome = Literal["complete", "dropped", "cancelled", "failed", "unfinished"]


@attrs.frozen(kw_only=True)
class Attempt:
    """One call to a model: an HTTP exchange, or one turn of a WebSocket."""

    request_id: str
    transport: str
    turn: int | None  # Counted from 1 on each WebSocket.
    method: str
    url: str
    model: str | None  # As the request names it, or else as the response does.
    status: int | None
    outcome: Outcome
    error: str | None
    cancel_reason: str | None
    started: float
    first_byte: float | None  # Seconds after `started`.
    seconds: float
    request_bytes: int
    response_bytes: int
    usage: Usage | None
    broken_rules: tuple[str, ...]
    content: int | None  # An offset in the ContentStore, which the reports replace by the content.

    @property
    def has_problem(self) -> bool:
        return self.outcome not in ("complete", "dropped") or bool(self.broken_rules)


@attrs.define
class Totals:
    attempts: int = 0
    failed: int = 0
    troubled: int = 0  # Attempts that failed, were cancelled, are unfinished or broke a rule.
    request_bytes: int = 0
    response_bytes: int = 0
    usage: Usage | None = None
    started: float = 0.0
    seconds: float = 0.0

    def add_attempt(self, attempt: Attempt) -> None:
        """Add `attempt`, which must not have started before those already added."""
        if not self.attempts:
            self.started = attempt.started
        self.attempts += 1
        self.failed += attempt.outcome == "failed"
        self.troubled += attempt.has_problem
        self.request_bytes += attempt.request_bytes
        self.response_bytes += attempt.response_bytes
        if attempt.usage:
            self.usage = (self.usage or Usage()) + attempt.usage
        self.seconds = max(
            self.seconds, get_elapsed(self.started, attempt.started + attempt.seconds)
        )


@attrs.define
class Node:
    kind: Kind
    id: str | None
    interaction_type: str | None = None  # Only on an invocation.
    totals: Totals = attrs.Factory(Totals)  # Of all descendants, including subagents.
    children: list["Node"] = attrs.Factory(list)
    attempts: list[Attempt] = attrs.Factory(list)  # Only on an invocation.


def get_elapsed(start: float, time: float) -> float:
    return round(max(0.0, time - start), 6)
