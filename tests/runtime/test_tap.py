import json
import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest
import trio
from click.testing import CliRunner

from inferwire.cli import main
from inferwire.core import encode_frame
from inferwire.traces.files import TraceReader
from tests.runtime.program import wait_until_dead
from tests.support.runtime import TIMEOUT, open_process
from tests.support.traces import INFERWIRE, open_tap

KEY = "made-up-4fQ9zLx27TbW"
REGISTER = {"jsonrpc": "2.0", "id": 1, "method": "llmInference.setProvider"}
START = {"id": 1, "method": "llmInference.httpRequestStart", "params": {"headers": {"k": [KEY]}}}
posix_only = pytest.mark.skipif(os.name != "posix", reason="a tap on stdio")


def encode_messages(*messages):
    return b"".join(encode_frame(json.dumps(message, indent=1).encode()) for message in messages)


# Non-canonical encoding, then undecodable frames, then unframed bytes.
IRREGULAR_BYTES = (
    b"content-type: x\r\n"
    + encode_messages(REGISTER, {"id": 2, "method": "connect", "params": {"token": KEY}}, [KEY])
    + encode_frame(b"\xff" + KEY.encode())
    + encode_messages(START)
    + f"{KEY}\r\n\r\n".encode()
    + bytes(range(256)) * 4000
)


async def read_bytes(stream, count=None):
    data = b""
    with trio.fail_after(TIMEOUT):
        while len(data) != count and (more := await stream.receive_some()):
            data += more
    return data


@pytest.fixture
async def runtime():
    [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
    async with listener:
        yield listener, f"127.0.0.1:{listener.socket.getsockname()[1]}"


def check_irregular_trace(path):
    records = list(TraceReader(path))
    for sender in ("provider", "runtime"):
        own = [record for record in records if record.sender == sender]
        assert [r.message["method"] if r.message else r.note.partition(":")[0] for r in own] == [
            REGISTER["method"],
            *["Unreadable"] * 2,
            START["method"],
            "Unreadable",
        ]
    assert KEY not in path.read_text(encoding="utf-8")


async def test_every_byte_passes_both_ways_and_so_does_a_half_close(runtime, tmp_path):
    listener, address = runtime

    async def write_in_chunks(stream):
        for chunk in (IRREGULAR_BYTES[:5], IRREGULAR_BYTES[5:70], IRREGULAR_BYTES[70:]):
            await stream.send_all(chunk)
        await stream.send_eof()

    async with (
        open_tap(tmp_path / "t", address) as port,
        await trio.open_tcp_stream("127.0.0.1", port) as client,
        await listener.accept() as server,
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(write_in_chunks, client)
        assert await read_bytes(server) == IRREGULAR_BYTES
        nursery.start_soon(write_in_chunks, server)
        assert await read_bytes(client) == IRREGULAR_BYTES
    check_irregular_trace(tmp_path / "t")


async def test_another_clients_reply_with_the_same_id_is_not_recorded(runtime, tmp_path):
    listener, address = runtime
    create, created = (
        encode_messages({"id": 1, "method": "session.create"}),
        encode_messages({"id": 1, "result": KEY}),
    )
    registered = {"id": 1, "result": {"success": True}}

    async def send_and_check(sender, receiver, data):
        await sender.send_all(data)
        assert await read_bytes(receiver, len(data)) == data

    async with (
        open_tap(tmp_path / "t", address) as port,
        await trio.open_tcp_stream("127.0.0.1", port) as app,
        await listener.accept() as to_app,
        await trio.open_tcp_stream("127.0.0.1", port) as provider,
        await listener.accept() as to_provider,
    ):
        await send_and_check(app, to_app, create)
        await send_and_check(provider, to_provider, encode_messages(REGISTER))
        await send_and_check(to_app, app, created)
        await send_and_check(to_provider, provider, encode_messages(registered))
        await send_and_check(app, to_app, b"GET / HTTP/1.1\r\n\r\n")
    *messages, stray = TraceReader(tmp_path / "t")
    assert [record.message for record in messages] == [REGISTER, registered]
    assert stray.note.startswith("unframed bytes")


async def test_an_unreachable_runtime_disconnects_only_that_client(tmp_path):
    with socket.socket() as unused, open(tmp_path / "log", "wb") as log:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        async with open_tap(tmp_path / "t", address, stderr=log) as port:
            for _ in range(2):
                async with await trio.open_tcp_stream("127.0.0.1", port) as client:
                    assert await read_bytes(client) == b""
    assert (tmp_path / "log").read_text().count(f"cannot reach the runtime at {address}") == 2


def make_stdio_command(path, script):
    return [*INFERWIRE, "tap", "--record", path, sys.executable, "-c", script]


@posix_only
def test_on_stdio_bytes_and_the_exit_status_pass(tmp_path):
    script = "import sys; sys.stdout.buffer.write(sys.stdin.buffer.read()); sys.exit(7)"
    result = subprocess.run(
        make_stdio_command(tmp_path / "t", script), input=IRREGULAR_BYTES, capture_output=True
    )
    assert (result.returncode, result.stdout) == (7, IRREGULAR_BYTES)
    assert KEY.encode() not in result.stderr
    check_irregular_trace(tmp_path / "t")


@posix_only
async def test_on_stdio_a_signal_reaches_the_runtime(tmp_path):
    script = "import time; print('up', end='', flush=True); time.sleep(60)"
    async with open_process(make_stdio_command(tmp_path / "t", script)) as tap:
        assert await read_bytes(tap.stdout, 2) == b"up"
        tap.terminate()
        assert await tap.wait() == 128 + signal.SIGTERM


@posix_only
async def test_on_stdio_killing_the_tap_stops_the_runtime(tmp_path):
    script = "import os, time; os.write(1, b'%9d' % os.getpid()); time.sleep(100)"
    async with open_process(make_stdio_command(tmp_path / "t", script)) as tap:
        runtime = psutil.Process(int(await read_bytes(tap.stdout, 9)))
        with trio.fail_after(TIMEOUT):
            while len(psutil.Process(tap.pid).children()) < 2:  # The watchdog starts second.
                await trio.sleep(0.01)
            tap.kill()
            await wait_until_dead(runtime)


@posix_only
async def test_on_stdio_the_tap_exits_though_a_tool_holds_the_runtimes_output(tmp_path):
    script = "import os; os.fork() or os.read(0, 1); os._exit(7)"
    async with open_process(make_stdio_command(tmp_path / "t", script)) as tap:
        with trio.fail_after(TIMEOUT):
            assert await tap.wait() == 7


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "either --connect or"),
        (["--connect", "127.0.0.1:1", "program"], "either --connect or"),
        (["--listen", "1", "program"], "--listen requires --connect"),
        (["--connect", "nonsense"], "HOST:PORT"),
        (["--connect", "127.0.0.1:1", "--listen", "70000"], "--listen needs"),
        (["--connect", "127.0.0.1:1", "--listen", "127..1:0"], "cannot listen on"),
        pytest.param(["./no-such-runtime"], "cannot run ./no-such-runtime", marks=posix_only),
    ],
)
def test_wrong_usage(tmp_path, arguments, cause):
    result = CliRunner().invoke(main, ["tap", "--record", str(tmp_path / "t"), *arguments])
    assert (result.exit_code, cause in result.stderr) == (2, True)
    assert not (tmp_path / "t").exists()


def test_a_port_in_use_and_an_existing_trace_are_refused(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as occupied:
        port = occupied.getsockname()[1]
        command = ["tap", "--record", str(tmp_path / "t"), "--connect", f"127.0.0.1:{port}"]
        command += ["--listen", str(port)]
        assert "cannot listen on" in CliRunner().invoke(main, command).stderr
        (tmp_path / "t").write_text("original")
        assert "--overwrite" in CliRunner().invoke(main, command).stderr
    assert (tmp_path / "t").read_text() == "original"


async def test_an_unread_stderr_stops_neither_the_relay_nor_sighup(runtime, tmp_path):
    listener, address = runtime
    data = encode_frame(b"?") * 3000  # Each is logged.
    command = [*INFERWIRE, "tap", "--record", tmp_path / "t", "--connect", address]
    async with open_process(command, stderr=subprocess.PIPE) as tap:
        port = int((await tap.stdout.receive_some()).rpartition(b":")[2])
        async with (
            await trio.open_tcp_stream("127.0.0.1", port) as client,
            await listener.accept() as server,
        ):
            await client.send_all(data)
            assert await read_bytes(server, len(data)) == data
            tap.send_signal(signal.SIGHUP)
            with trio.fail_after(TIMEOUT):
                assert await tap.wait() == 0
    assert len(list(TraceReader(tmp_path / "t"))) == 3000
