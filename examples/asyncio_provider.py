"""A whole provider on asyncio and aiohttp. The vendored core and forwarding rules decide.

    pip install aiohttp attrs brotli backports.zstd
    inferwire vendor --with asyncio --with forwarding examples/provider_core
    INFERWIRE_RUNTIME=HOST:PORT python examples/asyncio_provider.py

`open_forwarder` yields a handler that also works under `Provider`, on any JSON-RPC library.
"""

import asyncio
import contextlib
import functools
import os
import signal
import sys

import aiohttp
from provider_core import Transport, forwarding
from provider_core.asyncio_driver import StreamProvider
from provider_core.errors import UpstreamError
from provider_core.forwarding.tls import create_tls_context
from yarl import URL

MAX_REDIRECTS = 20
PROXY_SETTINGS = forwarding.ProxySettings(os.environ)


@contextlib.asynccontextmanager
async def open_forwarder():
    """Yield a handler that forwards each exchange to the upstream that it names."""
    async with aiohttp.ClientSession(
        # No reuse: aiohttp takes bytes on an idle connection for the next response (ISOLATE-3).
        connector=aiohttp.TCPConnector(
            limit=0, force_close=True, ssl=create_tls_context(os.environ)
        ),
        cookie_jar=aiohttp.DummyCookieJar(),  # One provider serves every user's sessions.
        timeout=aiohttp.ClientTimeout(sock_connect=30),  # A model may be silent for many minutes.
        skip_auto_headers=["content-type"],
        auto_decompress=False,
        max_field_size=512 * 1024,
        middlewares=[intercept_handshake_response],
    ) as client:
        yield functools.partial(forward_exchange, client)


class HandshakeRejected(Exception):
    """Carries the response to a WebSocket handshake that was not a 101."""


async def intercept_handshake_response(request, send):
    """Stop aiohttp from discarding that response, or following its redirect to any origin."""
    response = await send(request)
    if "sec-websocket-key" in request.headers and response.status != 101:
        raise HandshakeRejected(response)
    if response.status == 101 and "sec-websocket-protocol" in response.headers:  # WS-18.
        response.close()
        raise UpstreamError("the upstream selected a subprotocol that was not offered")
    return response


async def forward_exchange(client, exchange):
    request = exchange.request
    try:
        await follow_redirects(client, exchange)
    except Exception as error:
        if isinstance(error, aiohttp.ClientError):  # Its text can quote the proxy's credentials.
            error = UpstreamError(f"the upstream failed: {type(error).__name__}")
        failure = forwarding.classify_exception(error, [(request.url, request.headers)])
        exchange.fail(failure.message, failure.code, retryable=failure.retryable)


async def follow_redirects(client, exchange):
    request = exchange.request
    method, url, headers, transport = (
        request.method,
        request.url,
        request.headers,
        request.transport,
    )
    body = await exchange.read() if transport is Transport.HTTP else None
    for _ in range(MAX_REDIRECTS + 1):
        parsed = forwarding.parse_request_url(method, url, transport)
        fields = forwarding.build_request_headers(headers, parsed, transport)
        proxy = PROXY_SETTINGS.select_proxy(parsed.origin)
        options = {
            # The whole target is given as the path, because yarl drops an empty query (HTTP-1).
            "url": URL(parsed.http_url).origin().with_path(parsed.target, encoded=True),
            "headers": [(name.decode(), value.decode()) for name, value in fields],
            "proxy": proxy and f"{proxy.scheme}://{proxy.userinfo}{proxy.origin.address}",
        }
        try:
            if transport is Transport.WEBSOCKET:
                async with client.ws_connect(**options, max_msg_size=2**26) as socket:
                    return await relay_messages(exchange, socket, parsed.origin)
            response = await client.request(
                method, **options, data=body or None, allow_redirects=False
            )
        except HandshakeRejected as rejected:
            [response] = rejected.args
        async with response:
            response_headers = forwarding.filter_response_headers(response.raw_headers)
            redirect = forwarding.plan_redirect(method, url, response.status, response_headers)
            if redirect is None:
                return await relay_response(exchange, response, response_headers)
        method, url, body = redirect.method, redirect.url, body if redirect.keeps_body else None
        changes = {name: [] if v is None else [v] for name, v in redirect.header_changes.items()}
        headers = headers | changes
    raise UpstreamError(f"the upstream redirected more than {MAX_REDIRECTS} times")


async def relay_response(exchange, response, headers):
    decoder = forwarding.BodyDecoder.for_response(response.method, response.status, headers)
    exchange.start(response.status, headers, response.reason)
    protocol = response.connection.protocol if response.connection else None
    async for data in response.content.iter_any():
        for chunk in decoder.decode(data) if decoder else [data]:
            await exchange.send(chunk)
    # If a body runs until the connection ends, aiohttp takes even a reset for its end (FAIL-7).
    is_framed = "content-length" in response.headers or "transfer-encoding" in response.headers
    if protocol is not None and not is_framed and isinstance(protocol.exception(), OSError):
        raise UpstreamError("the upstream reset the connection")
    if decoder:
        await exchange.send(decoder.finish_body())
    exchange.end()


async def relay_messages(exchange, socket, origin):
    exchange.start(101)
    turns = forwarding.TurnTracker(origin)
    sender = asyncio.create_task(send_messages(exchange, socket, turns))
    try:
        while isinstance((message := await socket.receive()).data, str | bytes):
            turns.observe_received(message.data)
            await exchange.send(message.data)
            del message  # An idle socket holds no payload.
    finally:
        sender.cancel()
    if message.type is aiohttp.WSMsgType.CLOSE:
        error = turns.make_close_error(message.data or 1005, message.extra)
    elif message.type is aiohttp.WSMsgType.CLOSING:  # `send_messages` closed it.
        error = None
    else:
        error = turns.make_close_error(1006, None)
    if error:
        raise error
    exchange.end()


async def send_messages(exchange, socket, turns):
    with contextlib.suppress(ConnectionError):  # `relay_messages` reports it.
        while chunk := await exchange.receive():
            turns.observe_sent(chunk.data)
            message_type = aiohttp.WSMsgType.BINARY if chunk.binary else aiohttp.WSMsgType.TEXT
            await socket.send_frame(chunk.data, message_type)
            del chunk
        await socket.close()


async def main():
    host, _, port = os.environ["INFERWIRE_RUNTIME"].rpartition(":")
    stopping = asyncio.Event()
    for number in () if sys.platform == "win32" else (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    async with open_forwarder() as handler:
        provider = StreamProvider(handler, *await asyncio.open_connection(host.strip("[]"), port))
        await provider.register(os.environ.get("COPILOT_CONNECTION_TOKEN"))
        print("registered", flush=True)
        serving = asyncio.create_task(provider.serve())
        serving.add_done_callback(lambda _: stopping.set())
        await stopping.wait()
        await provider.shut_down()
        await serving


if __name__ == "__main__":
    asyncio.run(main())
