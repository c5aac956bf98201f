"""Relays an exchange to a WebSocket upstream."""

import contextlib

import trio

from ..core import Transport
from ..errors import unwrap_exception_group
from ..forwarding import Redirect, TurnTracker, Url, build_request_headers, filter_response_headers
from ..http_client.websocket import HandshakeRejected, WebSocket, WebSocketClosed, open_websocket
from .exchange import Exchange
from .http import relay_response


async def relay_websocket(exchange: Exchange, url: Url) -> Redirect | None:
    """Make the handshake, and relay the messages or return the redirect to follow."""
    dialer, turns = exchange.driver.pool.dialer, TurnTracker(url.origin)
    fields = build_request_headers(exchange.headers, url, Transport.WEBSOCKET)
    connection = await dialer.open_connection(url.origin, await dialer.select_route(url))
    with contextlib.closing(connection):
        try:
            async with open_websocket(connection, url, fields, exchange.driver.limits) as websocket:
                await _relay_messages(exchange, websocket, turns)
        except HandshakeRejected as rejected:
            return await relay_response(connection, rejected.head, exchange)
        except WebSocketClosed as closed:
            if error := turns.make_close_error(closed.code, closed.reason):
                raise error from None
            exchange.end()
    return None


async def _relay_messages(exchange: Exchange, websocket: WebSocket, turns: TurnTracker) -> None:
    """Relay in both directions until `receive_message` raises."""
    headers = filter_response_headers(websocket.head.headers.raw_items())
    exchange.start(101, headers, websocket.head.reason.decode("latin-1"))
    with unwrap_exception_group():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_send_messages, exchange, websocket, turns)
            while True:
                turns.observe_received(message := await websocket.receive_message())
                await exchange.relay.send(message)
                del message  # An idle exchange holds no payload.


async def _send_messages(exchange: Exchange, websocket: WebSocket, turns: TurnTracker) -> None:
    while chunk := await exchange.relay.receive():
        turns.observe_sent(message := chunk.data if chunk.binary else chunk.data.decode())
        await websocket.send_message(message)
        del chunk, message
    websocket.send_close()
