"""Visits every state that a `Lifecycle` can reach, and checks each against SPEC.md.

    python -m tests.core.enumeration

A state is the core's whole object graph, together with what the runtime and the application have
seen of it. Tiny limits and one-byte chunks keep the graph finite. The checks rest on what was
seen, and never on the core's own tables.
"""

import collections
import contextlib
import functools
import itertools
import operator

import attrs

from inferwire import core
from inferwire.core._exchange import LinkState, ManagedExchange
from tests.core.scripted_runtime import ACCEPTED, CHUNK_OVERHEAD, DECLINED, ScriptedLifecycle

RUNTIME = ("start", "bad start", "data", "last data", "cancel", "bad chunk")
REPLIES = ("accept", "decline", "error", "late reply")
APPLICATION = ("read", "head", "send", "end", "fail", "refuse", "ensure end", "finalize", "message")
EVERY_INPUT = RUNTIME + REPLIES + APPLICATION
FAILURE = "the response ended before its head"  # One text, so that equal states merge.
# Enough to end any exchange, with no help from a cancel, a refusal or a lost link.
COOPERATIVE = {"accept", "head", "end", "flush"}


@attrs.define
class Observation:
    """What the runtime and the handler have observed of one exchange."""

    started: bool = False
    end_sent: bool = False
    cancelled: bool = False
    has_hole: bool = False  # The body has a hole.
    dropped: bool = False  # The runtime declined a frame, or failed its call.
    in_flight: core.Call | None = None
    head: bool = False
    terminal: bool = False
    exchange: core.Exchange | None = None
    aborted: bool = False
    reader_is_waiting: bool = False
    writer_is_waiting: bool = False
    head_given: bool = False
    ending_given: str | None = None
    unread: int = 0
    unsent: int = 0

    @property
    def is_over(self):
        return self.terminal or self.dropped

    @property
    def is_stopped(self):
        return self.started and (self.aborted or self.ending_given or not self.exchange)

    def clear_unused_fields(self):
        """Drops what no later check reads, so that states which differ only in that are one."""
        if self.is_stopped:
            self.end_sent = self.has_hole = False
            self.unread = 0
        if self.is_over or self.cancelled:
            self.unsent = 0
            self.cancelled &= not self.is_over


class Simulation:
    """One exchange or two.

    A single exchange gets more inputs, which would square the state count for two: its
    queues hold two chunks, inputs pile up before the calls are taken, its id is reused
    while a call is unanswered, and the application keeps using it after it has finished.
    """

    def __init__(self, transports):
        self.transports = dict(zip("ab", transports, strict=False))
        self.is_single = len(transports) == 1
        self.queue_length = queue_length = 2 if self.is_single else 1
        self.provider = ScriptedLifecycle(
            request_bytes=queue_length * (CHUNK_OVERHEAD + 2),
            response_bytes=queue_length * CHUNK_OVERHEAD,
        )
        self.observations = {request_id: Observation() for request_id in self.transports}
        self.stale_calls = dict.fromkeys(
            self.transports
        )  # The unanswered call of an id's last use.
        self.closed = False

    def apply_input(self, request_id, action):
        if action == "close":
            self.closed = True
            self.provider.close()
        elif action == "shut down":
            self.provider.shut_down()
        elif action in RUNTIME:
            with contextlib.suppress(core.RemoteProtocolError):
                (self.start if "start" in action else self.send_chunk)(
                    request_id, self.observations[request_id], action
                )
        elif action in REPLIES:
            self.send_reply(request_id, self.observations[request_id], action)
        elif action in APPLICATION and self.observations[request_id].exchange:
            self.run_handler_step(request_id, self.observations[request_id], action)
        if action == "flush" or not self.is_single:
            for call in self.provider.calls():
                self.check_call(self.observations[call.params["requestId"]], call)
        for event in self.provider.events():
            self.check_event(self.observations[event.exchange.request.request_id], event)
        for observed in self.observations.values():
            observed.clear_unused_fields()

    def retire_finished(self):
        for request_id, observed in self.observations.items():
            if not self.is_single and (
                self.closed or (observed.is_over and not observed.in_flight)
            ):
                self.observations[request_id] = Observation(started=True, dropped=True)

    def start(self, request_id, observed, action):
        if observed.started and (observed.is_over or observed.cancelled) and not self.closed:
            if observed.in_flight and (self.stale_calls[request_id] or not self.is_single):
                return
            self.stale_calls[request_id] = self.stale_calls[request_id] or observed.in_flight
            observed = self.observations[request_id] = Observation()
        observed.started |= not self.closed
        url = {"url": None} if action == "bad start" else {}
        self.provider.receive_start(request_id, transport=self.transports[request_id], **url)
        observed.cancelled = observed.has_hole  # Only an early cancel gets here.

    def send_chunk(self, request_id, observed, action):
        if action == "cancel":
            observed.cancelled |= observed.started
            observed.has_hole = True
            self.provider.receive_chunk("x", request_id, cancel=True, end=True)
        elif action == "bad chunk":
            observed.has_hole |= not observed.end_sent
            self.provider.receive_chunk("!", request_id, binary=True, end=True)
        else:
            if not observed.end_sent:
                observed.unread = min(observed.unread + 1, self.queue_length + 1)
            observed.end_sent |= action == "last data"
            self.provider.receive_chunk("x", request_id, end=action == "last data")

    def send_reply(self, request_id, observed, action):
        if action == "late reply":
            call, self.stale_calls[request_id] = self.stale_calls[request_id], None
            if call:
                self.provider.acknowledge(call, DECLINED)
        elif call := observed.in_flight:
            observed.in_flight = None
            observed.dropped |= action != "accept"
            if action == "error":
                self.provider.call_failed(call, "boom")
            else:
                self.provider.acknowledge(call, ACCEPTED if action == "accept" else DECLINED)

    def run_handler_step(self, request_id, observed, action):
        exchange = observed.exchange
        if action == "read":
            return self.read(observed)
        if action == "message":
            return self.send_message(request_id, observed)
        if action == "send" and observed.writer_is_waiting:
            return None
        method_name = action
        if action == "ensure end":  # Each of these two has to act as one of the plain endings.
            is_clean = observed.head_given and not observed.ending_given
            action = "end" if is_clean else "fail"
        elif action == "finalize":
            action = "fail" if observed.head_given else "refuse"
        needs_head = action in ("send", "end")
        allowed = action == "fail" or (
            not observed.ending_given and observed.head_given == needs_head
        )
        try:
            match method_name:
                case "ensure end":
                    exchange.ensure_ended()
                case "finalize":
                    exchange.finalize("no" if action == "refuse" else FAILURE, retryable=False)
                case "head":
                    exchange.start(101 if self.transports[request_id] == "websocket" else 200)
                case "send":
                    exchange.send("x")
                case "end":
                    exchange.end()
                case "fail":
                    exchange.fail(FAILURE)
                case "refuse":
                    exchange.refuse("no")
        except core.LocalProtocolError:
            assert not allowed and not observed.aborted, "a valid write raised"
            return None
        if not observed.aborted:
            assert allowed, "an invalid write did not raise"
            observed.head_given = True
            observed.unsent += action == "send"
            observed.writer_is_waiting = exchange.full
            if action in ("end", "fail", "refuse"):
                observed.ending_given = observed.ending_given or action
        return None

    def send_message(self, request_id, observed):
        if self.transports[request_id] == "websocket" and not observed.writer_is_waiting:
            observed.exchange.send_message("x")
            if not observed.is_stopped:
                observed.head_given = True
                observed.unsent += 1
                observed.writer_is_waiting = observed.exchange.full

    def read(self, observed):
        item = observed.exchange.read()
        if item is core.RequestState.ABORTED:
            assert observed.is_stopped, "the request was aborted without cause"
            return
        assert not (observed.is_stopped or observed.has_hole), (
            "delivered after a cancel, a hole or the end"
        )
        if item is core.RequestState.COMPLETE:
            assert observed.end_sent and not observed.unread, (
                "complete without its end, or its data"
            )
        elif item is core.RequestState.OPEN:
            assert not observed.end_sent and not observed.unread, "a chunk was lost"
            observed.reader_is_waiting = True
        else:
            assert item.data == b"x" * len(item.data), "read data that was never sent"
            assert 0 < len(item.data) <= observed.unread, "read a chunk that was never sent"
            observed.unread -= len(item.data)

    def check_call(self, observed, call):
        assert observed.started and not observed.is_over and not self.closed, (
            "a frame that nobody awaits"
        )
        assert observed.in_flight is None, "two frames in flight"
        assert observed.head == (call.method == core.RESPONSE_CHUNK), "not one head, and first"
        observed.in_flight, observed.head = call, True
        params = call.params
        observed.terminal = "end" in params or "error" in params
        if data := params.get("data"):
            assert not observed.cancelled and "error" not in params, "data that would be discarded"
            observed.unsent -= data.count("x") if set(data) == {"x"} else 0
        if observed.terminal and not observed.cancelled:
            assert not observed.unsent, "data was lost"
        if observed.terminal and "error" not in params:
            assert not observed.cancelled, "a clean end after a cancel"
            assert observed.ending_given in ("end", "refuse") or not observed.head_given, (
                "a clean end that the handler did not send"
            )

    def check_event(self, observed, event):
        if isinstance(event, core.Opened):
            assert observed.exchange is None and not observed.has_hole, (
                "served twice, or with a hole"
            )
            observed.exchange = event.exchange
        assert event.exchange is observed.exchange, "an event for an exchange that was never opened"
        if isinstance(event, core.Aborted):
            assert not observed.aborted and not observed.ending_given, "a needless abort"
            observed.aborted = True
        observed.reader_is_waiting &= not isinstance(event, core.Readable)
        observed.writer_is_waiting &= not isinstance(event, core.Writable)

    def check_invariants(self):
        """What must hold between any two inputs."""
        for observed in self.observations.values():
            if observed.exchange and (
                observed.cancelled or observed.has_hole or observed.dropped or self.closed
            ):
                assert observed.is_stopped, "an upstream was left open"
            if observed.exchange:
                assert observed.exchange.started == (observed.head_given or observed.aborted)
                assert observed.exchange.finished == bool(observed.ending_given or observed.aborted)
            if observed.reader_is_waiting:
                assert not (observed.unread or observed.end_sent or observed.is_stopped), (
                    "a reader missed its wake-up"
                )
            if observed.writer_is_waiting:
                assert observed.exchange.full, "a writer missed its wake-up"
        busy = [
            s for s in self.observations.values() if s.started and not s.dropped and not self.closed
        ]
        assert self.provider.idle == all(s.terminal and not s.in_flight for s in busy)
        if self.provider.idle:
            self.check_for_leaks()

    def check_for_leaks(self):
        provider = self.provider
        assert provider._link.request_bytes == 0
        assert set(provider._pending_calls.values()) <= set(self.stale_calls.values())
        assert (
            not any(
                self.observations[request_id].started
                for request_id in provider._early_chunks._chunks
            )
            or self.closed
        )
        for observed in self.observations.values():
            assert not (
                observed.exchange
                and (
                    observed.exchange._request_buffer or observed.exchange._response_buffer._chunks
                )
            )

    def get_state_key(self):
        provider = vars(self.provider)
        exchanges = [
            provider["_exchanges"].get(request_id, observed.exchange)
            for request_id, observed in self.observations.items()
        ]
        return _freeze_value(
            [
                provider,
                [exchange and vars(exchange) for exchange in exchanges],
                provider["_link"].request_bytes,
                provider["_link"].sendable_ids.keys() & provider["_exchanges"].keys(),
                sorted((e.request.request_id, e in exchanges) for e in provider["_pending_calls"]),
                self.observations,
                self.stale_calls,
            ]
        )


def _freeze_value(value):
    return _get_freezer(type(value))(value)


@functools.cache
def _get_freezer(value_type):
    if issubclass(value_type, int | str | bytes | None):
        return lambda value: value
    if value_type in _OPAQUE:
        return bool
    if issubclass(value_type, dict):
        return lambda value: frozenset(map(_freeze_value, value.items()))
    if value_type is set:
        return frozenset
    if value_type in (list, tuple, collections.deque):
        return lambda value: tuple([_get_freezer(type(item))(item) for item in value])
    if attrs.has(value_type):
        fields = operator.attrgetter(*attrs.fields_dict(value_type))
        return lambda value: _freeze_value(fields(value))
    return lambda value: _freeze_value(list(vars(value).values()))


# These never change, or `get_state_key` lists their fields.
_OPAQUE = {core.Limits, core.Codec, core.RequestStart, core.Call, ManagedExchange, LinkState}


def explore_states(*transports, inputs=EVERY_INPUT):
    """Returns how many states and transitions there are."""
    steps = [(request_id, action) for request_id in "ab"[: len(transports)] for action in inputs]
    steps += [(None, "shut down"), (None, "close")] + [(None, "flush")] * (len(transports) == 1)

    def replay_path(path):
        simulation = Simulation(transports)
        for step in path:
            simulation.apply_input(*step)
            simulation.retire_finished()
        return simulation

    state_indexes = {replay_path([]).get_state_key(): 0}
    paths = [()]
    predecessors = collections.defaultdict(list)  # Backwards, and by cooperative inputs only.
    finished = []
    for index, path in enumerate(paths):
        simulation = replay_path(path)
        if simulation.provider.idle:
            finished.append(index)
        for step in steps:
            try:
                simulation.apply_input(*step)
                simulation.check_invariants()
                simulation.retire_finished()
            except Exception as error:
                error.add_note(f"after {[*path, step]}")
                raise
            reached = state_indexes.setdefault(simulation.get_state_key(), len(paths))
            if reached == len(paths):
                paths.append((*path, step))
            if reached != index:
                simulation = replay_path(path)
                if step[1] in COOPERATIVE:
                    predecessors[reached].append(index)

    can_finish = set(finished)
    for index in finished:
        for earlier in set(predecessors[index]) - can_finish:
            can_finish.add(earlier)
            finished.append(earlier)
    deadlocks = [path for index, path in enumerate(paths) if index not in can_finish]
    assert not deadlocks, f"a deadlock after {deadlocks[0]}"
    return len(paths), len(paths) * len(steps)


if __name__ == "__main__":
    for transport in core.Transport:
        print(transport, *explore_states(transport), flush=True)
    for pair in itertools.combinations_with_replacement(core.Transport, 2):
        print(*pair, *explore_states(*pair), flush=True)
