"""What trio-websocket lacks. If one of these fails, its workaround in http_client/ can go."""

import contextlib

import pytest
import trio
import trio.testing
import trio_websocket

from inferwire.errors import unwrap_exception_group
from inferwire.tasks import open_background_nursery
from tests.support.upstream import BINARY, CLOSE, PING, TEXT, encode_frame, encode_response

CUSHION = 0.2  # Seconds without activity, after which the library counts as blocked.


@contextlib.asynccontextmanager
async def connect_library(upstream, **options):
    """Yield the server's connection, and a list that gets the library's WebSocket once open."""

    async def open_websocket():
        opened.append(await trio_websocket.wrap_client_stream(nursery, stream, "h", "/", **options))

    opened = []
    async with await trio.open_tcp_stream(upstream.host, upstream.port) as stream:
        with unwrap_exception_group():
            async with open_background_nursery() as nursery:
                nursery.start_soon(open_websocket)
                yield await upstream.accept(), opened, nursery


@contextlib.asynccontextmanager
async def open_library(upstream, **options):
    async with connect_library(upstream, **options) as (connection, opened, nursery):
        await connection.accept_websocket()
        while not opened:
            await trio.testing.wait_all_tasks_blocked(0.01)
        yield connection, opened[0], nursery


async def test_it_hangs_if_the_server_closes_during_the_handshake(upstream):
    async with connect_library(upstream) as (connection, opened, nursery):
        await connection.read_head()
        await connection.send(b"HTTP/1.1 401 X\r\n\r\nends at the close")
        connection.close()
        await trio.testing.wait_all_tasks_blocked(CUSHION)
        assert (opened, len(nursery.child_tasks)) == ([], 1)


@pytest.mark.parametrize("head", [b"HTTP/1.1 103 X\r\n\r\n", encode_response(b"whole", 401)])
async def test_it_raises_for_an_interim_response_and_buffers_a_rejection(upstream, head):
    with pytest.raises(trio_websocket.ConnectionRejected) as raised:
        async with connect_library(upstream) as (connection, _, _):
            await connection.read_head()
            await connection.send(head)
            await trio.sleep_forever()
    assert (raised.value.status_code, raised.value.body) in [(103, None), (401, b"whole")]


async def test_a_ping_stops_its_reader_while_a_write_blocks(upstream):
    async with open_library(upstream) as (connection, websocket, nursery):
        nursery.start_soon(websocket.send_message, bytes(2**24))
        await connection.read(1)
        await connection.send(encode_frame(PING) + encode_frame(TEXT, b"meanwhile"))
        with trio.move_on_after(CUSHION) as scope:
            await websocket.get_message()
        assert scope.cancelled_caught


async def test_its_close_discards_later_messages(upstream):
    async with open_library(upstream) as (connection, websocket, nursery):
        nursery.start_soon(websocket.aclose)
        assert (await connection.read_frame())[0] == CLOSE
        await trio.testing.wait_all_tasks_blocked()
        await connection.send(encode_frame(TEXT, b"late"))
        with pytest.raises(trio_websocket.ConnectionClosed):
            await websocket.get_message()


async def test_a_close_frame_hides_an_oversized_message(upstream):
    async with open_library(upstream, max_message_size=10) as (connection, websocket, _):
        await connection.send(encode_frame(BINARY, bytes(11)) + encode_frame(CLOSE, b"\x03\xe8"))
        await connection.read_frame()
        await trio.testing.wait_all_tasks_blocked(0.01)
        assert websocket.closed.code == 1000
