import base64
import os

import pytest

from inferwire.http_client.settings import merge_child_environment, read_configured_proxy
from tests.drivers.provider import assert_round_trip, open_provider, send_request
from tests.support.upstream import (
    TEXT,
    ScriptedServer,
    encode_frame,
    encode_response,
    make_tls_context,
)

ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"
USERINFO = "ann:p%40ss%3Aw0rd-7c1e"
BASIC = "Basic " + base64.b64encode(b"ann:p@ss:w0rd-7c1e").decode()


@pytest.fixture
def proxy():
    with ScriptedServer() as server:
        yield server


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("HTTP_PROXY", "http://{}"),
        ("http_proxy", "http://{}/"),
        ("HTTP_PROXY", "HTTP://{}"),
        ("HTTPS_PROXY", "http://{}"),
        ("HTTP_PROXY", "{}"),
        ("HTTP_PROXY", " http://{}\r"),
        ("HTTP_PROXY", "socks5://{}"),
    ],
)
async def test_plain_http_goes_to_the_proxy_whole(proxy, monkeypatch, variable, value):
    monkeypatch.setenv(variable, value.format(proxy.address))
    async with open_provider() as runtime:
        request = await send_request(runtime, "http://model.test:81/v1?a=b#c")
        connection = await proxy.accept()
        seen = await connection.read_request()
        await connection.send(encode_response(b"ok"))
        assert (await request.finished()).body == b"ok"
    assert seen.line == "POST http://model.test:81/v1?a=b HTTP/1.1"
    assert seen.headers["host"] == "model.test:81"
    assert "proxy-authorization" not in seen.headers


async def test_lower_case_wins(proxy, upstream, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", upstream.url)
    monkeypatch.setenv("http_proxy", proxy.url)
    async with open_provider() as runtime:
        await assert_round_trip(runtime, proxy, url="http://model.test/")


@pytest.mark.parametrize(
    ("variable", "value"), [("HTTP_PROXY", " "), ("ALL_PROXY", "{}"), ("Http_Proxy", "{}")]
)
async def test_variables_that_the_runtime_ignores(proxy, upstream, monkeypatch, variable, value):
    monkeypatch.setenv(variable, value.format(proxy.url))
    async with open_provider() as runtime:
        await assert_round_trip(runtime, upstream)


async def test_plain_http_carries_both_credentials(proxy, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"http://{USERINFO}@{proxy.address}")
    headers = {"authorization": "Bearer key"}
    async with open_provider() as runtime:
        await send_request(runtime, "http://model.test/", headers=headers)
        seen = await (await proxy.accept()).read_request()
    assert seen.headers["proxy-authorization"] == BASIC
    assert seen.headers["authorization"] == "Bearer key"


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_a_tunnel_keeps_each_credential_to_its_owner(trusted, monkeypatch, scheme):
    with ScriptedServer(trusted.issue_cert("127.0.0.1") if scheme == "https" else None) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"{scheme}://{USERINFO}@{proxy.address}")
        async with open_provider() as runtime:
            request = await send_request(
                runtime, "https://model.test/v1", headers={"x-api-key": "key"}
            )
            connection = await proxy.accept()
            outer = await connection.read_head()
            # RFC 9110, section 9.3.6: a client ignores this length.
            await connection.send(b"HTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\n")
            await connection.start_tls(make_tls_context(trusted.issue_cert("model.test")))
            inner = await connection.read_request()
            await connection.send(encode_response(b"ok"))
            assert (await request.finished()).body == b"ok"
            await assert_round_trip(runtime, proxy, connection, url="https://model.test/again")
    assert outer.line == "CONNECT model.test:443 HTTP/1.1"
    assert outer.headers == {"host": "model.test:443", "proxy-authorization": BASIC}
    assert inner.line == "POST /v1 HTTP/1.1"
    assert inner.headers["x-api-key"] == "key"
    assert "proxy-authorization" not in inner.headers


async def test_the_certificate_in_a_tunnel_must_be_the_upstreams(proxy, trusted, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", proxy.url)
    async with open_provider() as runtime:
        request = await send_request(runtime, "https://model.test/")
        connection = await proxy.accept()
        await connection.read_head()
        await connection.send(ESTABLISHED)
        await connection.start_tls(make_tls_context(trusted.issue_cert("127.0.0.1")))
        assert "Hostname mismatch" in (await request.finished()).error


@pytest.mark.parametrize("secure", [False, True])
async def test_only_a_secure_websocket_is_tunnelled(proxy, trusted, monkeypatch, secure):
    monkeypatch.setenv("HTTP_PROXY", f"{USERINFO}@{proxy.address}")
    async with open_provider() as runtime:
        url = "wss://model.test/" if secure else "ws://model.test/"
        request = await runtime.start(url, transport="websocket")
        connection = await proxy.accept()
        if secure:
            assert (await connection.read_head()).line == "CONNECT model.test:443 HTTP/1.1"
            await connection.send(ESTABLISHED)
            await connection.start_tls(make_tls_context(trusted.issue_cert("model.test")))
        seen = await connection.accept_websocket()
        assert seen.line == ("GET / HTTP/1.1" if secure else "GET http://model.test/ HTTP/1.1")
        assert seen.headers.get("proxy-authorization") == (None if secure else BASIC)
        await connection.send(encode_frame(TEXT, b"hello"))
        assert await request.receive() == "hello"


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (encode_response(b"who?", 407), "407"),
        (b"", "closed"),
        (b"SSH-2.0\r\n\r\n", "not valid HTTP"),
    ],
    ids=["407", "closed", "garbage"],
)
async def test_a_failed_tunnel_names_the_proxy(proxy, monkeypatch, caplog, response, cause):
    monkeypatch.setenv("HTTPS_PROXY", f"http://{USERINFO}@{proxy.address}")
    async with open_provider() as runtime:
        request = await send_request(runtime, "https://model.test/")
        connection = await proxy.accept()
        await connection.read_head()
        await connection.send(response)
        connection.close()
        result = await request.finished()
    assert result.status == 502
    assert cause in result.error
    assert f"proxy {proxy.address}" in result.error
    assert "w0rd" not in result.error + caplog.text


async def test_an_unreachable_proxy_is_not_bypassed(upstream, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "http://nowhere.test:3128")
    async with open_provider() as runtime:
        assert "proxy nowhere.test:3128" in (await runtime.request(upstream.url)).error
    assert not upstream.has_pending_connection


@pytest.mark.parametrize(
    "value", ["ftp://ann:w0rd@proxy.test", "http://ann:w0rd/x@proxy.test", "http://", "a b"]
)
async def test_an_unusable_setting_is_named_and_not_bypassed(upstream, monkeypatch, value):
    monkeypatch.setenv("HTTP_PROXY", value)
    async with open_provider() as runtime:
        response = await runtime.request(upstream.url)
    assert response.status == 400
    assert b"HTTP_PROXY" in response.body
    assert b"w0rd" not in response.body
    assert not upstream.has_pending_connection


@pytest.mark.parametrize(
    ("setting", "host", "direct"),
    [
        ("*", "api.model.test", True),
        ("model.test", "model.test", True),
        ("model.test", "api.model.test", True),
        (".model.test", "api.model.test", True),
        (".model.test", "model.test", True),
        ("*.model.test", "api.model.test", True),
        ("MODEL.Test", "model.TEST", True),
        ("model.test.", "model.test", False),
        ("model.test", "model.test.", False),
        ("a.test, b.test ,,model.test", "model.test", True),
        ("a.test model.test", "model.test", False),
        ("model.test:{port}", "api.model.test", True),
        ("127.0.0.1", "127.0.0.1", True),
        ("127.0.0.1:{port}", "127.0.0.1", True),
        ("localhost,127.0.0.0/8", "127.0.0.1", True),
        ("::1", "[::1]", True),
        ("[::1]", "[::1]", True),
        ("[::1]:{port}", "[::1]", False),
        ("0:0:0:0:0:0:0:1", "[::1]", True),
        ("model.test", "mymodel.test", False),
        ("model.test", "model.test.evil.test", False),
        ("api.model.test", "model.test", False),
        ("model.test:1", "model.test", False),
        (",", "model.test", False),
        (".", "model.test.", False),
        ("0.0.1", "127.0.0.1", True),
        ("127.1.0.0/16,::1", "127.0.0.1", False),
    ],
)
async def test_no_proxy(proxy, monkeypatch, setting, host, direct):
    with ScriptedServer(host="::1" if host == "[::1]" else "127.0.0.1") as upstream:
        port = upstream.port
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        monkeypatch.setenv("NO_PROXY", setting.format(port=port))
        async with open_provider(names={(host.lower(), port): upstream}) as runtime:
            await assert_round_trip(
                runtime, upstream if direct else proxy, url=f"http://{host}:{port}/"
            )


@pytest.mark.parametrize(
    "text",
    [
        '{"proxyUrl": "URL"}',
        '\ufeff// "proxyUrl": "old"\r\n{"a": {"proxyUrl": "x"}, /* } */ "proxyUrl" : "URL",\r\n}',
    ],
)
async def test_the_proxy_of_the_runtimes_settings(proxy, monkeypatch, tmp_path, text):
    (tmp_path / "settings.json").write_bytes(text.replace("URL", proxy.url).encode())
    monkeypatch.setenv("COPILOT_HOME", str(tmp_path))
    async with open_provider() as runtime:
        await assert_round_trip(runtime, proxy, url="http://model.test/")


@pytest.mark.parametrize(
    ("child", "expected"),
    [
        ({}, {"HTTPS_PROXY": "parent", "no_proxy": "*", "SSL_CERT_FILE": "/parent.pem"}),
        (
            {"HTTP_PROXY": "child", "NODE_EXTRA_CA_CERTS": "ca.pem"},
            {"HTTP_PROXY": "child", "NODE_EXTRA_CA_CERTS": os.path.join("cwd", "ca.pem")},
        ),
    ],
)
def test_a_spawned_runtimes_settings_apply_as_a_whole(monkeypatch, tmp_path, child, expected):
    parent = {"HTTPS_PROXY": "parent", "no_proxy": "*", "SSL_CERT_FILE": "/parent.pem"}
    monkeypatch.setattr(os, "environ", parent | {"HOME": str(tmp_path)})
    assert merge_child_environment(child, "cwd") == expected


def test_the_working_directory_never_chooses_the_proxy(monkeypatch, tmp_path):
    (tmp_path / ".copilot").mkdir()
    (tmp_path / ".copilot/settings.json").write_text('{"proxyUrl": "http://from-a-checkout"}')
    monkeypatch.chdir(tmp_path)
    assert read_configured_proxy({}) != read_configured_proxy({"HOME": "."})
