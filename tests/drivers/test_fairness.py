"""No exchange and no reader can hold up the others, or hold memory that it does not need."""

import gc
import json
import tracemalloc

import trio
import trio.testing

import inferwire
from inferwire.core import encode_frame as encode_link_frame
from inferwire.http_client.framing import ChunkedParser
from tests.drivers.provider import open_provider, open_websocket
from tests.support.upstream import CONTINUATION, TEXT, encode_frame


async def test_an_idle_websocket_holds_no_payload(upstream):
    async def run_turn():
        request, connection = await open_websocket(runtime, upstream)
        await request.send("x" * 2**20)
        await connection.read_frame()
        await connection.send(encode_frame(TEXT, b"y" * 2**20))
        await request.receive()
        request.response.chunks.clear()
        await trio.testing.wait_all_tasks_blocked()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    async with open_provider() as runtime:
        tracemalloc.start()
        try:
            sizes = [await run_turn() for _ in range(5)]
        finally:
            tracemalloc.stop()
    assert (sizes[-1] - sizes[0]) / 4 < 100_000


async def test_unread_notifications_are_bounded_and_counted(caplog):
    runtime, stream = trio.testing.memory_stream_pair()
    limits = inferwire.Limits(notifications=3)
    async with inferwire.attach(stream, register=False, limits=limits) as link:
        with link.notifications() as notifications:
            for number in range(10):
                message = {"jsonrpc": "2.0", "method": "session.event", "params": number}
                await runtime.send_all(encode_link_frame(json.dumps(message).encode()))
            await runtime.aclose()
            await link.wait_closed()
            assert [each.params async for each in notifications] == [7, 8, 9]
    assert "dropped 7 unread notifications" in caplog.text


class StepCounter(trio.abc.Instrument):
    """Counts the scheduler's passes, in each of which every other exchange could run."""

    count = 0

    def before_io_wait(self, timeout):
        self.count += 1


async def test_tiny_fragments_let_other_tasks_run(upstream):
    data = encode_frame(TEXT, final=False) + encode_frame(CONTINUATION, b"x", final=False) * 50_000
    async with open_provider() as runtime:
        request, connection = await open_websocket(runtime, upstream)
        await connection.send(data)
        trio.lowlevel.add_instrument(steps := StepCounter())
        await connection.send(data[2:] + encode_frame(CONTINUATION))
        assert await request.receive() == "x" * 100_000
    assert steps.count > len(data) / 8192


def test_tiny_chunks_shorten_the_next_read():
    parser = ChunkedParser()
    parser.parse_data(b"1;a\r\nx\r\n" * 1000, [])
    assert parser.is_slow
    parser.parse_data(b"1\r\nx\r\n", [])
    assert not parser.is_slow
