"""Compares what went into the provider with what came out, at both ends of one exchange.

The order and form of the frames are checked by the monitor.
"""

from collections.abc import Callable, Collection, Sequence

from ..harness import CaseContext, ScriptedExchange, UpstreamRequest, UpstreamWebSocket
from ..harness.connection import UpstreamConnection
from ..harness.exchange import has_enough_messages
from .payloads import find_exchange_labels, get_required_byte_count, to_bytes
from .steps import FAULTS, ExchangeState

LABEL_HEADER = "x-exchange"

_RELAYED = "all the data that the upstream has sent", "FLOW-2"

Messages = Sequence[bytes | str]


class ExchangeOracle:
    """Skips the SHOULD rules that are not in `counted`, because a finding ends the conversation."""

    def __init__(
        self,
        context: CaseContext,
        name: str,
        exchange: ScriptedExchange,
        peers: Sequence["ExchangeOracle"],
        counted: Collection[str],
    ) -> None:
        self.name = name
        self.exchange = exchange
        self.state = ExchangeState()
        self.sent_to_upstream: list[bytes | str] = []
        self.sent_to_runtime: list[bytes | str] = []
        self.status: int | None = None
        self.socket: UpstreamWebSocket | None = None
        self.last_ping: bytes | None = None
        self.disconnect_verb: str | None = None  # Applied to every request from now on.
        self._disconnected: set[UpstreamConnection] = set()
        self._frames_accepted = 0
        self._context = context
        self._peers = peers
        self._counted = counted

    def poll_requests(self) -> list[UpstreamRequest]:
        requests = [
            request
            for request in self._context.upstream_requests
            if request.target == self.exchange.target
        ]
        if self.disconnect_verb:
            for connection in {request.connection for request in requests} - self._disconnected:
                self._disconnected.add(connection)
                (connection.reset if self.disconnect_verb == "reset" else connection.close)()
        return requests

    def note_refusal(self) -> None:
        self._frames_accepted = self.exchange.frame_count - len(self.exchange.held_frames)

    # Safety checks

    def check_invariants(self) -> None:
        requests = self.poll_requests()
        for request in requests:
            what = f"the header {LABEL_HEADER} at the upstream"
            label = request.get_header(LABEL_HEADER)
            self._context.expect_equal(what, label, self.name, rule="HTTP-2", at=request.index)
        if self.state.websocket:
            self._check_messages(whole_up=False, whole_down=False)
            return
        if len(requests) > 1:
            self._context.fail("one POST", "a second one", rule="HTTP-8", at=requests[1].index)
        if requests:
            self._check_request(requests[0])
        if self.state.listening and self._is_relayed():
            self._check_response(whole=False)

    def _is_relayed(self) -> bool:
        """Whether the head is the upstream's. After a fault, the provider may make one up."""
        head = self.exchange.head
        return head is not None and (
            self.state.ending not in FAULTS or LABEL_HEADER in head.headers
        )

    def _check_request(self, request: UpstreamRequest) -> None:
        if request.complete and not self.state.request_ended:
            rule = "CANCEL-1" if self.state.abandoned == "cancel" else "BODY-2"
            expected = "no complete request at the upstream, since the body has had no end"
            self._context.fail(expected, "a complete request", rule=rule, at=request.index)
        what = "the request body at the upstream"
        self._compare_body(
            what,
            request.body,
            self.sent_to_upstream,
            "BODY-1",
            request.index,
            whole=request.complete,
        )

    def _check_response(self, *, whole: bool, rule: str = "HTTP-6") -> None:
        exchange, head = self.exchange, self.exchange.head
        assert head is not None
        self._context.expect_equal(
            "the status", head.status, self.status, rule="HTTP-4", at=head.index
        )
        label, what = head.headers.get(LABEL_HEADER), f"the response header {LABEL_HEADER}"
        self._context.expect_equal(what, label, [self.name], rule="HTTP-5", at=head.index)
        what = "the response body"
        self._compare_body(
            what, exchange.body, self.sent_to_runtime, rule, exchange.last_index, whole=whole
        )

    def _compare_body(
        self,
        what: str,
        received: bytearray,
        sent: Messages,
        rule: str,
        at: int | None,
        *,
        whole: bool,
    ) -> None:
        actual, expected = bytes(received), _join_messages(sent)
        if actual != (expected if whole else expected[: len(actual)]):
            rule = "ISOLATE-3" if find_exchange_labels(actual) - {self.name} else rule
            self._context.expect_equal(what, actual, expected, rule=rule, at=at)

    def _check_messages(self, *, whole_up: bool, whole_down: bool, rule: str = "WS-3") -> None:
        if self.socket is None:
            return
        received, what = self.socket.messages, "the messages at the upstream"
        self._compare_messages(
            what, received, self.sent_to_upstream, rule if whole_up else None, None
        )
        head = self.exchange.head
        if self.state.listening and head and head.status == 101:
            received, what = self.exchange.messages, "the messages to the runtime"
            at = self.exchange.last_index
            self._compare_messages(
                what, received, self.sent_to_runtime, rule if whole_down else None, at
            )

    def _compare_messages(
        self, what: str, received: Messages, sent: Messages, if_short: str | None, at: int | None
    ) -> None:
        """With `if_short`, a missing message breaks that rule. Without, it may be on its way."""
        actual, expected = _drop_empty(received), _drop_empty(sent)
        so_far = expected[: len(actual)]
        rule = None
        if actual != so_far:
            rule = (
                "ISOLATE-3"
                if find_exchange_labels(_join_messages(actual)) - {self.name}
                else "WS-3"
            )
            if list(map(to_bytes, actual)) == list(map(to_bytes, so_far)):
                rule = "WS-4"
        elif actual != expected:
            rule = if_short
        if rule is None and "WS-5" in self._counted:
            actual, expected = list(received), list(sent)
            rule = (
                "WS-5" if actual != (expected if if_short else expected[: len(received)]) else None
            )
        if rule is not None:
            self._context.expect_equal(what, actual, expected, rule=rule, at=at)

    # Liveness checks

    async def wait_for_request(self) -> UpstreamRequest:
        """Wait until the upstream has the complete request or handshake."""
        exchange, rule = self.exchange, "WS-1" if self.state.websocket else "BODY-1"
        expected = "the whole request reaches the upstream"

        def has_arrived() -> bool:
            return any(request.complete for request in self.poll_requests())

        await self._wait_until(lambda: has_arrived() or exchange.ended, expected, rule)
        exchange.require(has_arrived(), expected, rule)
        return self.poll_requests()[0]

    async def wait_for_open_socket(self) -> bool:
        exchange, expected = self.exchange, "a head with the status 101"
        await self._wait_until(lambda: exchange.head or exchange.ended, expected, "WS-1")
        opened = exchange.head is not None and exchange.head.status == 101
        exchange.require(opened or self.state.ending in FAULTS, expected, "WS-1")
        if exchange.ended and not (self.state.ending or self.state.request_ended):
            exchange.require(False, "the socket stays open until one side closes it", "WS-6")
        return opened and not exchange.ended

    async def wait_for_effects(self) -> None:
        """Wait for every effect that SPEC.md requires after the steps so far."""
        state = self.state
        if state.abandoned == "cancel":
            if not state.holding:  # A provider may defer a cancel until its last call returns.
                await self._expect_upstream_closed("CANCEL-3")
            if "CANCEL-4" in self._counted and not state.websocket and state.ending != "finish":
                is_clean = self.exchange.ended and not self.exchange.failed
                self.exchange.require(not is_clean, "no clean end", "CANCEL-4")
        elif state.abandoned:
            await self._check_after_refusal()
        elif state.holding:
            if state.head and not self._has_required_data():
                await self._wait_until(
                    lambda: self.exchange.held_frames or self._has_required_data(), *_RELAYED
                )
        elif state.ending in FAULTS:
            if state.websocket or state.request_ended:
                await self._check_after_fault()
        elif state.websocket:
            await self._wait_for_messages()
        elif state.request_ended:
            await self._wait_for_body()
        self.check_invariants()

    def _has_required_data(self) -> bool:
        """Return True if the runtime has all the data that FLOW-2 requires so far."""
        exchange = self.exchange
        if self.state.websocket:
            return exchange.ended or _has_enough_nonempty(exchange.messages, self.sent_to_runtime)
        return exchange.ended or len(exchange.body) >= get_required_byte_count(
            _join_messages(self.sent_to_runtime)
        )

    async def _wait_for_body(self) -> None:
        exchange = self.exchange
        await self.wait_for_request()
        if self.state.ending:
            await self._wait_until(self._has_required_data, "the rest of the body", "HTTP-6")
            await self._wait_until(lambda: exchange.ended, "a terminal frame", "RESP-4")
            exchange.require(exchange.error is None, "a clean end", "HTTP-6")
            self._check_response(whole=True)
        else:
            await self._wait_until(self._has_required_data, *_RELAYED)
            exchange.require(not exchange.ended, "a response as open as the upstream's", "HTTP-6")

    async def _wait_for_messages(self) -> None:
        exchange, socket, state = self.exchange, self.socket, self.state
        await self.wait_for_request()
        if socket is None:
            return
        await self.wait_for_open_socket()
        if state.request_ended:
            await self._wait_until(lambda: socket.is_closed, "the socket is closed", "WS-7")
            await self._wait_until(lambda: exchange.ended, "a terminal frame", "WS-7")
            self._check_messages(whole_up=True, whole_down=False, rule="WS-7")
        elif state.ending:
            await self._wait_until(lambda: exchange.ended, "a terminal frame", "WS-19")
            self._check_messages(whole_up=False, whole_down=True, rule="WS-19")
        else:
            directions = (
                (socket.messages, self.sent_to_upstream),
                (exchange.messages, self.sent_to_runtime),
            )
            await self._wait_until(
                lambda: exchange.ended or all(_has_enough_nonempty(*pair) for pair in directions),
                "every message is relayed",
                "WS-3",
            )
            await self.wait_for_open_socket()
            if self.last_ping is not None:
                await self._wait_until(lambda: self.last_ping in socket.pongs, "a pong", "WS-11")

    async def _check_after_fault(self) -> None:
        exchange, state = self.exchange, self.state
        rule = "WS-15" if self.socket else "FAIL-2" if state.head else "FAIL-1"
        await self._wait_until(
            lambda: exchange.ended, "a terminal frame", "RESP-4" if self.socket else rule
        )
        if self.socket and rule not in self._counted:
            return
        exchange.require(exchange.failed, "a response that ends in failure", rule)
        if self._is_relayed():
            exchange.require(exchange.error, "an error, after the upstream's head", rule)
        if "WS-2" in self._counted and state.ending == "deny":
            await exchange.wait_for_head(401, rule="WS-2")
        # A reset may destroy data that the provider's system had received.
        if "FAIL-3" in self._counted and state.ending != "reset" and self.sent_to_runtime:
            received, sent = bytes(exchange.body), _join_messages(self.sent_to_runtime)
            what = "the data ahead of the error"
            self._context.expect_equal(what, received, sent, rule="FAIL-3", at=exchange.last_index)

    async def _check_after_refusal(self) -> None:
        def was_refused() -> bool:
            return self.exchange.frame_count > self._frames_accepted

        rule = "FLOW-4" if self.state.abandoned == "reject" else "FLOW-3"
        if rule in self._counted and self.state.streaming:
            await self._wait_until(lambda: was_refused() or self._has_required_data(), *_RELAYED)
            if was_refused():
                await self._expect_upstream_closed(rule)

    async def _expect_upstream_closed(self, rule: str) -> None:
        def is_closed() -> bool:
            if self.socket is not None:
                return self.socket.is_closed
            return all(request.connection.closed for request in self.poll_requests())

        if self.state.ending is None:
            await self._wait_until(
                is_closed, "the provider closes its request to the upstream", rule
            )

    async def _wait_until(self, condition: Callable[[], object], expected: str, rule: str) -> None:
        context, exchange = self._context, self.exchange

        def check_condition() -> object:
            self.check_invariants()
            return condition()

        def get_progress() -> object:
            return exchange.frame_count, [
                request.connection.bytes_received for request in self.poll_requests()
            ]

        if await context.try_wait_until(check_condition, get_progress):
            return
        expected, at = f"in exchange {self.name}, {expected}", exchange.last_index
        # If another exchange is blocking this one, the broken rule is ISOLATE-6 or ISOLATE-2.
        others = [peer.exchange for peer in self._peers if peer is not self]
        if any(other.held_frames for other in others):
            for other in others:
                other.release_acknowledgements()
            if await context.try_wait_until(check_condition, get_progress):
                if "ISOLATE-6" in self._counted:
                    observed = "not until another exchange had its acknowledgement"
                    context.fail(expected, observed, rule="ISOLATE-6", at=at)
                return
        observed = f"timed out, with {exchange.summary}"
        if unfinished := [other for other in others if other.started and not other.ended]:
            for other in unfinished:
                other.cancel()
            await context.wait_for_quiescence()
            if condition():
                context.fail(
                    expected, "not until the others were cancelled", rule="ISOLATE-2", at=at
                )
        context.fail(expected, observed, rule=rule, at=at)


def _join_messages(messages: Messages) -> bytes:
    return b"".join(map(to_bytes, messages))


def _has_enough_nonempty(received: Messages, sent: Messages) -> bool:
    return has_enough_messages(_drop_empty(received), _drop_empty(sent))


def _drop_empty(messages: Messages) -> list[bytes | str]:
    """Remove empty messages, whose loss breaks only a SHOULD (WS-5)."""
    return [message for message in messages if message]
