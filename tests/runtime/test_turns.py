"""Whole turns of the real runtime through the reference provider."""

import contextlib
import json
import subprocess
import sys

import pytest
import trio

import inferwire
from inferwire import handlers
from tests.support.model import LONG_ANSWER, LONG_TOKENS
from tests.support.runtime import (
    API_KEY,
    TIMEOUT,
    Session,
    TurnFailed,
    command,
    environment,
    get_installed_runtime,
    get_schema_validator,
    open_process,
    open_tcp_runtime,
)

transports = pytest.mark.parametrize("transport", ["http", "websocket"])


@pytest.fixture(params=["stdio", "tcp"])
def open_link(request, tmp_path):
    """Return a function that opens a link with the reference as its provider."""

    @contextlib.asynccontextmanager
    async def open_tcp_link(handler=inferwire.forward):
        async with (
            open_tcp_runtime(tmp_path) as runtime,
            inferwire.connect(runtime.address, handler) as link,
        ):
            yield link

    def open_stdio_link(handler=inferwire.forward):
        env = environment(tmp_path / "home")
        return inferwire.spawn(command("--stdio"), handler, env=env, cwd=tmp_path)

    return open_tcp_link if request.param == "tcp" else open_stdio_link


@transports
async def test_a_long_answer_with_multi_byte_text_arrives_exactly(open_link, model, transport):
    assert len(LONG_TOKENS) == 1500
    async with open_link() as link:
        session = await Session.create(link, model.url, transport)
        assert await session.turn("long") == LONG_ANSWER
    # The last Responses event repeats the text, and would hide a lost delta.
    assert session.streamed() == LONG_ANSWER
    [request] = model.requests
    assert request.transport == transport
    assert request.headers["authorization"] == f"Bearer {API_KEY}"


@transports
async def test_an_abort_closes_the_upstream(open_link, model, transport):
    async with open_link() as link:
        session = await Session.create(link, model.url, transport)
        await session.abort("endless")
        assert await trio.to_thread.run_sync(model.abandoned.wait, TIMEOUT)
        assert (await session.turn("again")).endswith("to: again")


async def test_a_second_turn_reuses_the_socket_under_its_own_invocation(open_link, model):
    observed = []
    handler = handlers.observe(
        on_message=lambda exchange, chunk: observed.append((exchange, chunk))
    )
    async with open_link(handler) as link:
        session = await Session.create(link, model.url, "websocket")
        assert await session.turn("one") == "Answer 1 to: one"
        assert await session.turn("two") == "Answer 2 to: two"
    assert [(r.transport, r.connection) for r in model.requests] == [("websocket", 0)] * 2
    (socket, first), (same_socket, second) = observed
    assert socket.request_id == same_socket.request_id
    assert first.agent_invocation_id == socket.agent_invocation_id
    assert second.agent_invocation_id not in (None, first.agent_invocation_id)


async def test_http_turns_share_a_connection(open_link, model):
    async with open_link() as link:
        session = await Session.create(link, model.url)
        for prompt in "abcde":
            await session.turn(prompt)
    # A turn can begin before the end of the last response has been read.
    assert len(model.requests) == 5 > len(model.connections)


class FrameRecorder:
    def __init__(self):
        self.sent, self.received = [], []

    def observe(self, outgoing, message, raw):
        (self.sent if outgoing else self.received).append(json.loads(json.dumps(message)))

    def flush(self):
        pass

    def set_caller(self, call):
        pass

    def add_request_secrets(self, url, headers):
        pass


async def test_every_kind_of_frame_sent_matches_the_schema(tmp_path, model):
    unusual_handlers = [
        lambda exchange: exchange.respond(400, {"set-cookie": ["a=1", "b=2"]}, b"\xff\x00"),
        handlers.refuse("no"),
    ]

    async def handler(exchange):
        if "/unusual" not in exchange.url:
            await inferwire.forward(exchange)
        elif exchange.transport == "websocket":
            exchange.fail("unreachable", "a_code")
        else:
            await unusual_handlers.pop()(exchange)

    frames, env = FrameRecorder(), environment(tmp_path / "home")
    async with inferwire.spawn(
        command("--stdio"), handler, env=env, cwd=tmp_path, recorder=frames
    ) as link:
        for transport in ("http", "websocket"):
            session = await Session.create(link, model.url, transport)
            await session.turn("é😀")
            await session.abort("endless")
            with pytest.raises(TurnFailed):
                await (await Session.create(link, f"{model.url}/unusual", transport)).turn("hi")

    called = {
        message["id"]: message["method"]
        for message in frames.received
        if message.keys() >= {"id", "method"}
    }
    fields = set()
    for message in frames.sent:
        if "result" in message:
            get_schema_validator(called[message["id"]], "result").validate(message["result"])
        elif not message["method"].startswith("session."):
            get_schema_validator(message["method"]).validate(message["params"])
            fields |= message["params"].keys()
    assert fields >= {"status", "statusText", "headers", "data", "binary", "end", "error"}


async def test_a_refusal_reaches_the_user_at_once(open_link, model):
    async with open_link(handlers.refuse("denied by policy")) as link:
        session = await Session.create(link, model.url)
        with pytest.raises(TurnFailed, match="denied by policy"):
            await session.turn("hi")


async def get_registration_error(address, token=None):
    with pytest.raises(inferwire.LinkError) as failure:
        async with inferwire.connect(address, token=token):
            pass
    return str(failure.value)


async def test_registration_failures_name_the_remedy(tmp_path, model):
    async with open_tcp_runtime(tmp_path, COPILOT_CONNECTION_TOKEN="right") as runtime:
        for token in ("", "wrong"):
            assert "set COPILOT_CONNECTION_TOKEN" in await get_registration_error(
                runtime.address, token
            )
        async with inferwire.connect(runtime.address, token="right") as link:
            assert link.runtime_version == get_installed_runtime().version
        assert "restart the runtime" in await get_registration_error(runtime.address, "right")
    assert "cannot reach a runtime" in await get_registration_error(runtime.address)
    async with open_tcp_runtime(tmp_path) as runtime, runtime.connect() as app:
        await Session.create(app, model.url)
        assert "before the first session" in await get_registration_error(runtime.address, "")


async def test_the_serve_command_provides_for_another_client(tmp_path, model):
    async with open_tcp_runtime(tmp_path) as runtime, runtime.connect() as app:
        serve = [sys.executable, "-m", "inferwire", "serve", "--connect", runtime.address]
        env = environment(tmp_path / "home")
        async with open_process(serve, env=env, stderr=subprocess.PIPE) as process:
            assert b"registered" in await process.stderr.receive_some()
            session = await Session.create(app, model.url)
            assert await session.turn("hi") == "Answer 1 to: hi"
            runtime.process.terminate()
            assert await process.wait() == 0
