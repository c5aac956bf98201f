import datetime
import importlib
import ssl
import sys
from types import SimpleNamespace

import pytest
import trustme

from inferwire.http_client import tls
from tests.drivers.provider import (
    assert_round_trip,
    open_provider,
    open_websocket,
    send_request,
    start_request,
)
from tests.support.upstream import (
    CHUNKED,
    TEXT,
    ScriptedServer,
    encode_chunk,
    encode_frame,
    encode_response,
    make_tls_context,
)

EXPIRED_AT = datetime.datetime(2001, 1, 1)
BAD_CERTIFICATES = {
    "unable to get local issuer": lambda ca: trustme.CA().issue_cert("model.test"),
    "Hostname mismatch": lambda ca: ca.issue_cert("other.test", common_name="model.test"),
    "has expired": lambda ca: ca.issue_cert("model.test", not_after=EXPIRED_AT),
}


@pytest.mark.parametrize("transport", ["http", "websocket"])
@pytest.mark.parametrize("cause", BAD_CERTIFICATES)
async def test_a_bad_certificate_is_named_and_gets_no_request(trusted, cause, transport):
    with ScriptedServer(BAD_CERTIFICATES[cause](trusted)) as server:
        async with open_provider(names={("model.test", 443): server}) as runtime:
            request = await send_request(runtime, "https://model.test/", transport=transport)
            assert await (await server.accept()).read_until_closed() == b""
            response = await request.finished()
    assert response.status == 502
    assert "model.test:443" in response.error
    assert cause in response.error


async def test_an_authority_counts_only_if_it_is_named(secure_upstream, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    async with open_provider() as runtime:
        request = await send_request(runtime, secure_upstream.url)
        await secure_upstream.accept()
        assert "certificate verify failed" in (await request.finished()).error


@pytest.mark.parametrize(
    "save",
    [
        lambda pem: b"\xef\xbb\xbf" + pem,
        lambda pem: pem.replace(b"\n", b"\r\n"),
        lambda pem: trustme.CA().cert_pem.bytes() + b"\n\n# The gateway\n" + pem,
    ],
    ids=["bom", "crlf", "bundle"],
)
async def test_the_file_of_authorities_as_people_save_it(secure_upstream, tmp_path, save):
    path = tmp_path / "authority.pem"
    path.write_bytes(save(path.read_bytes()))
    async with open_provider() as runtime:
        await assert_round_trip(runtime, secure_upstream)


@pytest.mark.parametrize(
    ("host", "name"),
    [("model.test", "model.test"), ("127.0.0.1", None)],
)
async def test_the_handshake_names_the_server_and_http_1_1(secure_upstream, host, name):
    asked = []
    secure_upstream.tls.sni_callback = lambda _, name, __: asked.append(name)
    secure_upstream.tls.set_alpn_protocols(["h2", "http/1.1"])
    port = secure_upstream.port
    async with open_provider(names={(host, port): secure_upstream}) as runtime:
        connection = await assert_round_trip(
            runtime, secure_upstream, url=f"https://{host}:{port}/"
        )
        assert connection.stream.selected_alpn_protocol() == "http/1.1"
    assert asked == [name]


async def test_a_server_that_does_not_speak_tls(upstream):
    async with open_provider() as runtime:
        request = await send_request(runtime, f"https://{upstream.address}/")
        await (await upstream.accept()).send(encode_response(status=400))
        response = await request.finished()
    assert response.status == 502
    assert "SSL" in response.error


@pytest.mark.parametrize(
    ("response", "complete"),
    [
        (encode_response(b"data"), True),
        (CHUNKED + encode_chunk(b"data") + encode_chunk(b""), True),
        (b"HTTP/1.1 200 OK\r\n\r\ndata", True),
        (encode_response(b"data and more")[:-9], False),
        (CHUNKED + encode_chunk(b"data"), False),
    ],
    ids=["length", "chunked", "until-close", "short-length", "short-chunked"],
)
async def test_without_close_notify_the_framing_decides(secure_upstream, response, complete):
    async with open_provider() as runtime:
        request, connection = await start_request(runtime, secure_upstream)
        await connection.send(response)
        connection.close()
        result = await request.finished()
    assert (result.body, result.error is None) == (b"data", complete)


async def test_a_reset_is_not_the_end_of_a_body(secure_upstream):
    async with open_provider() as runtime:
        request, connection = await start_request(runtime, secure_upstream)
        await connection.send(b"HTTP/1.1 200 OK\r\n\r\ndata")
        assert await request.receive() == "data"
        connection.reset()
        assert "reset" in (await request.finished()).error


async def test_a_damaged_record_is_an_error(secure_upstream):
    async with open_provider() as runtime:
        request, connection = await start_request(runtime, secure_upstream)
        await connection.send(b"HTTP/1.1 200 OK\r\n\r\ndata")
        connection.socket.send(b"\x17\x03\x03\x00\x20" + bytes(32))
        response = await request.finished()
    assert response.body == b"data"
    assert "SSL" in response.error


@pytest.mark.parametrize("attempt", range(5))  # The order of the reader and the writer is random.
async def test_a_refusal_survives_the_failed_upload(either_upstream, attempt):
    async with open_provider() as runtime:
        request = await runtime.start(either_upstream.url)
        await request.send("x")
        connection = await either_upstream.accept()
        await connection.read_head()
        await request.send("x" * 2**23)
        await connection.read(2**10)
        await connection.send(encode_response(b"too large", 413, connection="close"))
        connection.reset()
        response = await request.finished()
    assert (response.status, response.body, response.error) == (413, b"too large", None)


async def test_wss(secure_upstream):
    async with open_provider() as runtime:
        request, connection = await open_websocket(runtime, secure_upstream)
        await request.send("ask")
        assert await connection.read_frame() == (TEXT, b"ask")
        await connection.send(encode_frame(TEXT, b"answer"))
        connection.close()
        response = await request.finished()
    assert (response.chunks, response.error_code) == (["answer"], "1006")


@pytest.mark.parametrize("platform", ["linux", "darwin"])
@pytest.mark.parametrize("variable", ["NODE_EXTRA_CA_CERTS", "CURL_CA_BUNDLE", "SSL_CERT_DIR"])
def test_the_variables_add_to_each_other(authority, tmp_path, monkeypatch, variable, platform):
    """truststore picks its backend at import, so with "darwin" it still runs on this system."""
    importlib.import_module("truststore")
    authority.cert_pem.write_to_path(path := tmp_path / "corporate.pem")
    trustme.CA().cert_pem.write_to_path(other := tmp_path / "other.txt")
    value = tmp_path if variable == "SSL_CERT_DIR" else path
    monkeypatch.setattr(tls, "sys", SimpleNamespace(platform=platform))
    context = tls.create_tls_context({variable: str(value), "SSL_CERT_FILE": str(other)})
    client, server = (ssl.MemoryBIO(), ssl.MemoryBIO())
    peers = [
        context.wrap_bio(client, server, server_hostname="model.test"),
        make_tls_context(authority.issue_cert("model.test")).wrap_bio(server, client, True),
    ]
    for peer in peers:
        with pytest.raises(ssl.SSLWantReadError):
            peer.do_handshake()
    peers[0].do_handshake()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems keep their store")
@pytest.mark.parametrize("variable", tls.CA_VARIABLES)
def test_only_openssls_variables_replace_the_system_store(variable):
    count = tls.create_tls_context({variable: "missing"}).cert_store_stats()["x509_ca"]
    assert (count == 0) == variable.startswith("SSL_")
