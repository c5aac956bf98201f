"""Groups exchanges into a tree: session, agent, subagent, invocation and attempt."""

import collections
from collections.abc import Iterable, Iterator

from inferwire.credentials import redact_url
from inferwire.traces.exchanges import RecordedExchange, Turn

from .bodies import TurnDetails
from .model import Attempt, Kind, Node, Outcome, Totals, get_elapsed

_MAX_AGENT_DEPTH = 32  # A trace may contain a very long chain of `parentAgentId`s.
_OUTCOMES: dict[str | None, Outcome] = {
    "end": "complete",
    "dropped": "dropped",
    "cancelled": "cancelled",
    "error": "failed",
    None: "unfinished",
}


def build_tree(
    exchanges: list[RecordedExchange],
    details: dict[int, TurnDetails],
    broken_rules: dict[int, set[str]],
    end: float,
) -> tuple[list[Node], Totals]:
    """Return the sessions and totals. Both dicts are keyed by `id()` of a turn or exchange."""
    parents = {
        (e.session_id, e.agent_id): e.parent_agent_id for e in exchanges if e.parent_agent_id
    }
    entries = [
        (attempt, exchange, invocation_id)
        for exchange in exchanges
        for invocation_id, attempt in _iter_attempts(exchange, details, broken_rules, end)
    ]
    entries.sort(key=lambda entry: entry[0].started)

    sessions: list[Node] = []
    totals = Totals()
    nodes: dict[tuple[object, ...], Node] = {}
    for attempt, exchange, invocation_id in entries:
        agents = collections.deque([exchange.agent_id])
        while len(agents) < _MAX_AGENT_DEPTH:
            parent = parents.get((exchange.session_id, agents[0]))
            if parent is None or parent in agents:
                break
            agents.appendleft(parent)
        path: list[tuple[Kind, str | None]] = [
            ("session", exchange.session_id),
            ("agent", agents.popleft()),
            *(("subagent", agent) for agent in agents),
            ("invocation", invocation_id),
        ]

        siblings, parent_key = sessions, None
        for kind, name in path:
            # A compaction can have the same id as the invocation that triggered it.
            interaction_type = exchange.interaction_type if kind == "invocation" else None
            key = (parent_key, kind, name, interaction_type)
            if (node := nodes.get(key)) is None:
                node = nodes[key] = Node(kind, name, interaction_type)
                siblings.append(node)
            node.totals.add_attempt(attempt)
            siblings, parent_key = node.children, id(node)
        nodes[key].attempts.append(attempt)
        totals.add_attempt(attempt)
    return sessions, totals


def _iter_attempts(
    exchange: RecordedExchange,
    details: dict[int, TurnDetails],
    broken_rules: dict[int, set[str]],
    end: float,
) -> Iterator[tuple[str | None, Attempt]]:
    turns = exchange.turns or [Turn(exchange.agent_invocation_id, exchange.started)]
    has_messages = exchange.transport == "websocket" and bool(exchange.turns)
    url = redact_url(exchange.url)
    for number, turn in enumerate(turns, 1):
        is_last = number == len(turns)
        outcome = _OUTCOMES[exchange.ending]
        ended = end if exchange.ended is None else exchange.ended
        body = details.get(id(turn), TurnDetails())
        # A WebSocket outlives its turns, so its ending applies only to a turn still in progress.
        if has_messages and (body.is_complete or not is_last):
            outcome = "unfinished" if turn.last_byte is None else "complete"
            ended = turn.started if turn.last_byte is None else turn.last_byte
        if body.error or (exchange.status or 0) >= 400:
            outcome = "failed"
        rules: Iterable[str] = broken_rules.get(id(turn if exchange.turns else exchange), ())
        if number == 1:
            rules = {*rules, *broken_rules.get(id(exchange), ())}
        attempt = Attempt(
            request_id=exchange.request_id,
            transport=exchange.transport,
            turn=number if has_messages else None,
            method=exchange.method,
            url=url,
            model=body.model,
            status=exchange.status,
            outcome=outcome,
            error=body.error or (exchange.error if is_last else None),
            cancel_reason=exchange.cancel_reason if is_last else None,
            started=turn.started,
            first_byte=None
            if turn.first_byte is None
            else get_elapsed(turn.started, turn.first_byte),
            seconds=get_elapsed(turn.started, ended),
            request_bytes=turn.request_bytes,
            response_bytes=turn.response_bytes,
            usage=body.usage,
            broken_rules=tuple(sorted(rules)),
            content=body.content,
        )
        yield turn.invocation_id, attempt
