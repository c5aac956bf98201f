"""The real runtime, offline, and a JSON-RPC peer for it that shares no code with the provider.

    async with open_tcp_runtime(tmp_path) as runtime, runtime.connect() as app:
        ...  # Register a provider at runtime.address first.
        session = await Session.create(app, model.url, transport="websocket")
        assert await session.turn("hi") == "Answer 1 to: hi"

A `Session` runs on a `JsonRpcPeer` or on the reference's own link.
"""

import contextlib
import functools
import itertools
import json
import math
import os
import re
import uuid
from types import SimpleNamespace

import attrs
import jsonschema
import trio

from inferwire.errors import InferwireError
from inferwire.processes import open_child as open_process
from inferwire.runtime.install import OFFLINE_ARGUMENTS, install_runtime
from inferwire.runtime.process import read_listening_port
from tests.support.tools import skip_outside_ci

TIMEOUT = 60  # Seconds. Only a failing test waits this long.
API_KEY = "sk-planted-0f3a9c71d2e84b56"
ARGUMENTS = OFFLINE_ARGUMENTS
PROVIDERS = {
    "http": {},
    "responses": {"wireApi": "responses"},
    "websocket": {"wireApi": "responses", "transport": "websockets"},
}


@functools.cache
def get_installed_runtime():
    try:
        return install_runtime()
    except InferwireError as error:
        skip_outside_ci(str(error))


def command(*arguments):
    return get_installed_runtime().make_offline_command(*arguments)


def environment(home, **variables):
    """Return an environment that keeps the runtime offline and inside `home`."""
    home.mkdir(parents=True, exist_ok=True)
    inherited = {k: v for k, v in os.environ.items() if k.startswith("COVERAGE_")}
    return inherited | get_installed_runtime().make_offline_environment(home) | variables


def provider_settings(url, transport="http"):
    return {"type": "openai", "baseUrl": url, "apiKey": API_KEY, **PROVIDERS[transport]}


@functools.cache
def _load_schema():
    return json.loads(get_installed_runtime().schema.read_bytes())


@functools.cache
def get_schema_validator(method, part="params"):
    """Checks the `params` or the `result` of a method against the runtime's published schema."""
    schema = _load_schema()
    methods = [schema["server"]["connect"]]
    for side in ("server", "clientGlobal"):
        methods += schema[side]["llmInference"].values()
    [shape] = [entry[part] for entry in methods if entry["rpcMethod"] == method]
    shape = shape or {"type": "object", "maxProperties": 0}
    return jsonschema.Draft201909Validator({**shape, "definitions": schema["definitions"]})


class RpcError(Exception):
    def __init__(self, error):
        super().__init__(error["message"])
        self.code = error["code"]


class JsonRpcPeer:
    """A JSON-RPC peer that sends no automatic replies."""

    def __init__(self, stream):
        self.stream = stream
        self.received = []  # Every message so far.
        self.closed = trio.Event()
        self._unread = []
        self._arrival = trio.Event()
        self._listeners = []
        self._ids = itertools.count(1)
        self._writing = trio.StrictFIFOLock()

    async def read_forever(self):
        buffer = b""
        with contextlib.suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            async for data in self.stream:
                buffer += data
                while head := re.match(rb"Content-Length: (\d+)\r\n\r\n", buffer):
                    end = head.end() + int(head[1])
                    if len(buffer) < end:
                        break
                    self._dispatch_message(json.loads(buffer[head.end() : end]))
                    buffer = buffer[end:]
        self.closed.set()
        self._arrival.set()
        for listener in self._listeners:
            listener.close()

    def _dispatch_message(self, message):
        self.received.append(message)
        if "id" in message:
            self._unread.append(message)
            self._arrival.set()
            self._arrival = trio.Event()
        else:
            for listener in self._listeners:
                listener.send_nowait(SimpleNamespace(**message))

    async def send(self, *messages):
        """Send `messages` in a single write."""
        bodies = [json.dumps({"jsonrpc": "2.0", **message}).encode() for message in messages]
        async with self._writing:
            await self.stream.send_all(
                b"".join(b"Content-Length: %d\r\n\r\n%s" % (len(body), body) for body in bodies)
            )

    async def take(self, predicate):
        """Wait for and consume the first unread call or reply that satisfies `predicate`."""
        with trio.fail_after(TIMEOUT):
            while not (message := next(filter(predicate, self._unread), None)):
                assert not self.closed.is_set(), "the other side closed the link"
                await self._arrival.wait()
        self._unread.remove(message)
        return message

    def new_call(self, method, params=None):
        return {"id": next(self._ids), "method": method, "params": params or {}}

    async def result(self, call):
        reply = await self.take(lambda m: "method" not in m and m["id"] == call["id"])
        if "error" in reply:
            raise RpcError(reply["error"])
        return reply["result"]

    async def call(self, method, params=None):
        call = self.new_call(method, params)
        await self.send(call)
        return await self.result(call)

    @contextlib.contextmanager
    def notifications(self):
        sender, receiver = trio.open_memory_channel(math.inf)
        self._listeners.append(sender)
        try:
            yield receiver
        finally:
            self._listeners.remove(sender)


@contextlib.asynccontextmanager
async def open_peer(stream):
    peer = JsonRpcPeer(stream)
    async with stream, trio.open_nursery() as nursery:
        nursery.start_soon(peer.read_forever)
        yield peer
        nursery.cancel_scope.cancel()


@attrs.frozen
class TcpRuntime:
    process: trio.Process
    port: int

    @classmethod
    async def from_process(cls, process):
        with trio.fail_after(TIMEOUT):
            return cls(process, await read_listening_port(process))

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    @contextlib.asynccontextmanager
    async def connect(self, **params):
        async with open_peer(await trio.open_tcp_stream("127.0.0.1", self.port)) as peer:
            await peer.call("connect", params)
            yield peer


@contextlib.asynccontextmanager
async def open_tcp_runtime(directory, **variables):
    """The runtime on a free port. `directory` is its working directory and holds its home."""
    env = environment(directory / "home", **variables)
    async with open_process(command("--port", "0"), env=env, cwd=directory) as process:
        yield await TcpRuntime.from_process(process)


@contextlib.asynccontextmanager
async def open_stdio_runtime(directory, **variables):
    """A connected peer on the runtime's standard streams."""
    env = environment(directory / "home", **variables)
    async with (
        open_process(command("--stdio"), env=env, cwd=directory) as process,
        open_peer(process.stdio) as peer,
    ):
        await peer.call("connect")
        yield peer


class TurnFailed(Exception):
    """The message is what the runtime shows its user."""


@attrs.frozen
class Session:
    client: object
    id: str
    events: list = attrs.Factory(list)

    @classmethod
    async def create(cls, client, url, transport="http", **settings):
        session = cls(client, str(uuid.uuid4()))
        defaults = {"model": "test-model", "streaming": True, "requestPermission": True}
        provider = provider_settings(url, transport)
        await session.call("create", **defaults | {"provider": provider} | settings)
        return session

    async def call(self, method, **params):
        return await self.client.call(f"session.{method}", {"sessionId": self.id, **params})

    def streamed(self):
        """The text of every delta so far."""
        deltas = [event for event in self.events if event["type"] == "assistant.message_delta"]
        return "".join(event["data"]["deltaContent"] for event in deltas)

    async def abort(self, prompt):
        """Starts a turn, and aborts it at its first token."""
        pending = [True]

        async def on_event(event):
            if event["type"] == "assistant.message_delta" and pending:
                pending.clear()
                await self.call("abort")

        await self.turn(prompt, on_event)

    async def turn(self, prompt, on_event=None):
        """Returns the root agent's last message. Every permission is granted."""
        answer = failure = None
        with trio.fail_after(TIMEOUT), self.client.notifications() as notifications:
            await self.call("send", prompt=prompt)
            async for notification in notifications:
                if (
                    notification.method != "session.event"
                    or notification.params["sessionId"] != self.id
                ):
                    continue
                event = notification.params["event"]
                self.events.append(event)
                if on_event:
                    await on_event(event)
                match event["type"]:
                    case "permission.requested":
                        await self.call(
                            "permissions.handlePendingPermissionRequest",
                            requestId=event["data"]["requestId"],
                            result={"kind": "approve-once"},
                        )
                    case "assistant.message" if "agentId" not in event:
                        answer = event["data"]["content"]
                    case "session.error":
                        failure = TurnFailed(event["data"]["message"])
                    case "session.idle":
                        if failure:
                            raise failure
                        return answer
        raise AssertionError("the link closed in the middle of a turn")
