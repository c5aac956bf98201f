import pytest

from tests.drivers.provider import assert_round_trip, open_provider, send_request
from tests.support.upstream import ScriptedServer


@pytest.mark.parametrize("transport", ["http", "websocket"])
async def test_ipv6(transport):
    with ScriptedServer(host="::1") as upstream:
        async with open_provider() as runtime:
            await send_request(runtime, upstream.url, transport=transport)
            seen = await (await upstream.accept()).read_head()
    assert seen.headers["host"] == f"[::1]:{upstream.port}"


@pytest.mark.parametrize("transport", ["http", "websocket"])
@pytest.mark.parametrize(
    ("url", "host", "target"),
    [
        ("http://model.test", "model.test", "/"),
        ("HTTP://MODEL.test:80?A=b", "model.test", "/?A=b"),
        ("http://model.test:/a?", "model.test", "/a?"),
        ("http://model.test:443/a#b?c", "model.test:443", "/a"),
        ("http://model.test//a/../%2f;b=[c]|", "model.test", "//%2f;b=[c]|"),
        ("http://model.test\\a/%2E/{b}/..?'{", "model.test", "/a/?%27{"),
        ("http://model.test/é 😀?é", "model.test", "/%C3%A9%20%F0%9F%98%80?%C3%A9"),
        ("http://my_model.test/", "my_model.test", "/"),
        ("http://Straße.test/", "xn--strae-oqa.test", "/"),
    ],
)
async def test_what_the_server_sees(upstream, url, host, target, transport):
    name, _, port = host.partition(":")
    async with open_provider(names={(name, int(port or 80)): upstream}) as runtime:
        await send_request(runtime, url, method="GET", transport=transport)
        seen = await (await upstream.accept()).read_head()
    assert (seen.headers["host"], seen.line) == (host, f"GET {target} HTTP/1.1")


@pytest.mark.parametrize(
    ("userinfo", "headers", "expected"),
    [
        ("a:b%40", {}, "Basic YTpiQA=="),
        ("a", {}, "Basic YTo="),
        (":b", {}, "Basic OmI="),
        ("a:b", {"authorization": "Bearer key"}, "Bearer key"),
    ],
)
async def test_userinfo_becomes_a_header(upstream, userinfo, headers, expected):
    async with open_provider() as runtime:
        await send_request(runtime, f"http://{userinfo}@{upstream.address}/", headers=headers)
        seen = await (await upstream.accept()).read_head()
    assert (seen.headers["host"], seen.headers["authorization"]) == (upstream.address, expected)


@pytest.mark.parametrize(
    "url",
    [
        "http://model.test:65536/",
        "http://model.test:-1/",
        "http://model.test:port/",
        "http://:80/",
        "http://[::1/",
        "http://[model.test]/",
        "http://model..test/",
        "http://model test/",
        f"http://{'a' * 64}.test/",
        "http://☃.test/",
        "ws://model.test/",
    ],
)
async def test_a_url_that_can_never_work_is_not_retried(upstream, url):
    async with open_provider() as runtime:
        response = await runtime.request(url)
        await assert_round_trip(runtime, upstream)
    assert (response.status, response.error) == (400, None)
    assert "URL" in response.json()["error"]["message"]


async def test_an_unknown_name_may_be_retried():
    async with open_provider() as runtime:
        response = await runtime.request("http://nowhere.test/")
    assert response.status == 502
    assert "nowhere.test:80" in response.error
    assert "no such name" in response.error
