"""The API that case scripts use."""

import contextlib
import functools
import ssl
from collections.abc import AsyncIterator, Sequence
from typing import Any, TypeVar

import trio

from inferwire.tasks import open_background_nursery

from .case_recorder import CaseRecorder
from .deadline import GRACE_SECONDS
from .exchange import ScriptedExchange
from .formatting import format_value
from .link import ProviderLink
from .resources import reserve_refusing_address
from .runtime import ScriptedRuntime
from .upstream import ScriptedUpstream, UpstreamRequest
from .websocket import UpstreamWebSocket
from .write_queue import open_listener

PROMPT = '{"model":"m","input":"hi"}'
ANSWER = b'{"output":"hello"}'
EVENT = b'data: {"delta":"hello"}\n\n'
EVENT_STREAM = [("Content-Type", "text/event-stream")]
_PROBE_PATH = "/still-there/"
_MAX_RUNNABLE_SECONDS = 1.0

_Server = TypeVar("_Server", bound=ScriptedUpstream)


class CaseContext:
    """The scripted runtime and upstreams of one case.

    Keyword arguments named `start` are fields of the start frame, with their wire names, and
    `target`, the URL's path and query. A failed check reports `rule`, by default the case's first.
    With `hold=True`, a setup method holds the acknowledgements of later response frames.
    """

    upstream: ScriptedUpstream

    def __init__(
        self,
        link: ProviderLink,
        recorder: CaseRecorder,
        nursery: trio.Nursery,
        sockets: contextlib.ExitStack,
        may_use_proxy: bool,
    ) -> None:
        self.link = link
        self.resources = link.resources
        self._may_use_proxy = may_use_proxy
        self.runtime = ScriptedRuntime(link, recorder)
        self.nursery = nursery  # Its tasks end with the case.
        self.upstream_requests: list[UpstreamRequest] = []  # To any origin, excluding probes.
        self.exchanges: list[ScriptedExchange] = []
        self.note = recorder.note
        self.fail = recorder.fail
        self.add_finding = recorder.add_finding
        self.skip = recorder.skip
        self.check_link = recorder.check_link
        self.ignore_should_rules = recorder.ignore_should_rules
        self.time_scale = recorder.time_scale
        self.abort_inconclusive = recorder.abort_inconclusive
        self.expect_equal = recorder.expect_equal
        self.try_wait_until = recorder.try_wait_until
        self.wait_until = recorder.wait_until
        self._recorder = recorder
        self._sockets = sockets
        self._unclaimed: list[UpstreamRequest] = []
        self._targets: set[str] = set()
        self._probe_upstream: ScriptedUpstream | None = None

    # Upstreams

    async def open_upstream(
        self,
        tls: ssl.SSLContext | None = None,
        *,
        host: str = "127.0.0.1",
        listener: str | None = None,
    ) -> ScriptedUpstream:
        """Serve an origin until the case ends. The arguments are those of `open_server`."""
        return await self.open_server(ScriptedUpstream, tls, host=host, listener=listener)

    async def open_server(
        self,
        server_class: type[_Server],
        tls: ssl.SSLContext | None = None,
        *,
        host: str = "127.0.0.1",
        listener: str | None = None,
    ) -> _Server:
        """Serve an upstream or a proxy until the case ends.

        Args:
            server_class: ScriptedUpstream or a subclass.
            tls: The server's context, for TLS.
            host: The host in its URLs. For "[::1]" it listens there, or skips the case if the
                machine lacks IPv6. For any other host it listens on 127.0.0.1.
            listener: The name of a port from `resources.reserve_listener`. By default, a new one.
        """
        if listener is not None:
            reserved = trio.socket.from_stdlib_socket(self.resources.listeners[listener].dup())
            acceptor, port = trio.SocketListener(reserved), reserved.getsockname()[1]
        elif host == "[::1]":
            try:
                acceptor, port = await open_listener("::1")
            except OSError:
                self.skip("this machine has no IPv6 loopback address")
        else:
            acceptor, port = await open_listener()
        self._sockets.enter_context(acceptor.socket)
        server = server_class(port, tls, self._recorder, self._on_request)
        server.authority = f"{host}:{port}"
        self.nursery.start_soon(server.serve, acceptor, self.nursery)
        return server

    def reserve_refusing_address(self) -> str:
        """Return a HOST:PORT that refuses connections and stays reserved until the case ends."""
        return reserve_refusing_address(self._sockets)

    @functools.cached_property
    def refusing_address(self) -> str:
        """One such address, for a case that needs it many times."""
        return self.reserve_refusing_address()

    def _on_request(self, request: UpstreamRequest) -> None:
        self._unclaimed.append(request)
        if self._probe_upstream is None or request.origin != self._probe_upstream.get_url():
            self.upstream_requests.append(request)

    # Single steps

    def create_exchange(
        self, upstream: ScriptedUpstream | None = None, /, **start: object
    ) -> ScriptedExchange:
        """Create an exchange without sending its start."""
        number = next(self.link.id_counter)
        websocket = start.get("transport") == "websocket"
        target = str(start.pop("target", f"/v1/responses/{len(self.exchanges) + 1}"))
        defaults = {
            "requestId": f"request-{number}",
            "method": "GET" if websocket else "POST",
            "url": (upstream or self.upstream).get_url(target, websocket=websocket),
            "headers": {} if websocket else {"content-type": ["application/json"]},
            "transport": "http",
        }
        exchange = ScriptedExchange(self.runtime, self._recorder, target, defaults | start)
        self.exchanges.append(exchange)
        self._targets.add(target)
        return exchange

    def start_exchange(
        self, upstream: ScriptedUpstream | None = None, /, **start: object
    ) -> ScriptedExchange:
        exchange = self.create_exchange(upstream, **start)
        exchange.start()
        return exchange

    def send_request(
        self, body: bytes | str = PROMPT, /, *, end: bool = True, **start: Any
    ) -> ScriptedExchange:
        """Send a start, and then `body` as one chunk."""
        exchange = self.start_exchange(**start)
        exchange.send(body, end=end)
        return exchange

    async def wait_for_upstream_request(
        self, exchange: ScriptedExchange, *, rule: str | None = None
    ) -> UpstreamRequest:
        """Return the next upstream request whose target is that of `exchange` or of no exchange."""
        request = await self.wait_for_upstream_request_or_end(exchange, rule=rule)
        exchange.require(request, "the request reaches the upstream", rule)
        assert request is not None
        return request

    async def wait_for_upstream_request_or_end(
        self, exchange: ScriptedExchange, *, rule: str | None = None
    ) -> UpstreamRequest | None:
        await self.wait_until(
            lambda: exchange.ended or self._find_request(exchange),
            "the request reaches the upstream, or the response ends",
            progress=lambda: len(self.upstream_requests),
            rule=rule,
        )
        if request := self._find_request(exchange):
            self._unclaimed.remove(request)
        return request

    def _find_request(self, exchange: ScriptedExchange) -> UpstreamRequest | None:
        probe_origin = self._probe_upstream and self._probe_upstream.get_url()
        for request in self._unclaimed:
            if (request.origin == probe_origin) != exchange.target.startswith(_PROBE_PATH):
                continue
            if request.target == exchange.target or request.target not in self._targets:
                return request
        return None

    async def wait_for_acknowledgements(self) -> None:
        """Wait until the provider has acknowledged every call, unless it never does.

        Waiting between chunks keeps a provider that reorders them from failing unrelated cases.
        """
        if self.link.sends_acknowledgements:
            self.link.sends_acknowledgements = await self.try_wait_until(
                lambda: not self.runtime.open_calls
            )

    async def send_sequentially(
        self, exchange: ScriptedExchange, chunks: Sequence[bytes | str], *, end: bool = False
    ) -> None:
        for number, chunk in enumerate(chunks, 1):
            await self.wait_for_acknowledgements()
            exchange.send(chunk, end=end and number == len(chunks))

    def terminate_provider(self) -> None:
        """Send SIGTERM. From now on, the provider may close the link."""
        self._recorder.link_is_dropped = True
        self.note("runtime", "provider", "sends SIGTERM")
        self.link.process.terminate()

    async def pause(self, seconds: float) -> None:
        await trio.sleep(seconds * self._recorder.time_scale)

    # Common setups

    async def start_forwarded_exchange(
        self, body: bytes | str = PROMPT, /, *, hold: bool = False, **start: Any
    ) -> tuple[ScriptedExchange, UpstreamRequest]:
        """Send a request and wait until the upstream has received all of it."""
        exchange = self.send_request(body, **start)
        request = await self.wait_for_upstream_request(exchange)
        await request.expect_complete()
        exchange.hold_acknowledgements(hold)
        return exchange, request

    async def start_streaming_exchange(
        self, *, hold: bool = False, **start: Any
    ) -> tuple[ScriptedExchange, UpstreamRequest]:
        """Start an exchange whose chunked response has delivered EVENT and is still open."""
        exchange, request = await self.start_forwarded_exchange(**start)
        request.start_chunked_response(headers=EVENT_STREAM)
        request.send(EVENT)
        await self.wait_until(
            lambda: exchange.body or exchange.ended, "the first event", rule="FLOW-2"
        )
        await exchange.expect_body(EVENT, rule="HTTP-6")
        exchange.hold_acknowledgements(hold)
        return exchange, request

    async def start_unacknowledged_exchange(self) -> tuple[ScriptedExchange, UpstreamRequest]:
        """Start a streaming exchange whose second EVENT awaits its acknowledgement."""
        exchange, request = await self.start_streaming_exchange(hold=True)
        request.send(EVENT)
        await exchange.wait_for_held_frame(rule="FLOW-2")
        return exchange, request

    async def start_handshake(self, **start: Any) -> tuple[ScriptedExchange, UpstreamRequest]:
        """Start a WebSocket exchange and wait until the upstream has its handshake."""
        exchange = self.start_exchange(transport="websocket", **start)
        return exchange, await self.wait_for_upstream_request(exchange, rule="WS-1")

    async def start_websocket_exchange(
        self, *, hold: bool = False, **start: Any
    ) -> tuple[ScriptedExchange, UpstreamWebSocket]:
        """Start a WebSocket exchange and wait for its 101 head."""
        exchange, request = await self.start_handshake(**start)
        socket = request.accept_websocket()
        await exchange.wait_for_head(101, rule="WS-1")
        exchange.hold_acknowledgements(hold)
        return exchange, socket

    # Common checks

    async def assert_round_trip(
        self,
        exchange: ScriptedExchange,
        body: bytes | str | None = PROMPT,
        *,
        rule: str | None = None,
    ) -> UpstreamRequest:
        """Check that the upstream receives `body`, and that its response reaches the runtime."""
        request = await self.wait_for_upstream_request(exchange, rule=rule)
        await request.expect_complete(body.encode() if isinstance(body, str) else body, rule=rule)
        request.respond(ANSWER)
        await exchange.expect_clean_end(ANSWER, rule=rule)
        return request

    async def expect_rejection(self, exchange: ScriptedExchange) -> None:
        """Check that the response ends in failure, with no complete request at the upstream."""
        await self.wait_until(
            lambda: exchange.ended or any(request.complete for request in self.upstream_requests),
            "a response that ends in failure",
        )
        self.expect_no_complete_request()
        await exchange.expect_failure()

    async def finish_stream(self, exchange: ScriptedExchange, request: UpstreamRequest) -> None:
        """Check that an exchange from `start_streaming_exchange` can still finish cleanly."""
        request.finish(EVENT)
        await exchange.expect_clean_end(EVENT * 2)

    async def wait_for_quiescence(self) -> None:
        """Let the provider process pending input, before a check that something did not happen.

        Sends a probe request through the provider, and then calls `wait_until_idle`.
        """
        exchange = await self._send_probe_request()
        await self.try_wait_until(lambda: exchange.ended or self._find_request(exchange))
        if request := self._find_request(exchange):
            self._unclaimed.remove(request)
            await self.try_wait_until(lambda: request.complete or request.connection.closed)
            request.respond(ANSWER)
        await self.wait_until_idle()

    async def wait_until_idle(self) -> None:
        """Wait GRACE_SECONDS, and then until no thread of the provider is runnable.

        The second wait keeps load on the machine from hiding a fault.
        """
        await self.pause(GRACE_SECONDS)
        with trio.move_on_after(_MAX_RUNNABLE_SECONDS * self.time_scale):
            while self.link.process.tree.is_runnable():
                await trio.sleep(0.005)
        await self._recorder.check_link()

    async def release_when_quiescent(self, exchange: ScriptedExchange) -> None:
        await self.wait_for_quiescence()
        exchange.release_acknowledgements()

    async def expect_stream_undisturbed(
        self, exchange: ScriptedExchange, request: UpstreamRequest
    ) -> None:
        await self.wait_for_quiescence()
        await self.finish_stream(exchange, request)

    async def expect_request_stays_incomplete(self) -> None:
        await self.wait_for_quiescence()
        self.expect_no_complete_request()

    def expect_no_complete_request(self, *, rule: str | None = None) -> None:
        expected = "the upstream never sees a complete request"
        for request in self.upstream_requests:
            if request.complete:
                observed = f"a complete request, with the body {format_value(request.body)}"
                self.fail(expected, observed, rule=rule, at=request.end_index)

    def expect_request_count(self, count: int) -> None:
        at = self.upstream_requests[-1].index if self.upstream_requests else None
        self.expect_equal("requests at the upstream", len(self.upstream_requests), count, at=at)

    async def _send_probe_request(self) -> ScriptedExchange:
        if self._may_use_proxy:
            # A valid URL could go to the case's proxy. This one fails inside the provider.
            return self.send_request(url="http://[::1/", target=_PROBE_PATH)
        self._probe_upstream = self._probe_upstream or await self.open_upstream()
        exchange = self.start_exchange(
            self._probe_upstream, target=f"{_PROBE_PATH}{len(self.exchanges) + 1}"
        )
        exchange.send(PROMPT, end=True)
        return exchange

    def cancel_open_exchanges(self) -> None:
        if self._recorder.link_is_dropped:
            return
        self.runtime.reset_encoders()
        for exchange in self.exchanges:
            if exchange.started and not (exchange.ended or exchange.cancelled):
                exchange.cancel()
            exchange.release_acknowledgements()

    async def check_liveness(self) -> None:
        if self._recorder.link_is_dropped:
            return
        self._unclaimed.clear()
        probe, rule = await self._send_probe_request(), self._recorder.survival_rule
        if self._may_use_proxy:
            # A lenient HTTP library may send even this URL to the proxy.
            await self.wait_until(
                lambda: probe.ended or self._unclaimed,
                "the provider still handles requests",
                rule=rule,
            )
        else:
            await self.assert_round_trip(probe, rule=rule)


@contextlib.asynccontextmanager
async def open_context(
    link: ProviderLink, recorder: CaseRecorder, *, may_use_proxy: bool
) -> AsyncIterator[CaseContext]:
    link.bytes_received = 0
    link.quickack_enabled = True
    link.frame_delays.clear()
    with contextlib.ExitStack() as sockets:
        async with open_background_nursery() as nursery:
            context = CaseContext(link, recorder, nursery, sockets, may_use_proxy)
            context.upstream = await context.open_upstream()
            link.receiver = context.runtime.receive
            try:
                yield context
            finally:
                context.runtime.detach()
