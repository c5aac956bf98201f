import socket

import pytest
import trio
import trio.testing

from tests.drivers.provider import assert_round_trip, open_provider, send_request, start_request
from tests.support.upstream import CHUNKED, ScriptedServer, encode_chunk, encode_response


async def test_one_connection_serves_request_after_request(either_upstream):
    async with open_provider() as runtime:
        connection = await assert_round_trip(runtime, either_upstream)
        for _ in range(3):
            await assert_round_trip(runtime, either_upstream, connection)
    assert not either_upstream.has_pending_connection


async def test_each_origin_has_its_own_connections(upstream):
    names = {("a.test", 80): upstream, ("b.test", 80): upstream}
    async with open_provider(names=names) as runtime:
        first = await assert_round_trip(runtime, upstream, url="http://a.test/")
        second = await assert_round_trip(runtime, upstream, url="http://b.test/")
        await assert_round_trip(runtime, upstream, first, url="http://A.test:80/other")
        await assert_round_trip(runtime, upstream, second, url="http://b.test/")


@pytest.mark.parametrize("ending", ["close", "reset", "408"])
async def test_a_connection_that_the_server_closed_is_replaced(either_upstream, ending):
    async with open_provider() as runtime:
        connection = await assert_round_trip(runtime, either_upstream)
        if ending == "408":
            await connection.send(encode_response(status=408))
        else:
            getattr(connection, ending)()
        await assert_round_trip(runtime, either_upstream)


@pytest.mark.parametrize(
    "response",
    [
        encode_response(b"ok", connection="close"),
        b"HTTP/1.0 200 OK\r\ncontent-length: 2\r\n\r\nok",
        encode_response(b"ok") + encode_response(b"unsolicited"),
    ],
    ids=["connection-close", "http-1.0", "surplus"],
)
async def test_a_connection_that_cannot_be_reused_is_closed(either_upstream, response):
    async with open_provider() as runtime:
        request, connection = await start_request(runtime, either_upstream)
        await connection.send(response)
        assert (await request.finished()).body == b"ok"
        assert await connection.read_until_closed() == b""


@pytest.mark.skipif(not hasattr(socket, "TCP_CORK"), reason="needs TCP_CORK")
async def test_a_surplus_tls_record_is_not_the_next_response(secure_upstream):
    async with open_provider() as runtime:
        request, connection = await start_request(runtime, secure_upstream)
        connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, True)
        await connection.send(encode_response(b"ok"))
        await connection.send(encode_response(b"unsolicited"))
        connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, False)
        assert (await request.finished()).body == b"ok"
        await send_request(runtime, secure_upstream.url)
        with pytest.raises((EOFError, trio.BrokenResourceError)):
            await connection.read_head()


async def test_a_connection_with_half_a_request_on_it_is_closed(either_upstream):
    size = 16 * 2**20  # More than the sockets hold.
    async with open_provider(idle_seconds=1000) as runtime:
        request = await send_request(runtime, either_upstream.url, "x" * size)
        connection = await either_upstream.accept()
        await connection.read_head()
        await connection.send(encode_response(b"no", 401))
        assert (await request.finished()).status == 401
        assert len(await connection.read_until_closed()) < size


async def test_a_redirect_reuses_the_connection(upstream):
    async with open_provider() as runtime:
        request, connection = await start_request(runtime, upstream)
        await connection.send(encode_response(b"moved", 307, location="/there"))
        assert (await connection.read_request()).line == "POST /there HTTP/1.1"
        await connection.send(encode_response(b"ok"))
        assert (await request.finished()).body == b"ok"


async def test_idle_seconds(upstream, clock):
    async with open_provider(idle_seconds=1000) as runtime:
        connection = await assert_round_trip(runtime, upstream)
        for _ in range(2):  # Each use starts the time afresh.
            clock.jump(900)
            await trio.testing.wait_all_tasks_blocked()
            await assert_round_trip(runtime, upstream, connection)
        clock.jump(1000)
        assert await connection.read_until_closed() == b""
        await assert_round_trip(runtime, upstream)


async def test_idle_connections(upstream):
    with ScriptedServer() as second, ScriptedServer() as third:
        async with open_provider(idle_connections=2, idle_seconds=1000) as runtime:
            leaked = await assert_round_trip(runtime, upstream)
            oldest = await assert_round_trip(runtime, second)
            await assert_round_trip(runtime, upstream, leaked)
            newest = await assert_round_trip(runtime, third)
            assert await oldest.read_until_closed() == b""
            await assert_round_trip(runtime, upstream, leaked)
            await assert_round_trip(runtime, third, newest)


async def test_idle_connections_close_with_the_link(upstream):
    async with open_provider() as runtime:
        connection = await assert_round_trip(runtime, upstream)
    with trio.fail_after(10):
        assert await connection.read_until_closed() == b""


async def start_declined_stream(runtime, upstream):
    request, connection = await start_request(runtime, upstream)
    await connection.send(CHUNKED)
    await request.head()
    request.accepting = False
    await connection.send(encode_chunk(b"data: [DONE]\n\n"))
    await request.receive()
    await trio.testing.wait_all_tasks_blocked()
    return connection


async def test_a_declined_response_that_ends_in_time_keeps_its_connection(
    either_upstream, mock_clock
):
    async with open_provider() as runtime:
        connection = await start_declined_stream(runtime, either_upstream)
        mock_clock.jump(0.099)
        await connection.send(encode_chunk(b"late") + encode_chunk(b""))
        await trio.testing.wait_all_tasks_blocked(0.01)
        mock_clock.jump(1)
        await assert_round_trip(runtime, either_upstream, connection)


async def test_a_declined_response_has_a_tenth_of_a_second(upstream, mock_clock):
    async with open_provider() as runtime:
        connection = await start_declined_stream(runtime, upstream)
        mock_clock.jump(0.1)
        assert await connection.read_until_closed() == b""


async def test_a_declined_response_has_64_kib(upstream, mock_clock):
    async with open_provider() as runtime:
        connection = await start_declined_stream(runtime, upstream)
        await connection.send(encode_chunk(b"x" * 2**16))
        await trio.testing.wait_all_tasks_blocked(0.01)
        assert not connection.stream.socket.is_readable()
        await connection.send(encode_chunk(b"x"))
        assert await connection.read_until_closed() == b""
