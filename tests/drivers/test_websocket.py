import pytest

from tests.drivers.provider import open_provider, open_websocket
from tests.support.upstream import (
    BINARY,
    CLOSE,
    CONTINUATION,
    PING,
    PONG,
    TEXT,
    encode_frame,
    encode_response,
)


@pytest.mark.parametrize(
    "extra",
    [
        b"sec-websocket-accept: wrong\r\n",
        b"upgrade: h2c\r\n",
        b"sec-websocket-extensions: permessage-deflate\r\n",
        b"sec-websocket-protocol: unasked\r\n",
        b"sec-websocket-protocol: \xff\r\n",
    ],
)
async def test_a_101_that_rfc_6455_forbids(upstream, extra):
    async with open_provider() as runtime:
        request = await runtime.start(upstream.websocket_url, transport="websocket")
        connection = await upstream.accept()
        await connection.accept_websocket(extra)
        response = await request.finished()
        await connection.read_until_closed()
    assert response.status == 502
    assert f"the upstream {upstream.address}" in response.error


async def test_no_subprotocol_or_extension_is_offered(upstream):
    headers = {"sec-websocket-protocol": "a", "sec-websocket-extensions": "x", "host": "h:1"}
    async with open_provider() as runtime:
        await runtime.start(upstream.url, transport="websocket", headers=headers)
        seen = await (await upstream.accept()).accept_websocket()
    assert {name: seen.headers[name] for name in headers if name in seen.headers} == {"host": "h:1"}


async def test_early_hints_do_not_refuse_the_handshake(upstream):
    async with open_provider() as runtime:
        request = await runtime.start(upstream.websocket_url, transport="websocket")
        connection = await upstream.accept()
        await connection.send(b"HTTP/1.1 103 Early Hints\r\n\r\n")
        await connection.accept_websocket()
        assert (await request.head()).status == 101


async def test_a_redirect_of_the_handshake_is_followed(upstream):
    async with open_provider() as runtime:
        request = await runtime.start(upstream.websocket_url, transport="websocket")
        connection = await upstream.accept()
        await connection.read_head()
        await connection.send(encode_response(b"moved", 303, location="/there"))
        assert (await (await upstream.accept()).accept_websocket()).line == "GET /there HTTP/1.1"
        assert (await request.head()).status == 101


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (encode_frame(3), 1002),
        (b"\xc1\x00", 1002),
        (b"\x81\x80mask", 1002),
        (encode_frame(CONTINUATION), 1002),
        (encode_frame(TEXT, final=False) + encode_frame(TEXT), 1002),
        (encode_frame(PING, final=False), 1002),
        (encode_frame(PING, bytes(126)), 1002),
        (encode_frame(CLOSE, b"x"), 1002),
        (encode_frame(CLOSE, (1005).to_bytes(2)), 1002),
        (encode_frame(TEXT, b"\xff"), 1007),
        (encode_frame(TEXT, "é".encode()[:1]), 1007),
    ],
    ids=lambda value: value[:4].hex() if isinstance(value, bytes) else None,
)
async def test_a_broken_frame_fails_the_socket_and_tells_both_sides(upstream, data, code):
    async with open_provider() as runtime:
        request, connection = await open_websocket(runtime, upstream)
        await connection.send(encode_frame(TEXT, b"before") + data + encode_frame(TEXT, b"after"))
        response = await request.finished()
        opcode, payload = await connection.read_frame()
        assert await connection.read_until_closed() == b""
    assert (response.chunks, response.error_code) == (["before"], str(code))
    assert (opcode, payload[:2]) == (CLOSE, code.to_bytes(2))


@pytest.mark.parametrize("code", [1000, 1011, 4000])
async def test_a_close_is_answered_once(upstream, code):
    async with open_provider() as runtime:
        _, connection = await open_websocket(runtime, upstream)
        await connection.send(encode_frame(CLOSE, code.to_bytes(2)))
        assert await connection.read_frame() == (CLOSE, code.to_bytes(2))
        assert await connection.read_until_closed() == b""


async def test_a_ping_is_answered_while_the_runtime_is_idle(upstream):
    async with open_provider() as runtime:
        request, connection = await open_websocket(runtime, upstream)
        await connection.send(
            encode_frame(TEXT, b"\xc3", final=False) + encode_frame(PONG) + encode_frame(PING, b"?")
        )
        assert await connection.read_frame() == (PONG, b"?")
        await connection.send(encode_frame(CONTINUATION, b"\xa9"))
        assert await request.receive() == "é"


@pytest.mark.parametrize("control", [encode_frame(PING), b""], ids=["ping", "nothing"])
async def test_messages_arrive_while_the_server_is_not_reading(upstream, control):
    async with open_provider() as runtime:
        request, connection = await open_websocket(runtime, upstream)
        await request.send("x" * 2**23)
        await connection.read(1)
        await connection.send(control + encode_frame(TEXT, b"meanwhile"))
        assert await request.receive() == "meanwhile"


async def test_a_close_ends_the_exchange_while_the_server_is_not_reading(upstream, clock):
    async with open_provider() as runtime:
        request, connection = await open_websocket(runtime, upstream)
        await request.send("x" * 2**23)
        await connection.read(1)
        await connection.send(encode_frame(CLOSE, (1009).to_bytes(2)))
        clock.rate = 100
        assert (await request.finished()).error_code == "1009"


@pytest.mark.parametrize(
    ("opcode", "unit"), [(BINARY, b"ab"), (TEXT, b"ab"), (TEXT, "é".encode())], ids=repr
)
async def test_message_bytes(upstream, opcode, unit):
    async with open_provider(message_bytes=1000) as runtime:
        other, other_connection = await open_websocket(runtime, upstream)
        request, connection = await open_websocket(runtime, upstream)
        half = encode_frame(opcode, unit * 250, final=False)
        await connection.send(half + encode_frame(CONTINUATION, unit * 250))
        await connection.send(
            half + encode_frame(CONTINUATION, unit * 250 + b"x") + encode_frame(CLOSE)
        )
        response = await request.finished()
        assert response.body == unit * 500
        assert "message_bytes=1000" in response.error
        assert (await connection.read_frame())[1][:2] == (1009).to_bytes(2)
        await other_connection.send(encode_frame(TEXT, b"unharmed"))
        assert await other.receive() == "unharmed"


async def test_a_message_past_the_limit_is_refused_before_it_ends(upstream):
    async with open_provider(message_bytes=1000) as runtime:
        request, connection = await open_websocket(runtime, upstream)
        await connection.send(b"\x82\x7f" + (2**62).to_bytes(8) + bytes(1001))
        assert "message_bytes=1000" in (await request.finished()).error


@pytest.mark.parametrize("attempt", range(8))  # The order of the tasks is random.
async def test_a_close_does_not_hide_a_message_past_the_limit(upstream, attempt):
    async with open_provider(message_bytes=1000) as runtime:
        request, connection = await open_websocket(runtime, upstream)
        await connection.send(
            encode_frame(BINARY, bytes(1001)) + encode_frame(CLOSE, (1000).to_bytes(2))
        )
        assert (await request.finished()).error_code == "1009"
