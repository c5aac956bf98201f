"""The SDK's calls to httpx and websockets, with the vendored forwarding rules making each choice.

`ForwardingHandler` replaces the SDK's default forwarding. Subclass it as you would subclass
`copilot.CopilotRequestHandler`.
"""

import asyncio
import contextlib
import functools
import logging
import os

import copilot
import httpx
import websockets
from provider_core import Transport, forwarding, normalize_headers
from provider_core.errors import UpstreamError
from provider_core.forwarding.tls import create_tls_context

MAX_REDIRECTS = 20
CONNECT_TIMEOUT = 30  # There is no other timeout: a model may be silent for many minutes.
PROXY_SETTINGS = forwarding.ProxySettings(os.environ)
TLS_CONTEXT = create_tls_context(os.environ)


def redact_text(request, text):
    return forwarding.redact_credentials(text, [(request.url, request.headers)])


@contextlib.asynccontextmanager
async def report_errors(exchange):
    """End `exchange` in failure if the block raises, with a message that has no credential."""
    try:
        try:
            yield
        except websockets.InvalidStatus as rejected:  # It is relayed as an HTTP response (WS-2).
            head = rejected.response
            stream = httpx.ByteStream(bytes(head.body))
            response = httpx.Response(head.status_code, headers=encode_fields(head), stream=stream)
            await relay_response(exchange, response)
    except Exception as error:
        if isinstance(error, httpx.TransportError | websockets.WebSocketException | OSError):
            error = UpstreamError(f"the upstream failed: {type(error).__name__}: {error}")
        request = exchange.request
        failure = forwarding.classify_exception(error, [(request.url, request.headers)])
        if not exchange.finished:
            logging.warning("request %r failed: %r", request.request_id, failure.message)
        exchange.fail(failure.message, failure.code, retryable=failure.retryable)


def encode_fields(response):
    pairs = response.headers.raw_items()
    return [(name.encode(), value.encode("latin-1", "surrogateescape")) for name, value in pairs]


def get_proxy_url(url):
    proxy = PROXY_SETTINGS.select_proxy(url.origin)
    return proxy and f"{proxy.scheme}://{proxy.userinfo}{proxy.origin.address}"


def apply_header_changes(headers, redirect):
    changes = redirect.header_changes
    unchanged = {name: values for name, values in headers.items() if name not in changes}
    return unchanged | {name: [value] for name, value in changes.items() if value is not None}


def build_request(method, url, headers, body):
    url = forwarding.parse_request_url(method, url, Transport.HTTP)
    fields = forwarding.build_request_headers(headers, url)
    return httpx.Request(method, url.http_url, headers=fields, content=body)


async def read_request(exchange):
    start = exchange.request
    return build_request(start.method, start.url, start.headers, await exchange.read())


async def relay_response(exchange, response):
    async with contextlib.aclosing(response):
        headers = forwarding.filter_response_headers(response.headers.raw)
        method, status = exchange.request.method, response.status_code
        decoder = forwarding.BodyDecoder.for_response(method, status, headers)
        exchange.start(status, headers, response.reason_phrase)
        if response.is_stream_consumed:  # httpx has read and decoded it already.
            await exchange.send(response.content)
        else:
            async for data in response.aiter_raw():
                for chunk in decoder.decode(data) if decoder else [data]:
                    await exchange.send(chunk)
            if decoder:
                await exchange.send(decoder.finish_body())
        exchange.end()


@functools.cache
def get_transport(proxy_url):
    # No connection is reused, because httpx would take bytes that follow one response for the
    # start of the next (ISOLATE-3). A transport, unlike a client, stores no cookies (HTTP-7).
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
    proxy_context = TLS_CONTEXT if proxy_url and proxy_url.startswith("https") else None
    proxy = proxy_url and httpx.Proxy(proxy_url, ssl_context=proxy_context)
    return httpx.AsyncHTTPTransport(verify=TLS_CONTEXT, limits=limits, proxy=proxy)


async def send_once(request, proxy_url):
    # httpx leaves its socket open if it is cancelled during the TLS handshake (CANCEL-3).
    async with contextlib.AsyncExitStack() as stack:

        async def trace_event(name, details):
            if name == "connection.connect_tcp.complete":
                stack.push_async_callback(details["return_value"].aclose)

        request.extensions.setdefault("timeout", {"connect": CONNECT_TIMEOUT})
        request.extensions["trace"] = trace_event
        response = await get_transport(proxy_url).handle_async_request(request)
        stack.pop_all()
    response.request = request
    return response


class ForwardingHandler(copilot.CopilotRequestHandler):
    async def send_request(self, request, ctx):
        for _ in range(MAX_REDIRECTS + 1):
            url = str(request.url)
            response = await send_once(request, get_proxy_url(forwarding.parse_url(url)))
            async with contextlib.AsyncExitStack() as stack:
                stack.push_async_callback(response.aclose)
                status, fields = response.status_code, response.headers.raw
                headers = forwarding.filter_response_headers(fields)
                if not (redirect := forwarding.plan_redirect(request.method, url, status, headers)):
                    stack.pop_all()
                    return response
            headers = apply_header_changes(
                normalize_headers(request.headers.multi_items()), redirect
            )
            body = await request.aread() if redirect.keeps_body else b""
            request = build_request(redirect.method, redirect.url, headers, body)
        raise UpstreamError(f"the upstream redirected more than {MAX_REDIRECTS} times")

    async def open_websocket(self, ctx):
        return WebSocketForwarder(ctx)


class ConnectWithoutRedirects(websockets.connect):
    def process_redirect(self, exc):
        return exc  # The library would follow a redirect to any origin (REDIRECT-6).


async def connect_websocket(url, headers):
    (_, host), *fields = forwarding.build_request_headers(headers, url, Transport.WEBSOCKET)
    options = {"ssl": TLS_CONTEXT, "server_hostname": url.origin.host} if url.origin.secure else {}
    if proxy_url := get_proxy_url(url):
        authority = url.origin.address  # The library sends this as `host`, and tunnels to it.
        options |= {"proxy_ssl": TLS_CONTEXT} if proxy_url.startswith("https") else {}
    else:
        authority = host.decode()
        options |= {"host": url.origin.host, "port": url.origin.port}

    def create_connection(protocol, **arguments):
        # The whole target is given as the path, because the library drops an empty query (HTTP-1).
        protocol.uri.path, protocol.uri.query = url.target, ""
        return websockets.ClientConnection(protocol, **arguments)

    return await ConnectWithoutRedirects(
        f"{'wss' if url.origin.secure else 'ws'}://{authority}{url.target}",
        additional_headers=[(name.decode(), value.decode("latin-1")) for name, value in fields],
        create_connection=create_connection,
        proxy=proxy_url,
        open_timeout=CONNECT_TIMEOUT,
        close_timeout=5,
        ping_interval=None,
        max_size=64 * 2**20,
        **options,
    )


class WebSocketForwarder(copilot.CopilotWebSocketHandler):
    _socket = None

    async def open(self):
        url, headers = self.context.url, self.context.headers
        self._turns = forwarding.TurnTracker(forwarding.parse_url(url).origin)
        for _ in range(MAX_REDIRECTS + 1):
            try:
                self._socket = await connect_websocket(forwarding.parse_url(url), headers)
            except websockets.InvalidStatus as rejected:
                status, fields = rejected.response.status_code, encode_fields(rejected.response)
                response_headers = forwarding.filter_response_headers(fields)
                if not (redirect := forwarding.plan_redirect("GET", url, status, response_headers)):
                    raise
                url, headers = redirect.url, apply_header_changes(headers, redirect)
            else:
                self._receive_task = asyncio.create_task(self._receive_messages())
                return
        raise UpstreamError(f"the upstream redirected more than {MAX_REDIRECTS} times")

    async def send_request_message(self, data):
        self._turns.observe_sent(data)
        with contextlib.suppress(websockets.ConnectionClosed):  # `_receive_messages` reports it.
            await self._socket.send(data)

    async def close(self, status=None):
        if status is None and self._socket:  # Deliver what the upstream sends until it has closed.
            await self._socket.close()
            if asyncio.current_task() is not self._receive_task:
                await self._receive_task
        await super().close(status)

    async def aclose(self):
        if self._socket:
            self._receive_task.cancel()
            self._socket.close_timeout = 0.05  # A cancel must not wait for the upstream.
            await self._socket.close()

    async def _receive_messages(self):
        try:
            while True:
                self._turns.observe_received(message := await self._socket.recv())
                await self.send_response_message(message)
                del message  # An idle socket holds no payload.
        except websockets.ConnectionClosed as closed:
            code, reason = (closed.rcvd.code, closed.rcvd.reason) if closed.rcvd else (1006, None)
            error = self._turns.make_close_error(code, reason)
            status = copilot.CopilotWebSocketCloseStatus(None, error and error.code, error)
        except Exception as error:
            status = copilot.CopilotWebSocketCloseStatus(error=error)
        await self.close(status)
