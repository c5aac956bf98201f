"""The scripted upstreams and proxies of one run of a scenario, and what they received."""

import contextlib
import json
import re
import ssl
import string
from collections.abc import AsyncIterator, Callable
from typing import Any, TypeVar

import attrs
import trio

from inferwire.tasks import open_background_nursery

from ..harness.deadline import GRACE_SECONDS
from ..harness.proxy import ScriptedProxy
from ..harness.recorder import Recorder
from ..harness.resources import reserve_refusing_address
from ..harness.upstream import ScriptedUpstream, UpstreamRequest
from ..harness.websocket import UpstreamWebSocket
from . import answers
from .application import Turn
from .authority import get_trusted_tls
from .deployment import Deployment
from .scenario import MESSAGE, Scenario, Script

EVENT_STREAM = ("Content-Type", "text/event-stream")
JSON = ("Content-Type", "application/json")

# Polling the processes' states is slow, and a turn that does not hang seldom takes this long.
_UNPOLLED_SECONDS = 2.0

_Server = TypeVar("_Server", bound=ScriptedUpstream)


def _is_handshake(request: UpstreamRequest) -> bool:
    has_key = request.method == "GET" and "sec-websocket-key" in request.headers
    return has_key and request.get_header("sec-websocket-version") == "13"


@attrs.define
class Received:
    """A request, a WebSocket message or a callback, with the ports replaced by placeholders."""

    summary: str
    headers: dict[str, str] = attrs.Factory(dict)
    body: str = ""


@attrs.define
class ModelCall:
    """One complete request to the model API, which a script responds to."""

    context: "ScenarioContext"
    request: UpstreamRequest
    received: Received
    websocket: UpstreamWebSocket | None = None
    _message_count: int = 0

    @property
    def is_handshake(self) -> bool:
        return _is_handshake(self.request)

    @property
    def events(self) -> list[answers.Event]:
        return answers.make_events(self.request.target, self.context.scenario.tokens)

    @property
    def messages(self) -> list[str]:
        """The answer as WebSocket messages."""
        return [answers.encode_event(event) for event in self.events]

    @property
    def chunks(self) -> list[bytes]:
        """The answer as server-sent events."""
        return answers.encode_sse(self.events)

    @property
    def body(self) -> bytes:
        return b"".join(self.chunks)

    async def answer(self) -> None:
        """Respond as an ordinary upstream does, on either transport."""
        if self.is_handshake:
            await self.answer_messages(self.accept_websocket())
        elif self.context.scenario.session.get("streaming", True):
            self.request.start_chunked_response(headers=[EVENT_STREAM])
            for chunk in self.chunks:
                self.request.send(chunk)
            self.request.finish()
        else:
            self.respond_with_json(answers.make_chat_completion(self.context.scenario.tokens))

    def respond_with_json(self, value: object) -> None:
        self.request.respond(json.dumps(value).encode(), headers=[JSON])

    def accept_websocket(self) -> UpstreamWebSocket:
        self.websocket = self.request.accept_websocket()
        return self.websocket

    async def answer_messages(self, websocket: UpstreamWebSocket) -> None:
        while True:
            await self.receive_message(websocket)
            websocket.send(*self.messages)

    async def receive_message(self, websocket: UpstreamWebSocket) -> None:
        await self.context.wait_until(lambda: len(websocket.messages) > self._message_count)
        message = websocket.messages[self._message_count]
        self._message_count += 1
        if isinstance(message, str):
            self.context.add_received(MESSAGE, body=message)
        else:
            self.context.add_received(f"binary {MESSAGE}", body=message.decode(errors="replace"))


class ScenarioContext:
    """
    Attributes:
        calls: The model requests so far.
        received: Everything that the scripted peers have received, in order.
        turn: The current turn.
        pending_script_count: The number of scripts that the end of the turn waits for.
    """

    deployment: Deployment  # Set once the processes, which need the peers' ports, are running.

    def __init__(self, scenario: Scenario, time_scale: float, nursery: trio.Nursery) -> None:
        self.scenario = scenario
        self.recorder = Recorder(scenario.rules, time_scale=time_scale, is_busy=self._is_busy)
        self.calls: list[ModelCall] = []
        self.received: list[Received] = []
        self.proxies: dict[str, ScriptedProxy] = {}
        self.session_id = ""
        self.turn = Turn()
        self.pending_script_count = 0
        self._nursery = nursery
        self._upstreams: dict[str, ScriptedUpstream] = {}
        self.placeholders: dict[str, str] = {}
        self._port_names: dict[str, str] = {}
        self._polling_start = float("inf")

    def substitute(self, value: Any) -> Any:
        """Replace the placeholders in a string, or in the values of a mapping."""
        if isinstance(value, dict):
            return {name: self.substitute(item) for name, item in value.items()}
        if isinstance(value, str):
            return string.Template(value).safe_substitute(self.placeholders)
        return value

    def restore_placeholders(self, text: str) -> str:
        """Replace the peers' addresses in `text`, which differ between runs."""

        def get_placeholder(match: re.Match[str]) -> str:
            name = self._port_names.get(match[2])
            if name is None:
                return match[0]
            return f"${name}" if match[1] else ":$port" if name == "upstream" else f":${name}"

        return re.sub(r"(127\.0\.0\.1)?:(\d+)", get_placeholder, text)

    def add_received(
        self, summary: str, headers: dict[str, str] | None = None, body: str = ""
    ) -> Received:
        restore = self.restore_placeholders
        headers = {name: restore(value) for name, value in (headers or {}).items()}
        self.received.append(Received(restore(summary), headers, body))
        return self.received[-1]

    def start_turn(self) -> Turn:
        self.turn = Turn()
        self._polling_start = trio.current_time() + _UNPOLLED_SECONDS
        return self.turn

    async def abort_turn(self) -> None:
        await self.deployment.application.call("session.abort", sessionId=self.session_id)

    async def wait_until(self, condition: Callable[[], object]) -> None:
        """Wait with no timeout. A script that never proceeds shows as a turn that times out."""
        while not await self.recorder.try_wait_until(condition):
            pass

    async def wait_for_idle_processes(self) -> None:
        """Wait until the runtime and the provider have processed everything sent to them."""
        idle_count = 0
        while idle_count < 3:
            record_count = len(self.recorder.records)
            await trio.sleep(GRACE_SECONDS * self.recorder.time_scale)
            is_active = record_count != len(self.recorder.records) or self.deployment.is_runnable()
            idle_count = 0 if is_active else idle_count + 1

    async def open_peers(self, stack: contextlib.ExitStack) -> None:
        """Start the upstreams and the proxies. `stack` closes their listeners."""
        scenario = self.scenario
        tls = scenario.make_tls() if scenario.make_tls else None
        for name, host in ("upstream", scenario.listen_host), ("other", "127.0.0.1"):
            server = await self._open_server(stack, name, ScriptedUpstream, tls, host)
            self._upstreams[name] = server
        for name, tls in ("proxy", None), ("second_proxy", None), ("tls_proxy", get_trusted_tls()):
            proxy = self.proxies[name] = await self._open_server(stack, name, ScriptedProxy, tls)
            proxy.upstreams = self._upstreams.values()
            proxy.credentials = scenario.proxy_credentials
            proxy.connect_status = scenario.connect_status
        self._add_placeholder("closed", int(reserve_refusing_address(stack).rpartition(":")[2]))
        self.placeholders["port"] = self.placeholders["upstream"].rpartition(":")[2]

    async def _open_server(
        self,
        stack: contextlib.ExitStack,
        name: str,
        server_class: type[_Server],
        tls: ssl.SSLContext | None,
        host: str = "127.0.0.1",
    ) -> _Server:
        [listener] = await trio.open_tcp_listeners(0, host=host)
        port = stack.enter_context(listener.socket).getsockname()[1]

        def on_request(request: UpstreamRequest) -> None:
            self._nursery.start_soon(self._handle_request, name, request)

        server = server_class(port, tls, self.recorder, on_request)
        self._nursery.start_soon(server.serve, listener, self._nursery)
        self._add_placeholder(name, port)
        return server

    def _add_placeholder(self, name: str, port: int) -> None:
        self.placeholders[name] = f"127.0.0.1:{port}"
        self._port_names[str(port)] = name

    async def _handle_request(self, server_name: str, request: UpstreamRequest) -> None:
        await self.wait_until(lambda: request.complete)
        if request.target.endswith("/copilot_internal/user"):
            # The runtime always sends this itself.
            document = answers.make_user_document(self.substitute(self.scenario.url))
            request.respond(json.dumps(document).encode(), headers=[JSON])
            return
        headers = {name: request.get_header(name) or "" for name in request.headers}
        summary = self._summarize_request(server_name, request)
        received = self.add_received(summary, headers, request.body.decode(errors="replace"))
        call = ModelCall(self, request, received)
        if request.target.endswith(("/meta", "/models")):
            catalog = answers.make_model_catalog(self.scenario.first_party_endpoints)
            call.respond_with_json({"models": catalog} if "/meta" in request.target else catalog)
            return
        script = self._select_script(call)
        self.calls.append(call)
        await script(call)

    def _select_script(self, call: ModelCall) -> Script:
        scenario = self.scenario
        is_fallback = "websocket" in scenario.needs and not call.is_handshake
        if is_fallback or " at other" in call.received.summary:
            return ModelCall.answer
        is_repeated = len(scenario.scripts) == len(scenario.alone.requests) == 1
        index = 0 if is_repeated else len(self.calls)
        return scenario.scripts[index] if index < len(scenario.scripts) else ModelCall.answer

    def _summarize_request(self, server_name: str, request: UpstreamRequest) -> str:
        """Describe `request` in a way that is the same for absolute form and for a tunnel."""
        target, route = request.target, ""
        if server_name in self.proxies:
            route = f" via {server_name}"
            if match := re.match(r"\w+://[^/@]*:(\d+)(?=/)", target):
                server_name = self._port_names.get(match[1], match[0])
                target = target[match.end() :]
        for name, proxy in self.proxies.items():
            if request.connection.peer_port in proxy.tunnel_ports:
                route = f" via {name}"
        method = "UPGRADE" if _is_handshake(request) else request.method
        summary = f"{method} {target}{route}"
        host = request.get_header("host") or ""
        if server_name != "upstream":
            summary += f" at {server_name}"
        elif host.startswith("localhost:") and "$upstream" in self.scenario.url:
            summary += " at other host name"
        if self.scenario.shows_connections:
            connections = [*(call.request.connection for call in self.calls), request.connection]
            summary += (
                f" on connection {list(dict.fromkeys(connections)).index(connections[-1]) + 1}"
            )
        for name in self.scenario.shown_headers:
            value = request.get_header(name)
            text = "" if value is None else value.encode("latin-1").decode(errors="replace")
            summary += f" [no {name}]" if value is None else f" [{name}: {text}]"
        return summary

    def _is_busy(self) -> bool:
        return trio.current_time() < self._polling_start or self.deployment.is_runnable()


@contextlib.asynccontextmanager
async def open_scenario_context(
    scenario: Scenario, time_scale: float
) -> AsyncIterator[ScenarioContext]:
    with contextlib.ExitStack() as stack:
        async with open_background_nursery() as nursery:
            context = ScenarioContext(scenario, time_scale, nursery)
            await context.open_peers(stack)
            yield context
