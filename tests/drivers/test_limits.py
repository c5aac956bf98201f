"""`inferwire serve` at each limit and past it, with its memory capped and a stream going on.

The limits on time, on the pool, on redirects and on messages are tested beside their subjects.
"""

import contextlib
import json
import sys

import psutil
import pytest
import trio

from tests.drivers.codings import COMPRESSORS, compress
from tests.drivers.provider import fail_on_hang
from tests.support.upstream import (
    BINARY,
    CHUNKED,
    ScriptedServer,
    encode_chunk,
    encode_frame,
    encode_response,
)

if sys.platform != "linux":
    pytest.skip("only Linux lets us cap another process", allow_module_level=True)

from inferwire.testing._link import decode_chunk_data
from tools.soak.link import MIB, start_provider

HEADROOM = 48 * MIB
FLOOD = 96 * MIB
OVERHEAD = 64  # The accounted size of a queued chunk, beyond its data.
CHUNK = "llmInference.httpRequestChunk"


@contextlib.asynccontextmanager
async def start_capped_provider(**limits):
    options = [f"--limit={name}={value}" for name, value in limits.items()]
    async with fail_on_hang(), start_provider(options) as link:
        with ScriptedServer() as server, link.open_frames("background") as frames:
            link.send_start("background", server.url)
            link.send_chunk("background", end=True)
            connection = await server.accept()
            await connection.send(CHUNKED + encode_chunk(b"before "))
            cap = link.process.memory_info().data + HEADROOM
            link.process.rlimit(psutil.RLIMIT_DATA, (cap, cap))
            yield link
            await connection.send(encode_chunk(b"and after") + encode_chunk(b""))
            response = await link.read_response(frames)
            assert (response.body, response.error) == (b"before and after", None)


@contextlib.contextmanager
def open_request(link, name, url, body="hi", **fields):
    with link.open_frames(name) as frames:
        link.send_start(name, url, **fields)
        link.send_chunk(name, body, end=True)
        yield frames


async def serve_request(link, frames, upstream):
    """Respond to the next request, and return it."""
    connection = await upstream.accept()
    request = await connection.read_request()
    await connection.send(encode_response(b"ok", connection="close"))
    response = await link.read_response(frames)
    assert (response.status, response.body, response.error) == (200, b"ok", None)
    return request


async def read_refusal(link, frames, status=400):
    response = await link.read_response(frames)
    assert (response.status, response.error) == (status, None)
    return json.loads(response.body)["error"]["message"]


def encode_final_chunk(link, name, **more):
    return link.encode_call(CHUNK, {"requestId": name, "end": True, "data": "", **more})


async def test_frame_bytes(upstream):
    async with start_capped_provider(frame_bytes=MIB) as link:
        for name, size in {"at": MIB, "past": MIB + 1, "far past": FLOOD}.items():
            with link.open_frames(name) as frames:
                link.send_start(name, upstream.url)
                call = encode_final_chunk(link, name)
                body = b"x" * (size - len(call))
                link.send_frame(call.replace(b'""', b'"%b"' % body))
                if name == "at":
                    assert (await serve_request(link, frames, upstream)).body == body
                else:
                    assert f"frame_bytes={MIB}" in await read_refusal(link, frames)


async def test_json_depth(upstream):
    async with start_capped_provider() as link:
        for depth in (256, 257, 1_000_000):
            with link.open_frames(name := str(depth)) as frames:
                link.send_start(name, upstream.url)
                nested = b"[" * (depth - 2) + b"]" * (depth - 2)
                link.send_frame(encode_final_chunk(link, name, more=None).replace(b"null", nested))
                if depth == 256:
                    await serve_request(link, frames, upstream)
                else:
                    assert "json_depth=256" in await read_refusal(link, frames)


async def test_head_bytes_of_a_request(upstream):
    value = "x" * (2**19 - len(upstream.url) - 1)
    async with start_capped_provider() as link:
        with open_request(link, "at", upstream.url, headers={"a": [value]}) as frames:
            assert (await serve_request(link, frames, upstream)).headers["a"] == value
        with open_request(link, "past", upstream.url, headers={"a": [value + "x"]}) as frames:
            assert "head_bytes=524288" in await read_refusal(link, frames)


async def send_ignoring_close(connection, data):
    with contextlib.suppress(trio.BrokenResourceError):
        await connection.send(data)


@pytest.mark.parametrize("transport", ["http", "websocket"])
async def test_head_bytes_of_a_response(upstream, transport):
    opening = b"HTTP/1.1 401 X\r\ncontent-length: 0\r\nconnection: close\r\na: "
    heads = {
        "at": opening.ljust(2**19 - 4, b"x") + b"\r\n\r\n",
        "past": opening + b"x" * 2**19 + b"\r\n\r\n",
        "endless": opening + b"x" * FLOOD,
    }
    async with start_capped_provider() as link:
        for name, head in heads.items():
            with open_request(link, name, upstream.url, transport=transport) as frames:
                await send_ignoring_close(await upstream.accept(), head)
                response = await link.read_response(frames)
            assert response.status == (401 if name == "at" else 502)
            assert name == "at" or "head_bytes=524288" in response.error


async def test_open_exchanges(upstream):
    async with start_capped_provider(open_exchanges=2) as link:
        with open_request(link, "at", upstream.url) as held:
            for number in range(100):
                with open_request(link, str(number), upstream.url) as frames:
                    assert "open_exchanges=2" in await read_refusal(link, frames, 503)
            await serve_request(link, held, upstream)
        with open_request(link, "in its place", upstream.url) as frames:
            await serve_request(link, frames, upstream)


@pytest.mark.parametrize(("since", "body"), [(1, b"hi"), (2, b"late hi")], ids=["at", "past"])
async def test_finished_ids(upstream, since, body):
    async with start_capped_provider(finished_ids=2) as link:
        for number in range(since + 1):
            with open_request(link, str(number), upstream.url) as frames:
                await serve_request(link, frames, upstream)
        link.send_chunk("0", "late ")
        with open_request(link, "0", upstream.url) as frames:
            assert (await serve_request(link, frames, upstream)).body == body


async def test_early_ids(upstream):
    async with start_capped_provider(early_ids=2) as link:
        for name in ("oldest", "second", "third"):
            link.send_chunk(name, "early ")
        for name in ("second", "third"):
            with open_request(link, name, upstream.url) as frames:
                assert (await serve_request(link, frames, upstream)).body == b"early hi"
        with open_request(link, "oldest", upstream.url) as frames:
            assert "early_ids" in await read_refusal(link, frames)


async def test_chunks_that_never_get_a_start_are_bounded(upstream):
    async with start_capped_provider(request_bytes=4 * MIB) as link:
        for number in range(FLOOD // MIB):
            link.send_chunk(str(number), "x" * MIB)
        with open_request(link, "0", upstream.url) as frames:
            assert "request_bytes" in await read_refusal(link, frames)


async def test_request_bytes(upstream):
    body = "x" * (MIB - OVERHEAD)
    async with start_capped_provider(request_bytes=MIB) as link:
        with open_request(link, "at", upstream.url, body) as frames:
            assert (await serve_request(link, frames, upstream)).body == body.encode()
        with open_request(link, "past", upstream.url, body + "x") as frames:
            assert f"request_bytes={MIB}" in await read_refusal(link, frames)
        with link.open_frames("to a server that does not read") as frames:
            link.send_start("to a server that does not read", upstream.url)
            for _ in range(FLOOD // 2**19):
                link.send_chunk("to a server that does not read", "x" * 2**19)
            assert f"request_bytes={MIB}" in await read_refusal(link, frames)


@pytest.mark.parametrize("status", [200, 307])
async def test_a_larger_body_streams_but_cannot_be_sent_again(upstream, status):
    async with start_capped_provider(request_bytes=1000) as link:
        with link.open_frames("large") as frames:
            link.send_start("large", upstream.url)
            link.send_chunk("large", "first")
            connection = await upstream.accept()
            await connection.read_head()
            for _ in range(5):
                assert await connection.read_chunk()
                link.send_chunk("large", "x" * 900)
            link.send_chunk("large", end=True)
            while await connection.read_chunk():
                pass
            await connection.send(encode_response(b"ok", status, location="/"))
            if status == 200:
                assert (await link.read_response(frames)).body == b"ok"
            else:
                assert "request_bytes=1000" in await read_refusal(link, frames)


async def test_total_request_bytes(upstream):
    async with start_capped_provider(total_request_bytes=2 * MIB) as link:
        # A WebSocket's messages stay unread until its handshake is over.
        with link.open_frames("waiting") as waiting:
            link.send_start("waiting", upstream.url, transport="websocket")
            link.send_chunk("waiting", "x" * (MIB - OVERHEAD))
            await upstream.accept()
            with open_request(link, "at", upstream.url, "x" * (MIB - OVERHEAD)) as frames:
                await serve_request(link, frames, upstream)
            with open_request(link, "past", upstream.url, "x" * (MIB - OVERHEAD + 1)) as frames:
                assert f"total_request_bytes={2 * MIB}" in await read_refusal(link, frames, 503)
            link.send_chunk("waiting", cancel=True)
            await link.read_response(waiting)
        with open_request(link, "afterwards", upstream.url, "x" * MIB) as frames:
            await serve_request(link, frames, upstream)


async def test_total_request_bytes_counts_bodies_that_await_an_answer(upstream):
    async with start_capped_provider(total_request_bytes=2 * MIB) as link:
        with open_request(link, "sent", upstream.url, "x" * MIB) as waiting:
            connection = await upstream.accept()
            await connection.read_request()
            with open_request(link, "past", upstream.url, "x" * MIB) as frames:
                assert "total_request_bytes" in await read_refusal(link, frames, 503)
            await connection.send(encode_response())
            assert (await link.read_response(waiting)).status == 200


@pytest.mark.parametrize("transport", ["http", "websocket"])
async def test_response_bytes(upstream, transport):
    chunk_data, sent = b"x" * 2**16, 0

    async def send_many(connection, data):
        nonlocal sent
        while sent < FLOOD:
            await connection.send(data)
            sent += len(chunk_data)

    async with start_capped_provider(response_bytes=len(chunk_data)) as link:
        with link.open_frames("flood") as frames:
            link.send_start("flood", upstream.url, transport=transport)
            link.send_chunk("flood", "hi")
            connection = await upstream.accept()
            await (
                connection.send(CHUNKED) if transport == "http" else connection.accept_websocket()
            )
            data = (
                encode_chunk(chunk_data)
                if transport == "http"
                else encode_frame(BINARY, chunk_data)
            )
            async with trio.open_nursery() as nursery:
                nursery.start_soon(send_many, connection, data)
                head = await frames.receive()
                # With the head unacknowledged, the provider stops reading and the sockets fill.
                seen = None
                while seen != (seen := sent):
                    await trio.sleep(0.2)
                assert sent < FLOOD / 4
                link.acknowledge_frame(head)
                for _ in range(20):
                    link.acknowledge_frame(last := await frames.receive())
                    assert 0 < len(decode_chunk_data(last)) <= len(chunk_data)
                nursery.cancel_scope.cancel()
            link.send_chunk("flood", cancel=True)
            await link.read_response(frames)


async def test_message_bytes_counts_every_fragment(upstream):
    async with start_capped_provider(message_bytes=1000) as link:
        with link.open_frames("socket") as frames:
            link.send_start("socket", upstream.url, transport="websocket")
            connection = await upstream.accept()
            await connection.accept_websocket()
            await send_ignoring_close(connection, b"\x02\x01x" + b"\x00\x01x" * 2000)
            assert "message_bytes=1000" in (await link.read_response(frames)).error


@pytest.mark.parametrize("coding", [*COMPRESSORS, "zstd, gzip"])
async def test_a_compression_bomb_streams_in_flat_memory(upstream, coding):
    data = b"x" * FLOOD
    for name in coding.split(", "):
        data = compress(name, data)
    assert len(data) < FLOOD / 500
    async with start_capped_provider() as link:
        with open_request(link, "bomb", upstream.url) as frames:
            await (await upstream.accept()).send(encode_response(data, content_encoding=coding))
            response = await link.read_response(frames)
    assert response.error is None
    assert (
        sum(chunk_data.count("x") for chunk_data in response.chunks) == len(response.body) == FLOOD
    )


@pytest.mark.parametrize("transport", ["http", "websocket"])
async def test_running_out_of_descriptors_fails_one_exchange(either_upstream, transport):
    async with start_capped_provider() as link:
        original_limit = link.process.rlimit(psutil.RLIMIT_NOFILE)
        link.process.rlimit(psutil.RLIMIT_NOFILE, (3, original_limit[1]))
        with open_request(link, "starved", either_upstream.url, transport=transport) as frames:
            response = await link.read_response(frames)
        assert response.status == 502
        link.process.rlimit(psutil.RLIMIT_NOFILE, original_limit)
        with open_request(link, "next", either_upstream.url, transport=transport) as frames:
            await serve_request(link, frames, either_upstream)
    assert "Too many open files" in response.error
