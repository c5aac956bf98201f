"""Taps and recordings of the real runtime."""

import contextlib
import functools
import json
import os
import subprocess
import sys

import pytest
import trio

import inferwire
from inferwire.traces.exchanges import group
from inferwire.traces.files import TraceReader
from inferwire.traces.recorder import Recorder
from inferwire_conformance import adapters
from tests.support.model import (
    INPUT_TOKENS,
    Model,
    encode_sse,
    make_chat_events,
    make_delegation_prompt,
)
from tests.support.runtime import (
    API_KEY,
    TIMEOUT,
    Session,
    TurnFailed,
    command,
    environment,
    open_process,
    open_tcp_runtime,
)
from tests.support.traces import INFERWIRE, open_tap, outline

TOKEN = "link-9Jx2mQ7vR4tZ"
ADDED = "gateway/8Hs3+nW6yK1p=="


async def summarize_trace(path, *options):
    arguments = [*INFERWIRE, "trace", path, "--json", "-", *options]
    done = await trio.run_process(arguments, capture_stdout=True, check=False)
    return json.loads(done.stdout)


@contextlib.asynccontextmanager
async def open_upstream(respond):
    """`respond(stream, head)` answers each request, with a body that ends at the close."""

    async def serve(stream):
        with contextlib.suppress(trio.BrokenResourceError):
            received = b""
            while not received.endswith((b"}", b"\r\n0\r\n\r\n")):
                if not (data := await stream.receive_some()):
                    return
                received += data
            await respond(stream, received.partition(b"\r\n\r\n")[0].decode())
            await stream.send_eof()
            async for _ in stream:
                pass

    async with trio.open_nursery() as nursery:
        listen = functools.partial(trio.serve_tcp, serve, 0, host="127.0.0.1")
        [listener] = await nursery.start(listen)
        yield f"http://127.0.0.1:{listener.socket.getsockname()[1]}/v1"
        nursery.cancel_scope.cancel()


async def wait_until_written(path, text, count=1):
    with trio.fail_after(TIMEOUT):
        while path.read_text(encoding="utf-8", errors="replace").count(text) < count:
            await trio.sleep(0.05)


@pytest.mark.parametrize("transport", ["http", "websocket"])
async def test_a_tap_on_stdio_gives_the_tree_of_a_session(tmp_path, transport):
    path = tmp_path / "t.jsonl"
    program = [*INFERWIRE, "tap", "--record", str(path), "--", *command("--stdio")]
    with Model() as model:
        env = environment(tmp_path / "home")
        async with inferwire.spawn(program, inferwire.forward, env=env, cwd=tmp_path) as link:
            session = await Session.create(link, model.url, transport)
            assert await session.turn("hi") == "Answer 1 to: hi"
            assert (
                await session.turn(make_delegation_prompt("look"))
                == "The tool said: Answer 1 to: look"
            )
    summary = await summarize_trace(path)
    [tree] = summary["sessions"]
    assert tree["id"] == session.id
    assert outline(tree) == "session(agent(invocation[1] invocation[2] subagent(invocation[1])))"
    assert tree["totals"]["usage"]["input"] == 4 * INPUT_TOKENS
    assert summary["breaches"] == []
    assert API_KEY not in path.read_text(encoding="utf-8")


@pytest.mark.sdk
async def test_a_tap_shows_that_the_python_sdk_ignores_a_refusal(tmp_path):
    async def talk_on_after_done(stream, head):
        await stream.send_all(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n")
        await stream.send_all("".join(encode_sse(make_chat_events(["hello"]))).encode())
        while True:
            await trio.sleep(0.02)
            await stream.send_all(b": still here\n\n")

    sdk = await trio.to_thread.run_sync(adapters.prepare_provider, "python")
    path = tmp_path / "t.jsonl"
    async with (
        open_upstream(talk_on_after_done) as url,
        open_tcp_runtime(tmp_path) as runtime,
        open_tap(path, runtime.address) as port,
        open_process(sdk.command, env=os.environ | {"INFERWIRE_RUNTIME": f"127.0.0.1:{port}"}),
        runtime.connect() as app,
    ):
        await wait_until_written(path, '"success":true')
        assert await (await Session.create(app, url)).turn("hi") == "hello"
        await wait_until_written(path, '"accepted":false', 2)
    [breach] = (await summarize_trace(path))["breaches"]
    assert (breach["side"], breach["rule"]) == ("provider", "FLOW-3")


async def test_no_planted_key_is_in_a_trace_a_log_or_a_report(tmp_path, caplog):
    async def repeat_the_request(stream, head):
        await stream.send_all(b"HTTP/1.1 400 No\r\ncontent-type: application/json\r\n\r\n")
        body = json.dumps({"error": {"message": head}}).replace("/", "\\/").encode()
        for start in range(0, len(body), 9):
            await stream.send_all(body[start : start + 9])
            await trio.sleep(0.001)

    async def add_keys(exchange):
        keyed = exchange.with_url(f"{exchange.url}?whatever=query-5Tz8cV2bN9")
        await inferwire.forward(keyed.with_headers({"x-acme": ADDED, "cookie": "a=7Pq4dF1gH6jL"}))

    caplog.set_level("DEBUG", "inferwire")
    path, page = tmp_path / "t.jsonl", tmp_path / "t.html"
    with Recorder.open(path) as recorder:
        async with (
            open_upstream(repeat_the_request) as url,
            open_tcp_runtime(tmp_path, COPILOT_CONNECTION_TOKEN=TOKEN) as runtime,
            inferwire.connect(runtime.address, add_keys, token=TOKEN, recorder=recorder) as link,
        ):
            with pytest.raises(TurnFailed) as shown:
                await (await Session.create(link, url)).turn("hi")
    [exchange] = group(TraceReader(path))
    body = b"".join(chunk.data for chunk in exchange.turns[0].response).decode()
    assert body.count("REDACTED") == 4
    report = json.dumps(await summarize_trace(path, "--html", page))
    written = [body, report, caplog.text, *(p.read_text(encoding="utf-8") for p in (path, page))]
    for key in (API_KEY, "nW6yK1p", "query-5Tz8cV2bN9", "7Pq4dF1gH6jL"):
        assert key in str(shown.value)  # The upstream did repeat it, and the traffic is unchanged.
        assert key not in "".join(written)
    assert TOKEN not in "".join(written)


async def test_a_bad_address_leaves_the_old_recording_intact(tmp_path):
    (path := tmp_path / "t").write_text("old")
    arguments = [*INFERWIRE, "serve", "--connect", "no-port", "--record", path, "--overwrite"]
    process = await trio.run_process(arguments, check=False, capture_stderr=True)
    assert (process.returncode, path.read_text()) == (2, "old")


@pytest.mark.skipif(os.name != "posix", reason="a named pipe")
async def test_an_unread_pipe_stops_neither_traffic_nor_sigterm(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb"), Model() as model:
        async with open_tcp_runtime(tmp_path) as runtime, runtime.connect() as application:
            arguments = [*INFERWIRE, "serve", "--connect", runtime.address, "--record", path]
            async with open_process(arguments, stderr=subprocess.PIPE) as provider:
                with trio.fail_after(TIMEOUT):
                    assert b"registered" in await provider.stderr.receive_some()
                session = await Session.create(application, model.url)
                for number in (1, 2, 3):  # Together, these are larger than the pipe's buffer.
                    assert await session.turn("hi") == f"Answer {number} to: hi"
                provider.terminate()
                with trio.fail_after(TIMEOUT):
                    log = b"".join([data async for data in provider.stderr])
                    assert (await provider.wait(), b"was not being read" in log) == (2, True)


@pytest.mark.skipif(os.name != "posix", reason="a tap on stdio")
async def test_a_tap_without_traffic_leaves_the_old_recording_intact(tmp_path):
    (path := tmp_path / "t").write_text("old")
    program = [sys.executable, "-c", "print('usage: runtime\\r\\n\\r\\n'); raise SystemExit(3)"]
    arguments = [*INFERWIRE, "tap", "--record", path, "--overwrite", "--", *program]
    process = await trio.run_process(
        arguments, check=False, capture_stdout=True, capture_stderr=True
    )
    assert (process.returncode, path.read_text()) == (3, "old")
    assert b"was not replaced" in process.stderr
