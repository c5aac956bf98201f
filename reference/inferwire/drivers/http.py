"""Relays an exchange to an HTTP upstream."""

import h11
import trio

from ..errors import unwrap_exception_group
from ..forwarding import (
    BodyDecoder,
    Redirect,
    Url,
    build_request_headers,
    filter_response_headers,
    plan_redirect,
)
from ..http_client.connection import HttpConnection, ResponseHead
from .body import RequestBody
from .exchange import Exchange

# A socket buffers this much without the server reading, so the upload needs no separate task.
_SMALL_BODY_BYTES = 64 * 1024


async def relay_http(exchange: Exchange, url: Url) -> Redirect | None:
    """Send the request, and relay the response or return the redirect to follow."""
    pool = exchange.driver.pool
    # Most bodies are one chunk. Waiting for it allows a Content-Length and a single write.
    body = await exchange.body.read_if_complete()
    fields = build_request_headers(exchange.headers, url)
    fields += _build_framing_fields(exchange.method, body)
    route = await pool.dialer.select_route(url)
    connection = await pool.acquire(url.origin, route)
    try:
        target = connection.address_request(url, fields)
        request = h11.Request(method=exchange.method, target=target, headers=fields)
        if body is not None and len(body) <= _SMALL_BODY_BYTES:
            await connection.send_events([request, h11.Data(body), h11.EndOfMessage()])
            head = await connection.receive_head(exchange.method)
            return await relay_response(connection, head, exchange)
        # A server may respond, and stop reading, before the request is complete. h11 must have
        # seen the request by then, so the head is sent from this task.
        head_sent = await connection.send_events([request])
        with unwrap_exception_group():
            async with trio.open_nursery() as nursery:
                if head_sent:
                    nursery.start_soon(_upload_body, connection, exchange.body)
                head = await connection.receive_head(exchange.method)
                redirect = await relay_response(connection, head, exchange)
                nursery.cancel_scope.cancel()
        return redirect
    finally:
        pool.release(connection, route)


def _build_framing_fields(method: str, body: bytes | None) -> list[tuple[bytes, bytes]]:
    if body is None:
        # Not the request's own Content-Length, which could be reached before the runtime's `end`.
        return [(b"transfer-encoding", b"chunked")]
    if body or method in ("POST", "PUT", "PATCH"):
        return [(b"content-length", b"%d" % len(body))]
    return []


async def _upload_body(connection: HttpConnection, body: RequestBody) -> None:
    index = 0
    while (data := await body.get_chunk(index)) is not None:
        if not await connection.send_events([h11.Data(data)]):
            return
        index += 1
    await connection.send_events([h11.EndOfMessage()])


async def relay_response(
    connection: HttpConnection, head: ResponseHead, exchange: Exchange
) -> Redirect | None:
    """Relay the response that `head` begins or, if it is a redirect to follow, return that."""
    status, headers = head.status_code, filter_response_headers(head.headers.raw_items())
    data = connection.read_buffered_body()  # If this is all of it, the connection is reusable.
    if redirect := plan_redirect(exchange.method, exchange.url, status, headers):
        return redirect
    decoder = BodyDecoder.for_response(exchange.method, status, headers)
    exchange.start(status, headers, head.reason.decode("latin-1"))
    send = exchange.relay.send
    while True:
        finished = connection.body_complete
        if decoder:
            for chunk in decoder.decode(data):
                await (send(chunk) if chunk else trio.lowlevel.checkpoint())
            if finished:
                await send(decoder.finish_body(), end=True)
        elif data or finished:
            await send(data, end=finished)
        if finished:
            return None
        del data  # An idle exchange holds no payload.
        data = await connection.receive_body()
