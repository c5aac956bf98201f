import gzip
import random
import zlib

import pytest
import trio.testing

from tests.drivers.codings import COMPRESSORS, compress
from tests.drivers.provider import open_provider, send_request, start_request
from tests.support.upstream import CHUNKED, encode_chunk, encode_response

TEXT = "".join(f"data: {n} é😀\n\n" for n in range(40)).encode()


async def fetch_encoded(upstream, coding, *chunks):
    async with open_provider() as runtime:
        request, connection = await start_request(runtime, upstream)
        await connection.send(CHUNKED[:-2] + f"content-encoding: {coding}\r\n\r\n".encode())
        for chunk in (*chunks, b""):
            await connection.send(encode_chunk(chunk))
            await trio.testing.wait_all_tasks_blocked()
        return await request.finished()


@pytest.mark.parametrize("coding", COMPRESSORS)
async def test_a_byte_at_a_time(upstream, coding):
    data = compress(coding, TEXT)
    response = await fetch_encoded(upstream, coding, *(bytes([byte]) for byte in data))
    assert (response.body, response.error) == (TEXT, None)


@pytest.mark.parametrize("coding", COMPRESSORS)
@pytest.mark.parametrize("size", [0, 2**18, 2**18 + 1, 3 * 2**20])
async def test_a_body_that_expands_past_one_chunk(upstream, coding, size):
    body = (random.Random(size).randbytes(1000) * (size // 1000 + 1))[:size]
    response = await fetch_encoded(upstream, coding, compress(coding, body))
    assert response.error is None
    assert response.body == body


@pytest.mark.parametrize("coding", ["gzip", "zstd"])
async def test_several_streams_in_one_body(upstream, coding):
    data = b"".join(compress(coding, part) for part in (b"one ", b"", b"two"))
    response = await fetch_encoded(upstream, coding, data, compress(coding, b" three"))
    assert (response.body, response.error) == (b"one two three", None)


@pytest.mark.parametrize(
    ("coding", "data"),
    [
        ("deflate", zlib.compress(TEXT, wbits=-15)),
        ("X-GZip", gzip.compress(TEXT)),
        ("identity, , gzip", gzip.compress(TEXT)),
        ("br\r\ncontent-encoding: zstd", compress("zstd", compress("br", TEXT))),
    ],
    ids=["raw-deflate", "x-gzip", "identity", "two-lines"],
)
async def test_coding_name_variants(upstream, coding, data):
    response = await fetch_encoded(upstream, coding, data)
    assert (response.body, response.error) == (TEXT, None)
    assert "content-encoding" not in response.headers


@pytest.mark.parametrize("coding", COMPRESSORS)
@pytest.mark.parametrize("damage", ["truncated", "corrupt"])
async def test_a_damaged_body_names_its_coding(upstream, coding, damage):
    data = compress(coding, TEXT)
    response = await fetch_encoded(
        upstream, coding, data[:-1] if damage == "truncated" else b"\xff" * 20
    )
    assert f"{coding} body is {damage}" in response.error
    assert TEXT.startswith(response.body)


@pytest.mark.parametrize("layers", [5, 6])
async def test_at_most_five_codings(upstream, layers):
    data = TEXT
    for _ in range(layers):
        data = gzip.compress(data)
    async with open_provider() as runtime:
        request = await send_request(runtime, upstream.url)
        connection = await upstream.accept()
        await connection.send(encode_response(data, content_encoding="gzip," * layers))
        response = await request.finished()
    if layers == 5:
        assert (response.body, response.error) == (TEXT, None)
    else:
        assert "more than 5 codings" in response.error


async def test_a_body_that_expands_to_nothing_can_be_cancelled(upstream):
    # Inside one read: 20 MiB of empty deflate blocks, and then a word.
    empty_blocks = b"\0\0\0\xff\xff" * 2**22
    data = gzip.compress(empty_blocks + zlib.compress(b"done", wbits=-15))
    async with open_provider() as runtime:
        request = await send_request(runtime, upstream.url)
        await (await upstream.accept()).send(
            encode_response(data, content_encoding="deflate, gzip")
        )
        await request.head()
        await request.cancel()
        response = await request.finished()
    assert (response.body, response.error_code) == (b"", "cancelled")


@pytest.mark.parametrize(
    ("coding", "data"),
    [
        ("GZIP", TEXT),
        ("x-gzip", TEXT),
        ("utf-8", TEXT),
        ("br\r\ncontent-encoding: br", compress("br", TEXT)),
        ("gzip\r\ncontent-encoding: utf-8", compress("gzip", TEXT)),
        ("gzip, gzip", compress("gzip", TEXT)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_mislabelled_body_that_is_readable(upstream, coding, data):
    response = await fetch_encoded(upstream, coding, data)
    assert (response.body, response.error) == (TEXT, None)


@pytest.mark.parametrize("coding", ["gzip", "deflate"])
async def test_the_data_before_a_wrong_checksum_is_delivered(upstream, coding):
    response = await fetch_encoded(upstream, coding, compress(coding, TEXT)[:-4] + b"????")
    assert (response.body, "corrupt" in response.error) == (TEXT, True)


@pytest.mark.parametrize(
    ("status", "expected"), [(403, "refus\ufffd".encode()), (200, b"refus\xe9")]
)
async def test_only_an_error_page_is_made_valid_utf_8(upstream, status, expected):
    async with open_provider() as runtime:
        request = await send_request(runtime, upstream.url)
        await (await upstream.accept()).send(encode_response(b"refus\xe9", status))
        response = await request.finished()
    assert (response.status, response.body, response.error) == (status, expected, None)
