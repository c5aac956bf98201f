"""`inferwire-runtime` and `tap`, with a slow application, an unread stderr and stop signals."""

import os
import signal
import subprocess

import psutil
import pytest
import trio
import trio.testing

from inferwire.core import RESPONSE_CHUNK, encode_frame
from inferwire.streams.pipes import PipeReader
from inferwire.traces.files import TraceReader
from tests.runtime.applications import PROGRAM
from tests.runtime.program import (
    ACCEPT_PROVIDER,
    make_environment,
    open_program,
    parametrize_links,
    wait_until_dead,
    write_fake_runtime,
)
from tests.support.runtime import TIMEOUT, Session, open_process
from tests.support.traces import INFERWIRE

EVENT = encode_frame(b'{"method":"event","params":"%b"}' % (b"x" * 1000))
WRITE_EVENTS = f"sys.stdout.buffer.write({EVENT!r} * 2000); sys.stdout.flush()\n"
REPORT_PID = "os.write(2, b'%d' % os.getpid())\n"
# Starts an exchange that is refused for its URL, and waits for the response's head.
RUN_EXCHANGE = """
body = b'{"id":1,"method":"llmInference.httpRequestStart","params":%b}' % (
    b'{"requestId":"a","method":"GET","url":"?","headers":{}}')
os.write(1, b"Content-Length: %d\\r\\n\\r\\n%b" % (len(body), body))
while b"httpResponseStart" not in os.read(0, 9999): pass
"""


def open_scripted_program(directory, mode, source):
    prelude = ACCEPT_PROVIDER if mode == "--stdio" else ""
    path = write_fake_runtime(directory, prelude + source)
    command = [*INFERWIRE, "tap", "--record", "t", path] if mode == "tap" else [PROGRAM, mode]
    env = make_environment(
        directory, RUNTIME_PATH=path, LIMIT="shutdown_seconds=0.05", LOG_LEVEL="error"
    )
    return open_process(command, env=env, cwd=directory, stderr=subprocess.PIPE)


async def wait_for_runtime_exit(process):
    pid = int(await process.stderr.receive_some())
    if psutil.pid_exists(pid):
        await wait_until_dead(psutil.Process(pid))


@pytest.mark.parametrize("mode", ["--stdio", "--headless", "tap"])
async def test_a_slow_application_stalls_no_exchange_and_gets_every_byte(tmp_path, mode):
    source = WRITE_EVENTS + (RUN_EXCHANGE if mode == "--stdio" else "") + REPORT_PID + "exit(7)"
    with trio.fail_after(TIMEOUT):
        async with open_scripted_program(tmp_path, mode, source) as process:
            await wait_for_runtime_exit(process)
            await trio.sleep(0.3)  # Longer than `shutdown_seconds`.
            assert b"".join([data async for data in process.stdout]) == EVENT * 2000
            assert await process.wait() == 7


async def test_the_status_reports_output_that_a_signal_left_undelivered(tmp_path):
    with trio.fail_after(TIMEOUT):
        async with open_scripted_program(tmp_path, "--stdio", WRITE_EVENTS + REPORT_PID) as process:
            await wait_for_runtime_exit(process)
            process.terminate()
            assert await process.wait() == 2
            assert b"output were not delivered" in await process.stderr.receive_some()


async def test_an_unread_stderr_does_not_block_the_runtime(tmp_path):
    source = "sys.stderr.write('x' * 1_000_000); sys.stderr.flush(); print('done')"
    with trio.fail_after(TIMEOUT):
        async with open_scripted_program(tmp_path, "--headless", source) as process:
            assert (await process.stdout.receive_some()).startswith(b"done")
            assert await process.wait() == 0


@parametrize_links
async def test_an_unread_stderr_does_not_stop_turns(tmp_path, model, link):
    (tmp_path / "mine.py").write_text(
        "import inferwire\n"
        "async def noisy(exchange):\n"
        "    print('x' * 100_000, flush=True)\n"
        "    await inferwire.forward(exchange)\n"
    )
    settings = {"HANDLER": "mine:noisy", "LOG_LEVEL": "debug"}
    async with open_program(tmp_path, link, subprocess.PIPE, **settings) as (process, app):
        session = await Session.create(app, model.url)
        for number in (1, 2):
            assert await session.turn("hi") == f"Answer {number} to: hi"
        process.terminate()
        with trio.fail_after(TIMEOUT):
            assert await process.wait() == 0


@pytest.mark.parametrize(
    ("link", "numbers"), [("stdio", [signal.SIGINT, signal.SIGINT]), ("tcp", [signal.SIGHUP])]
)
async def test_a_signal_first_ends_every_exchange(tmp_path, model, link, numbers):
    async with open_program(tmp_path, link, RECORD="t") as (process, app):
        session = await Session.create(app, model.url)
        with app.notifications() as notifications, trio.fail_after(TIMEOUT):
            await session.call("send", prompt="endless")
            async for notification in notifications:
                if "assistant.message_delta" in str(notification.params):
                    break
            for number in numbers:
                process.send_signal(number)
            await process.wait()
    messages = [record.message for record in TraceReader(tmp_path / "t")]
    chunks = [m["params"] for m in messages if m and m.get("method") == RESPONSE_CHUNK]
    [terminal] = [c for c in chunks if c.get("end") and c["requestId"] == chunks[0]["requestId"]]
    assert terminal["error"]["message"] == "the provider is shutting down"


async def test_the_pipe_reader_passes_the_stream_checks():
    async def open_pipe():
        read_fd, write_fd = os.pipe()
        return trio.lowlevel.FdStream(write_fd), PipeReader(trio.lowlevel.FdStream(read_fd))

    await trio.testing.check_one_way_stream(open_pipe, None)
