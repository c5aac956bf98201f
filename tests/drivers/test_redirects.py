import pytest

from tests.drivers.provider import assert_round_trip, open_provider, send_request, start_request
from tests.support.upstream import CHUNKED, encode_response


async def send_redirect(connection, location, status=307):
    await connection.read_request()
    await connection.send(encode_response(status=status, location=location))


@pytest.mark.parametrize("transport", ["http", "websocket"])
@pytest.mark.parametrize(
    "location", ["http://model.test:81/", "//other.test/", "https://model.test:80/", "ws:/a", "/é"]
)
async def test_a_redirect_that_leaves_the_origin_is_relayed(upstream, location, transport):
    names = dict.fromkeys([("model.test", 80), ("model.test", 81), ("other.test", 80)], upstream)
    async with open_provider(names=names) as runtime:
        request = await send_request(runtime, "http://model.test/", transport=transport)
        await send_redirect(await upstream.accept(), location)
        response = await request.finished()
    assert (response.status, response.error) == (307, None)
    assert not upstream.has_pending_connection


@pytest.mark.parametrize(
    ("location", "target"),
    [
        ("c", "/a/c"),
        ("../../c", "/c"),
        ("?r", "/a/b?r"),
        ("#part", "/a/b?q"),
        ("//model.test/c", "/c"),
        ("HTTP://MODEL.TEST:80/c", "/c"),
        ("/c d", "/c%20d"),
        ("/c\r\nlocation: /d", "/c"),
    ],
)
async def test_a_location_is_relative_to_the_request(upstream, location, target):
    async with open_provider(names={("model.test", 80): upstream}) as runtime:
        await send_request(runtime, "http://model.test/a/b?q", headers={"x-key": "k"})
        connection = await upstream.accept()
        await send_redirect(connection, location)
        seen = await connection.read_request()
    assert (seen.line, seen.headers["x-key"]) == (f"POST {target} HTTP/1.1", "k")


@pytest.mark.parametrize("location", ["http://[", "http://a:b/"])
async def test_a_location_that_cannot_be_followed(upstream, location):
    async with open_provider() as runtime:
        request = await send_request(runtime, upstream.url)
        await send_redirect(await upstream.accept(), location)
        response = await request.finished()
    assert response.status == 502
    assert "redirected" in response.error


async def test_userinfo_survives_a_redirect_and_stays_out_of_the_referer(upstream):
    async with open_provider() as runtime:
        await send_request(runtime, f"http://a:b@{upstream.address}/")
        connection = await upstream.accept()
        await send_redirect(connection, f"//c:d@{upstream.address}/there")
        headers = (await connection.read_request()).headers
    assert (headers["authorization"], headers["referer"]) == ("Basic YTpi", upstream.url)


async def test_a_redirect_does_not_wait_for_its_own_body(upstream):
    async with open_provider() as runtime:
        _, connection = await start_request(runtime, upstream)
        await connection.send(CHUNKED.replace(b"200 OK", b"307 X\r\nlocation: /there"))
        assert (await (await upstream.accept()).read_request()).body == b"hi"
        assert await connection.read_until_closed() == b""


async def test_a_redirect_in_the_middle_of_an_upload(upstream):
    async with open_provider() as runtime:
        request = await runtime.start(upstream.url)
        await request.send("one ")
        first = await upstream.accept()
        await first.read_head()
        assert await first.read_chunk() == b"one "
        await first.send(encode_response(status=308, location="/there"))
        second = await upstream.accept()
        await request.send("two", end=True)
        assert (await second.read_request()).body == b"one two"
        assert await first.read_until_closed() == b""


@pytest.mark.parametrize("hops", [20, 21])
async def test_redirects(upstream, hops):
    async with open_provider() as runtime:
        connection = await assert_round_trip(runtime, upstream)
        request = await send_request(runtime, upstream.url)
        for hop in range(hops):
            await send_redirect(connection, f"/{hop}")
        if hops == 20:
            await connection.read_request()
            await connection.send(encode_response(b"there"))
            assert (await request.finished()).body == b"there"
        else:
            assert "redirects=20" in (await request.finished()).error
        await assert_round_trip(runtime, upstream, connection)
