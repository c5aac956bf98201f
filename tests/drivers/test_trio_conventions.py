"""Checkpoints, and trio's own checks of a stream."""

import pytest
import trio
import trio.testing

from inferwire.streams.sockets import SocketStream
from inferwire.testing import scripted_runtime

URL = "https://model.test/"


async def make_stream_pair():
    return tuple(SocketStream(trio.SocketStream(each)) for each in trio.socket.socketpair())


async def make_clogged_stream_pair():
    pair = await make_stream_pair()
    for stream in pair:
        while stream.send_nowait(bytes(2**16)):
            pass
    return pair


async def test_the_socket_stream_passes_trios_checks():
    await trio.testing.check_two_way_stream(make_stream_pair, make_clogged_stream_pair)


@pytest.mark.parametrize(
    ("transport", "sends_head", "call"),
    [
        ("http", False, lambda exchange: exchange.read()),
        ("websocket", False, lambda exchange: exchange.receive()),
        ("http", True, lambda exchange: exchange.send("x")),
        ("http", True, lambda exchange: exchange.send("x", end=True)),
        ("http", False, lambda exchange: exchange.respond(200, body="x")),
    ],
)
async def test_each_async_method_is_a_checkpoint(transport, sends_head, call):
    passed = trio.Event()

    async def handler(exchange):
        await trio.testing.wait_all_tasks_blocked()  # The request has arrived.
        if sends_head:
            exchange.start(200)
        with trio.move_on_after(0) as scope:
            await call(exchange)
        assert scope.cancelled_caught
        with trio.testing.assert_checkpoints():
            await call(exchange)
        passed.set()

    async with scripted_runtime(handler) as runtime:
        request = await runtime.start(URL, transport=transport)
        await request.send("hi", end=True)
        response = await request.finished()
        with trio.fail_after(10):
            await passed.wait()
    assert response.body in (b"", b"x"), "the cancelled call sent data"


async def test_a_handler_that_never_waits_delivers_as_it_goes():
    async def handler(exchange):
        exchange.start(200)
        for _ in range(1000):
            await exchange.send("x")
        delivered.append(len(request.response.body))
        exchange.end()

    delivered = []
    async with scripted_runtime(handler) as runtime:
        request = await runtime.start(URL)
        await request.finished()
    assert delivered[0] > 900
