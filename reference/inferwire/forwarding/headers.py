"""Filters the headers that cross the provider, and converts them to and from HTTP/1.1 fields."""

from collections.abc import Iterable

from ..core import Headers, Transport
from .decompression import get_accept_encoding
from .urls import Url

# The runtime sends every configured header, hop-by-hop ones included. These are the exceptions:
# the provider frames the body, and makes the WebSocket handshake.
_FRAMING_HEADERS = frozenset({"content-length", "transfer-encoding"})
_EXCLUDED_REQUEST_HEADERS = {
    Transport.HTTP: _FRAMING_HEADERS,
    Transport.WEBSOCKET: _FRAMING_HEADERS
    | {"connection", "upgrade"}
    | {f"sec-websocket-{name}" for name in ("key", "version", "extensions", "protocol")},
}
# RFC 9110, sections 7.6.1 and 11.7: these apply to one connection, or to one proxy.
_HOP_BY_HOP = frozenset(
    {
        "connection",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    }
)


def build_request_headers(
    headers: Headers, url: Url, transport: Transport = Transport.HTTP
) -> list[tuple[bytes, bytes]]:
    """Return the fields to send, with `host` first and without those that frame the request.

    Args:
        headers: The request's headers.
        url: The request's URL, which gives the default `host` and `authorization`.
        transport: For WEBSOCKET, the headers of the handshake itself are left out too.
    """
    excluded = _EXCLUDED_REQUEST_HEADERS[transport]
    host = headers["host"][0] if "host" in headers else url.origin.host_header
    fields = [(b"host", host.strip(" \t").encode())]
    fields += [
        (name.encode(), value.strip(" \t").encode())
        for name, values in headers.items()
        if name not in excluded and name != "host"
        for value in values
    ]
    if url.authorization and "authorization" not in headers:
        fields.append((b"authorization", url.authorization))
    if "accept" not in headers:
        fields.append((b"accept", b"*/*"))
    if "accept-encoding" not in headers:
        fields.append((b"accept-encoding", get_accept_encoding()))
    return fields


def filter_response_headers(fields: Iterable[tuple[bytes, bytes]]) -> Headers:
    """Return the end-to-end headers among a response's raw `fields`."""
    headers: Headers = {}
    for name, value in fields:
        headers.setdefault(name.decode().lower(), []).append(value.decode("latin-1"))
    if "transfer-encoding" in headers:
        headers.pop("content-length", None)  # RFC 9112, section 6.3: it is overridden.
    named = [token.strip() for token in ",".join(headers.get("connection", ())).lower().split(",")]
    return {
        name: values
        for name, values in headers.items()
        if name not in _HOP_BY_HOP and (name not in named or name == "content-encoding")
    }
