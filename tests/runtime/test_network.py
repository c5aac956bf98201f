"""An application's `network.*` callbacks: on the runtime alone, and through `inferwire-runtime`."""

import base64
import contextlib
import functools
import itertools
import re
import socket

import pytest
import trio

import inferwire
from inferwire import CallError, NetworkCallbacks, UpstreamError
from inferwire.forwarding.urls import parse_url
from tests.runtime.program import open_program
from tests.support.runtime import (
    TIMEOUT,
    Session,
    command,
    environment,
    open_stdio_runtime,
    open_tcp_runtime,
)

BOTH_CALLBACKS = {"resolveProxy": {}, "authenticateBasic": {}}
CHALLENGE = b'407 No\r\nProxy-Authenticate: Basic realm="the realm"'


class Proxy:
    """Rejects every request with `status`, and never connects anywhere."""

    def __init__(self):
        self.status = b"400 No"
        self.requests = []  # (request line, decoded Proxy-Authorization or None)

    async def serve(self, stream):
        with contextlib.suppress(trio.BrokenResourceError):
            async for data in stream:
                if line := re.match(rb"([A-Z]+ \S+) HTTP/1.1\r\n", data):
                    sent = re.search(rb"(?i)proxy-authorization: basic (\S+)", data)
                    self.requests.append((line[1].decode(), sent and base64.b64decode(sent[1])))
                    await stream.send_all(b"HTTP/1.1 %b\r\ncontent-length: 0\r\n\r\n" % self.status)


@pytest.fixture
async def proxies(nursery):
    """The application's proxy, and the environment's."""
    proxies = Proxy(), Proxy()
    for proxy in proxies:
        serve = functools.partial(trio.serve_tcp, proxy.serve, 0, host="127.0.0.1")
        [listener] = await nursery.start(serve)
        proxy.address = f"127.0.0.1:{listener.socket.getsockname()[1]}"
    return proxies


def make_proxy_environment(proxies):
    return dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), f"http://{proxies[1].address}")


@pytest.fixture(params=["alone", "provider"])
async def app(request, tmp_path, proxies):
    env = make_proxy_environment(proxies)
    if request.param == "alone":
        async with open_stdio_runtime(tmp_path, **env) as app:
            yield app
    else:
        async with open_program(tmp_path, "stdio", env=env) as (_, app):
            yield app


async def start_turn(app, url, transport="http"):
    await app.call("network.setProvider", BOTH_CALLBACKS)
    session = await Session.create(app, url, transport)
    await session.call("send", prompt="hi")


async def reply_to_callback(app, name, **reply):
    call = await app.take(lambda message: message.get("method") == f"network.{name}")
    await app.send({"id": call["id"], **reply})
    return call["params"]


async def wait_for_requests(proxy, count=1):
    with trio.fail_after(TIMEOUT):
        while len(proxy.requests) < count:
            await trio.sleep(0.01)
    return proxy.requests[:count]


@pytest.mark.parametrize(
    ("url", "transport", "resolved_url", "request_line"),
    [
        ("http://m.test:81/v1", "http", "http://m.test:81/v1/chat/completions", "POST {}"),
        ("https://m.test/v1", "websocket", "https://m.test/", "CONNECT m.test:443"),
    ],
)
async def test_the_first_reachable_proxy_is_used(
    app, proxies, url, transport, resolved_url, request_line
):
    selected, default = proxies
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        refusing = f"127.0.0.1:{unused.getsockname()[1]}"
        answer = f"SOCKS {default.address}; PROXY {refusing};proxy {selected.address}"
        await start_turn(app, url, transport)
        params = await reply_to_callback(app, "resolveProxy", result={"proxy": answer})
        assert params == {"url": resolved_url}
        assert await wait_for_requests(selected) == [(request_line.format(resolved_url), None)]
    assert not default.requests


async def test_a_failed_callback_sends_nothing_and_an_empty_one_selects_the_default(app, proxies):
    await start_turn(app, "http://m.test/v1")
    await reply_to_callback(app, "resolveProxy", error={"code": 1, "message": "failed"})
    retry = await app.take(lambda message: message.get("method") == "network.resolveProxy")
    assert not proxies[1].requests
    await app.send({"id": retry["id"], "result": {}})
    await wait_for_requests(proxies[1])


async def test_a_basic_challenge_is_answered_by_the_application(app, proxies):
    proxy = proxies[0]
    proxy.status = CHALLENGE
    await start_turn(app, "https://m.test/v1")
    await reply_to_callback(app, "resolveProxy", result={"proxy": f"PROXY {proxy.address}"})
    for index in range(3):
        result = {"username": f"u{index}", "password": "é"}
        assert await reply_to_callback(app, "authenticateBasic", result=result) == {
            "proxy": f"http://{proxy.address}",
            "realm": "the realm",
            "previousRejected": index > 0,
        }
    with trio.fail_after(TIMEOUT):
        while len(sent := [userinfo for _, userinfo in proxy.requests if userinfo]) < 3:
            await trio.sleep(0.01)
    assert sent == [f"u{index}:é".encode() for index in range(3)]


async def test_on_tcp_the_registration_is_invisible_to_other_connections(tmp_path):
    async with (
        open_tcp_runtime(tmp_path) as runtime,
        runtime.connect() as provider,
        runtime.connect() as application,
    ):
        await provider.call("llmInference.setProvider")
        await application.call("network.setProvider", BOTH_CALLBACKS)
        await provider.call("ping")
    assert [message for message in provider.received if "method" in message] == []


def make_callbacks(*results):
    """Return callbacks that yield `results` in turn, and the list of the params that they get."""
    calls, remaining = [], itertools.cycle(results)

    async def callback(params):
        calls.append(params)
        await trio.lowlevel.checkpoint()
        if isinstance(result := next(remaining), Exception):
            raise result
        return result

    return NetworkCallbacks(resolve_proxy=callback, authenticate_basic=callback), calls


async def test_a_link_that_owns_the_runtime_uses_its_callbacks_or_its_environment(
    tmp_path, proxies
):
    env = environment(tmp_path, **make_proxy_environment(proxies))
    async with inferwire.spawn(command("--stdio"), env=env, cwd=tmp_path) as link:
        for proxy, result in zip(proxies, [f"PROXY {proxies[0].address}", None], strict=True):
            link.proxy_resolver, _ = make_callbacks({"proxy": result})
            await (await Session.create(link, "http://m.test/v1")).call("send", prompt="hi")
            await wait_for_requests(proxy)


async def test_answers_are_cached_briefly_and_loopback_is_never_resolved(autojump_clock):
    callbacks, calls = make_callbacks({"proxy": "HTTPS [::1]:8; DIRECT"})
    for host in ("localhost", "127.0.0.2", "[::1]"):
        assert await callbacks.resolve_proxy(f"http://{host}/") is None
    for delay in (0, 1, 10):
        await trio.sleep(delay)
        routes = await callbacks.resolve_proxy("wss://user:key@m.test:8/path?key#fragment")
        assert routes == [parse_url("https://[::1]:8"), None]
    assert calls == [{"url": "https://m.test:8/"}] * 2


@pytest.mark.parametrize(
    "result", [{"proxy": "SOCKS a:1"}, {"proxy": "PROXY a:b"}, {"proxy": 0}, [], CallError({})]
)
async def test_an_unusable_answer_fails_the_request(result):
    with pytest.raises(UpstreamError, match=r"network\.resolveProxy"):
        await make_callbacks(result)[0].resolve_proxy("http://m.test/")


async def test_concurrent_challenges_share_one_answer_until_it_is_rejected():
    callbacks, calls = make_callbacks({"username": "a"}, {"username": "b:c"})
    proxy = parse_url("http://p.test")
    async with trio.open_nursery() as nursery:
        for _ in range(3):
            nursery.start_soon(callbacks.authenticate, proxy, None, None)
    assert callbacks.get_authorization(proxy) == b"Basic YTo="
    assert await callbacks.authenticate(proxy, None, b"Basic YTo=") is None
    assert callbacks.get_authorization(proxy) is None
    assert [call["previousRejected"] for call in calls] == [False, True]
