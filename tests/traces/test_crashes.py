"""A frame is in the file before the runtime sees its effect, so a crash cannot lose it."""

import json
import select

import pytest
import trio

import inferwire
from inferwire.core import FrameDecoder, encode_frame
from inferwire.traces.destinations import FileDestination
from inferwire.traces.files import TraceReader
from inferwire.traces.recorder import Recorder
from tests.support.runtime import TIMEOUT
from tests.support.traces import Conversation, open_tap

CALLS = [r.message for r in Conversation().start().ask("hi").records if "method" in r.message]
WIRE = b"".join(encode_frame(json.dumps(call).encode()) for call in CALLS)


async def receive_messages(stream, count):
    decoder, frames = FrameDecoder(), []
    with trio.fail_after(TIMEOUT):
        while len(frames) < count:
            frames += decoder.feed(await stream.receive_some())
    return [json.loads(frame) for frame in frames]


def read_messages(path):
    return [record.message for record in TraceReader(path)]


async def test_the_provider_writes_a_frame_before_it_answers(tmp_path, monkeypatch):
    ours, runtime = map(trio.SocketStream, trio.socket.socketpair())
    had_answered = []

    def append_lines(self, data, original=FileDestination.append_lines):
        had_answered.append(bool(select.select([runtime.socket], [], [], 0)[0]))
        original(self, data)

    monkeypatch.setattr(FileDestination, "append_lines", append_lines)

    async def never_answer(exchange):
        await trio.sleep_forever()

    with Recorder.open(path := tmp_path / "t") as recorder:
        async with inferwire.attach(ours, never_answer, recorder=recorder, register=False) as link:
            await runtime.send_all(WIRE)
            replies = await receive_messages(runtime, 2)
            assert read_messages(path) == [CALLS[0], replies[0], CALLS[1], replies[1]]
            assert had_answered == [False]
            await runtime.aclose()
            await link.wait_closed()


async def test_a_tap_has_written_what_it_passed_on(tmp_path):
    [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
    async with (
        listener,
        open_tap(tmp_path / "t", f"127.0.0.1:{listener.socket.getsockname()[1]}") as port,
        await trio.open_tcp_stream("127.0.0.1", port) as provider,
        await listener.accept() as runtime,
    ):
        await runtime.send_all(WIRE)
        assert await receive_messages(provider, 2) == read_messages(tmp_path / "t") == CALLS


async def test_a_recorder_that_raises_does_not_hang_the_link(tmp_path):
    class FaultyRecorder(Recorder):
        def flush(self):
            raise RuntimeError("faulty")

    ours, runtime = map(trio.SocketStream, trio.socket.socketpair())
    with (
        FaultyRecorder.open(tmp_path / "t") as recorder,
        pytest.raises((RuntimeError, ExceptionGroup)),
    ):
        async with (
            runtime,
            inferwire.attach(ours, recorder=recorder, register=False),
        ):
            pass
