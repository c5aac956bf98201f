"""The entry points: connecting to a runtime, and shutting down."""

import contextlib
import functools
import signal
import socket
import subprocess
import sys

import pytest
import trio
import trio.testing

import inferwire
from inferwire.core import REQUEST_START, RESPONSE_CHUNK, RESPONSE_START
from tests.support.docs import read_code_blocks
from tests.support.model import Model
from tests.support.runtime import (
    TIMEOUT,
    Session,
    environment,
    get_installed_runtime,
    open_peer,
    open_process,
    open_tcp_runtime,
)

SERVE = [sys.executable, "-m", "inferwire", "serve"]
HANDLERS = """
import logging, sys, trio, inferwire

async def slow(exchange):
    exchange.start(200)
    try:
        await trio.sleep_forever()
    finally:
        print("cancelled", flush=True)

async def noisy(exchange):
    logging.getLogger("inferwire").warning("x" * 100_000)
    if __name__ != "__main__":
        print("x" * 100_000, flush=True)
    await exchange.respond(204)

if __name__ == "__main__":
    handler = globals()[sys.argv[1]] if sys.argv[2:] else slow
    trio.run(inferwire.serve, sys.argv[-1], handler)
"""


async def reply_to_call(runtime, method, result):
    call = await runtime.take(lambda message: message.get("method", "").endswith(method))
    await runtime.send({"id": call["id"], "result": result})
    return call["params"]


@contextlib.asynccontextmanager
async def open_registered_process(arguments, directory, **options):
    """A provider's process, which is given its runtime's address last."""
    (directory / "mine.py").write_text(HANDLERS)
    [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
    address = f"127.0.0.1:{listener.socket.getsockname()[1]}"
    with trio.fail_after(TIMEOUT):
        async with (
            listener,
            open_process(
                [*arguments, address], cwd=directory, stderr=subprocess.PIPE, **options
            ) as process,
            open_peer(await listener.accept()) as runtime,
        ):
            await reply_to_call(runtime, "connect", {"ok": True, "version": "1"})
            await reply_to_call(runtime, "setProvider", {"success": True})
            yield process, runtime


SERVE_SLOW = [*SERVE, "--handler", "mine:slow", "--connect"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("arguments", [SERVE_SLOW, [sys.executable, "mine.py"]], ids=["cli", "lib"])
async def test_a_signal_ends_every_open_exchange_even_if_repeated(tmp_path, arguments, number):
    status = 0 if arguments == SERVE_SLOW else -number
    # A shell starts a background job with Ctrl-C ignored, and SIGTERM has to work all the same.
    on_ctrl_c = signal.SIG_DFL if number == signal.SIGINT else signal.SIG_IGN
    prepare = functools.partial(signal.signal, signal.SIGINT, on_ctrl_c)
    async with open_registered_process(arguments, tmp_path, preexec_fn=prepare) as (
        process,
        runtime,
    ):
        for name in "ab":
            start = {"requestId": name, "method": "GET", "url": "http://a.test", "headers": {}}
            await runtime.call(REQUEST_START, start)
        # Each terminal frame has to wait for the acknowledgement of its head.
        heads = [await runtime.take(lambda m: m.get("method") == RESPONSE_START) for _ in "ab"]
        process.send_signal(number)
        assert b"cancelled" in await process.stdout.receive_some()
        process.send_signal(number)
        await runtime.send(*({"id": head["id"], "result": {"accepted": True}} for head in heads))
        terminal_frames = [
            await reply_to_call(runtime, RESPONSE_CHUNK, {"accepted": True}) for _ in "ab"
        ]
        assert await process.wait() == status
    assert {e["requestId"]: e["error"]["message"] for e in terminal_frames} == dict.fromkeys(
        "ab", "the provider is shutting down"
    )


@pytest.mark.parametrize(
    "arguments",
    [[*SERVE, "--handler", "mine:noisy", "--connect"], [sys.executable, "mine.py", "noisy"]],
    ids=["cli", "lib"],
)
async def test_unread_output_stops_neither_traffic_nor_a_signal(tmp_path, arguments):
    async with open_registered_process(arguments, tmp_path) as (process, runtime):
        for name in "abc":
            start = {"requestId": name, "method": "GET", "url": "http://a.test", "headers": {}}
            await runtime.call(REQUEST_START, start)
            for method in (RESPONSE_START, RESPONSE_CHUNK):
                await reply_to_call(runtime, method, {"accepted": True})
        process.terminate()
        assert await process.wait() in (0, -signal.SIGTERM)


async def test_a_repeated_signal_ends_a_command_whose_event_loop_is_blocked(tmp_path):
    (tmp_path / "blocking.py").write_text(
        "import time\nasync def handler(_): print('blocked'); time.sleep(600)"
    )
    arguments = [*SERVE, "--handler", "blocking:handler", "--connect"]
    async with open_registered_process(arguments, tmp_path) as (process, runtime):
        start = {"requestId": "a", "method": "GET", "url": "http://a.test", "headers": {}}
        await runtime.call(REQUEST_START, start)
        await process.stdout.receive_some()
        with trio.fail_after(TIMEOUT):
            while process.returncode is None:
                process.terminate()
                with trio.move_on_after(0.5):
                    await process.wait()
    assert process.returncode == -signal.SIGTERM


def test_a_signal_waits_for_every_link_and_spares_a_handler_of_the_program():
    program = """
import os, signal, trio, trio.testing, inferwire

async def hold(delay, task_status):
    async with inferwire.attach(trio.testing.memory_stream_pair()[0], register=False):
        task_status.started()
        try:
            await trio.sleep_forever()
        finally:
            with trio.CancelScope(shield=True):
                await trio.sleep(delay)
            print("ended", flush=True)
    print("continued", flush=True)

async def main():
    signal.signal(signal.SIGHUP, lambda *_: print("handled", flush=True))
    async with trio.open_nursery() as nursery:
        await nursery.start(hold, 0)
        await nursery.start(hold, 0.05)
        signal.raise_signal(signal.SIGHUP)
        signal.raise_signal(signal.SIGTERM)

trio.run(main)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=TIMEOUT)
    assert (result.stdout, result.returncode) == (b"handled\nended\nended\n", -signal.SIGTERM)


@pytest.mark.parametrize(
    ("final_bytes", "status", "expected"),
    [(b"", 0, b"registered"), (b"Hello\r\n\r\n", 2, b"the link is not framed JSON-RPC")],
)
async def test_serve_ends_with_the_link(tmp_path, final_bytes, status, expected):
    async with open_registered_process([*SERVE, "--connect"], tmp_path) as (process, runtime):
        await runtime.stream.send_all(final_bytes)
        await runtime.stream.send_eof()
        assert await process.wait() == status
        assert expected in await process.stderr.receive_some()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], "cannot reach a runtime at 127.0.0.1:"),
        (["--connect", "4321"], "must be HOST:PORT"),
        (["--connect", "http://127.0.0.1:1"], "must be HOST:PORT"),
        (["--handler", "nowhere:nothing"], "No module named 'nowhere'"),
        (["--handler", "json"], "is not a function"),
        (["--record", "c", "--replay", "c"], "name the same file"),
        (["--replay", ""], "No such file"),
        (["--record", ""], "No such file"),
        (["--ignore", "x"], "--ignore needs --replay"),
        (["--limit", "speed=1"], "there is no limit 'speed'"),
        (["--limit", "Open-Exchanges=1.5"], "open_exchanges must be a whole number above zero"),
        (["--limit", "idle_seconds=0"], "idle_seconds must be a number above zero"),
    ],
)
def test_serve_reports_a_usage_error_in_one_line(options, expected):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        command = [*SERVE, "--connect", f"127.0.0.1:{unused.getsockname()[1]}", *options]
        run = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
    [line] = run.stderr.splitlines()
    assert expected in line
    assert run.returncode == 2


async def test_registration_times_out(autojump_clock):
    provider_end, _runtime_end = trio.testing.memory_stream_pair()
    with pytest.raises(inferwire.LinkError, match="registration timed out after 30 s"):
        async with inferwire.attach(provider_end):
            pass


async def test_calls_and_notifications_end_with_the_link():
    provider_end, runtime_end = trio.testing.memory_stream_pair()

    async def play_runtime():
        async with open_peer(runtime_end) as runtime:
            first = await runtime.take(lambda message: message["method"] == "first")
            await runtime.send(
                {"method": "news", "params": [1]},
                {"id": first["id"], "error": {"code": 7, "message": "no", "data": "why"}},
            )
            await runtime.take(lambda message: message["method"] == "second")

    async with (
        trio.open_nursery() as nursery,
        inferwire.attach(provider_end, register=False) as link,
    ):
        nursery.start_soon(play_runtime)
        with link.notifications() as notifications:
            with pytest.raises(inferwire.CallError, match="no") as refused:
                await link.call("first")
            assert (refused.value.code, refused.value.data) == (7, "why")
            with pytest.raises(inferwire.LinkError, match="closed the link before it replied"):
                await link.call("second")
            assert [
                (notification.method, notification.params) async for notification in notifications
            ] == [("news", [1])]
        with pytest.raises(inferwire.LinkError, match="closed the link"):
            await link.call("third")
        with link.notifications() as notifications:
            assert [notification async for notification in notifications] == []


async def test_a_missing_runtime_is_named(tmp_path):
    with pytest.raises(inferwire.LinkError, match=r"cannot run .*absent"):
        async with inferwire.spawn([tmp_path / "absent"]):
            pass


async def test_the_documented_way_to_serve_a_runtime(tmp_path):
    program = "import logging, sys; logging.basicConfig(level='INFO', stream=sys.stdout)\n"
    program += read_code_blocks("docs/library.md", "python")[0]
    with Model() as model:
        async with (
            open_tcp_runtime(tmp_path) as runtime,
            open_process([sys.executable, "-c", program, runtime.address]) as provider,
            runtime.connect() as application,
        ):
            assert b"registered" in await provider.stdout.receive_some()
            session = await Session.create(application, model.url)
            assert await session.turn("hi") == "Answer 1 to: hi"
    assert model.requests[0].headers["x-session"] == session.id


def test_the_documented_way_to_own_a_runtime(tmp_path):
    program = read_code_blocks("docs/library.md", "python")[1]
    with Model() as model:
        output = subprocess.check_output(
            [sys.executable, "-c", program, get_installed_runtime().binary, model.url],
            env=environment(tmp_path),
            cwd=tmp_path,
            timeout=TIMEOUT,
        )
    assert output == b"Answer 1 to: Hello\n"
