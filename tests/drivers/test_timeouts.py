import socket

import pytest
import trio
import trio.testing

import inferwire
from tests.drivers.provider import (
    assert_round_trip,
    open_provider,
    open_websocket,
    send_request,
    start_request,
)
from tests.support.upstream import CHUNKED, CLOSE, TEXT, encode_chunk, encode_frame

WEEK = 7 * 24 * 3600


async def advance_clock(clock, seconds):
    await trio.testing.wait_all_tasks_blocked(0.01)
    clock.jump(seconds)
    await trio.testing.wait_all_tasks_blocked(0.01)


async def assert_ends_after(clock, seconds, request):
    await advance_clock(clock, seconds - 1)
    assert not request.response.ended
    await advance_clock(clock, 1)
    return await request.finished()


@pytest.mark.parametrize("transport", ["http", "websocket"])
@pytest.mark.parametrize("stage", ["name", "tunnel", "tls"])
async def test_connect_seconds(upstream, mock_clock, monkeypatch, stage, transport):
    url = "http://slow.test/" if stage == "name" else f"https://{upstream.address}/"
    if stage == "tunnel":
        monkeypatch.setenv("HTTPS_PROXY", upstream.url)
    async with open_provider() as runtime:
        request = await send_request(runtime, url, transport=transport)
        stalled = None if stage == "name" else await upstream.accept()
        await assert_round_trip(runtime, upstream)
        response = await assert_ends_after(mock_clock, 30, request)
        if stalled:
            await stalled.read_until_closed()
    assert response.status == 502
    assert "connect_seconds=30" in response.error


async def test_handshake_seconds_for_a_websocket(upstream, mock_clock):
    async with open_provider() as runtime:
        request = await runtime.start(upstream.websocket_url, transport="websocket")
        connection = await upstream.accept()
        await connection.read_head()
        await connection.send(b"HTTP/1.1 101 Switching")
        await assert_round_trip(runtime, upstream)
        response = await assert_ends_after(mock_clock, 600, request)
        assert await connection.read_until_closed() == b""
    assert response.status == 502
    assert "handshake_seconds=600" in response.error


async def test_registration_times_out(autojump_clock):
    _, silent = trio.testing.memory_stream_pair()
    with pytest.raises(inferwire.LinkError, match="timed out after 30 s"):
        async with inferwire.attach(silent):
            pass
    assert trio.current_time() == 30


async def test_close_seconds_counts_only_silence(upstream, mock_clock):
    async with open_provider() as runtime:
        request, connection = await open_websocket(runtime, upstream)
        await request.send(end=True)
        assert (await connection.read_frame())[0] == CLOSE
        await advance_clock(mock_clock, 4)
        await connection.send(encode_frame(TEXT, b"still going"))
        assert await request.receive() == "still going"
        response = await assert_ends_after(mock_clock, 5, request)
        assert await connection.read_until_closed() == b""
    assert "close_seconds=5" in response.error


async def test_shutdown_seconds(autojump_clock):
    started = trio.Event()

    async def handler(exchange):
        started.set()
        await trio.sleep_forever()

    unread_stream, stream = trio.testing.memory_stream_pair()
    start = (
        b'{"jsonrpc": "2.0", "id": 1, "method": "llmInference.httpRequestStart", "params":'
        b'{"requestId": "a", "method": "GET", "url": "http://model.test/", "headers": {}}}'
    )
    async with inferwire.attach(stream, handler, register=False):
        await unread_stream.send_all(b"Content-Length: %d\r\n\r\n%b" % (len(start), start))
        await started.wait()
    assert trio.current_time() == 2


async def test_a_silent_response_has_no_timeout(either_upstream, mock_clock):
    async with open_provider() as runtime:
        request, connection = await start_request(runtime, either_upstream)
        for data in (CHUNKED, encode_chunk(b"at last"), encode_chunk(b"")):
            await advance_clock(mock_clock, WEEK)
            await connection.send(data)
        response = await request.finished()
    assert (response.body, response.error) == (b"at last", None)


async def test_a_silent_websocket_has_no_timeout(either_upstream, mock_clock):
    async with open_provider() as runtime:
        request, connection = await open_websocket(runtime, either_upstream)
        await advance_clock(mock_clock, WEEK)
        await request.send("ask")
        assert await connection.read_frame() == (TEXT, b"ask")
        await connection.send(encode_frame(TEXT, b"answer"))
        assert await request.receive() == "answer"


class DuplicatingSocketFactory(trio.abc.SocketFactory):
    """Keeps a second descriptor for the provider's socket."""

    def socket(self, *arguments):
        made = socket.socket(*arguments)
        self.duplicate = made.dup()
        return trio.socket.from_stdlib_socket(made)


async def test_tcp_keepalive_is_enabled(upstream):
    trio.socket.set_custom_socket_factory(sockets := DuplicatingSocketFactory())
    async with open_provider() as runtime:
        await assert_round_trip(runtime, upstream)
        with sockets.duplicate as duplicate:
            assert duplicate.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
