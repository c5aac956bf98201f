"""A provider written from SPEC.md alone, on asyncio. Usage: provider.py [RULE].

With a rule's id, it has the one fault that faults.py lists under that id.
"""

import asyncio
import base64
import codecs
import contextlib
import functools
import http
import itertools
import json
import os
import re
import signal
import ssl
import sys
import zlib
from urllib.parse import quote, urljoin, urlsplit

import brotli
import h11
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.protocol import State

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

FAULT = sys.argv[1] if len(sys.argv) > 1 else None
TOKEN = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
HOP_BY_HOP_HEADERS = {"host", "content-length", "transfer-encoding"}
HOP_BY_HOP_HEADERS |= {"connection", "keep-alive", "proxy-connection", "te", "upgrade"}
ALLOWLISTED_HEADERS = {"accept", "accept-encoding", "content-type", "user-agent"}
IDENTITY = ("sessionId", "agentId", "parentAgentId", "agentInvocationId", "interactionType")
SLOTS = asyncio.Semaphore(256)
tls_context = functools.cache(ssl.create_default_context)


class BadRequest(Exception):
    """No retry can help. The message is safe to show."""


class Failure(Exception):
    """The upstream failed. The message is safe to show."""


class Refused(Exception):
    """The runtime has stopped listening."""


def get_origin(url):
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def is_usable_url(url, schemes):
    if not isinstance(url, str) or re.search(r"[\x00-\x20\x7f\ud800-\udfff]", url):
        return False
    try:
        scheme, host, _ = get_origin(url)
    except ValueError:
        return False
    return scheme in schemes and bool(host)


def check_start(start):
    """Return the start's end-to-end headers as pairs, or raise BadRequest."""
    if start.get("transport") not in (None, "http", "websocket"):
        raise BadRequest("unknown transport")
    schemes = ("ws", "wss") if start.get("transport") == "websocket" else ("http", "https")
    if not is_usable_url(start.get("url"), schemes):
        raise BadRequest("unusable URL")
    if not isinstance(start.get("method"), str) or not TOKEN.fullmatch(start["method"]):
        raise BadRequest("unusable method")
    if not all(isinstance(start.get(name), str | None) for name in IDENTITY):
        raise BadRequest("unusable identity")
    if not isinstance(start.get("headers"), dict):
        raise BadRequest("unusable headers")
    pairs = []
    for name, values in start["headers"].items():
        if not TOKEN.fullmatch(name) or not isinstance(values, list):
            raise BadRequest(f"unusable header {name!a}")
        for value in values:
            if not isinstance(value, str) or re.search(r"[\0-\10\n-\37\177\ud800-\udfff]", value):
                raise BadRequest(f"unusable value in the header {name}")
            if name.lower() not in HOP_BY_HOP_HEADERS and (value or FAULT != "HTTP-2"):
                pairs.append((name.lower(), value.strip(" \t")))
    named = re.findall(r"[^,\s]+", ",".join(start["headers"].get("connection", [])).lower())
    return [pair for pair in pairs if pair[0] not in named]


def decode_chunk(chunk):
    try:
        if not isinstance(chunk.get("data"), str):
            raise ValueError
        if chunk.get("binary"):
            return base64.b64decode(chunk["data"], validate=True)
        return chunk["data"].encode()
    except ValueError:
        raise BadRequest("unusable request chunk") from None


def encode_base64(data):
    return {"data": base64.b64encode(data).decode(), "binary": True}


class Decoder:
    """Undoes one content coding."""

    def __init__(self, coding):
        self.coding, self.state, self.held = coding, None, b""

    def feed(self, data):
        if self.coding == "br":
            if data:
                self.state = self.state or brotli.Decompressor()
                return self.state.process(data)
            return b""
        data, self.held, plain = self.held + data, b"", b""
        while data:
            if self.state is None or self.state.eof:
                if len(data) < 2:
                    self.held = data
                    break
                self.state = self.next_member(data)
            plain += self.state.decompress(data)
            data = self.state.unused_data if self.state.eof else b""
        return plain

    def next_member(self, data):
        if self.coding == "zstd":
            return zstd.ZstdDecompressor()
        if self.coding != "deflate":
            return zlib.decompressobj(31)
        wrapped = data[0] & 15 == 8 and int.from_bytes(data[:2]) % 31 == 0
        return zlib.decompressobj(15 if wrapped else -15)

    def is_complete(self):
        if self.held or self.state is None:
            return not self.held
        if self.coding == "br":
            return FAULT == "CODING-4" or self.state.is_finished()
        return self.state.eof


class DataPreservingReader(asyncio.StreamReader):
    """Keeps the data that came before a reset, which StreamReader discards."""

    failure = None

    def set_exception(self, exc):
        self.failure = exc
        self.feed_eof()


class UpstreamClient:
    """One HTTP request, on a connection of its own."""

    def __init__(self):
        self.reader = DataPreservingReader()
        self.parser = h11.Connection(h11.CLIENT, max_incomplete_event_size=1 << 20)

    @contextlib.asynccontextmanager
    async def open_request(self, method, url, headers, body):
        scheme, host, port = get_origin(url)
        parts = urlsplit(url)
        query = "?" + parts.query if "?" in url.partition("#")[0] else ""
        target = quote((parts.path or "/") + query, safe=bytes(range(33, 127)))
        headers = [("host", parts.netloc.rpartition("@")[2]), *headers]
        if body or method in ("POST", "PUT", "PATCH"):
            headers.append(("content-length", str(len(body))))
        headers = [(name, value.encode()) for name, value in headers]
        head = self.parser.send(h11.Request(method=method, target=target, headers=headers))
        await SLOTS.acquire()
        try:
            transport, _ = await asyncio.get_running_loop().create_connection(
                lambda: asyncio.StreamReaderProtocol(self.reader),
                host,
                port,
                ssl=tls_context() if scheme == "https" else None,
            )
        except BaseException:
            if FAULT != "ISOLATE-5":
                SLOTS.release()
            raise
        try:
            transport.write(head + body)
            while not isinstance(response := await self.next_event(), h11.Response):
                if not isinstance(response, h11.InformationalResponse):
                    raise Failure("the upstream sent no response")
            yield response
        finally:
            transport.abort()
            SLOTS.release()

    async def next_event(self):
        while (event := self.parser.next_event()) is h11.NEED_DATA:
            data = await self.reader.read(65536)
            if not data and self.reader.failure:
                raise self.reader.failure
            self.parser.receive_data(data)
        return event


class Handshake(connect):
    def process_redirect(self, exc):
        return exc


class ExchangeTask:
    def __init__(self, link, start):
        self.link, self.start, self.id = link, start, start["requestId"]
        self.chunks = asyncio.Queue()
        self.head_sent = self.ended = self.request_over = self.cancelled = self.opening = False
        self.held = b""
        self.task = asyncio.create_task(self.run())

    def receive(self, chunk):
        if chunk.get("cancel"):
            print("cancelled:", ascii(chunk.get("cancelReason")), file=sys.stderr)
            self.cancelled = True
            self.link.remove_exchange(self)
            if not (FAULT == "CANCEL-3" and self.opening):
                self.task.cancel()
        elif not self.request_over:
            self.request_over = bool(chunk.get("end"))
            self.chunks.put_nowait(chunk)

    async def send(self, method, **params):
        reply = await self.link.call(f"llmInference.{method}", {"requestId": self.id, **params})
        result = reply.get("result")
        if FAULT == "EXTEND-1" and result != {"accepted": True}:
            raise Refused
        if not isinstance(result, dict) or not result.get("accepted"):
            raise Refused

    async def send_head(self, status, pairs=(), reason=None):
        headers = {}
        for name, value in pairs:
            headers.setdefault(name.lower(), []).append(value)
        reason = http.HTTPStatus(status).phrase if reason is None else reason
        extra = {"statusText": reason or None} if reason or FAULT == "RESP-8" else {}
        self.head_sent = True
        await self.send("httpResponseStart", status=status, headers=headers, **extra)

    async def send_chunk(self, data="", **fields):
        await self.send("httpResponseChunk", data=data, **fields)

    async def send_end(self, **fields):
        self.ended = True
        await self.send_chunk(end=True, **fields)

    async def send_body(self, data):
        if FAULT == "FLOW-1" and len(data) > 32768:
            data, self.held = self.held + data, b""
            slices = [data[at : at + 32768] for at in range(0, len(data), 32768)]
            await asyncio.gather(*(self.send_chunk(**encode_base64(part)) for part in slices))
            return
        data = self.held + data
        try:
            text, used = codecs.utf_8_decode(data, "strict", False)
        except UnicodeDecodeError:
            self.held = b""
            await self.send_chunk(**encode_base64(data))
            return
        if FAULT == "FLOW-2" and used < len(data):
            text, used = "", 0
        self.held = data[used:]
        if text:
            if FAULT == "HTTP-6" and self.first_text:
                text = text.removeprefix("\ufeff")
            self.first_text = False
            await self.send_chunk(text)

    async def flush(self):
        held, self.held = self.held, b""
        if held:
            await self.send_chunk(**encode_base64(held))

    async def fail(self, message):
        if not self.head_sent:
            await self.send_head(502)
        if FAULT == "RESP-9" and self.held:
            await self.send_end(error={"message": message}, **encode_base64(self.held))
        else:
            await self.flush()
            await self.send_end(error={"message": message})

    async def run(self):
        try:
            with contextlib.suppress(Refused):
                await self.serve_exchange()
        finally:
            self.link.remove_exchange(self)

    async def serve_exchange(self):
        try:
            headers = check_start(self.start)
            if self.start.get("transport") == "websocket":
                await self.serve_websocket(headers)
            else:
                await self.serve_http(headers)
        except Refused:
            raise
        except BadRequest as error:
            if self.head_sent:
                await self.fail(str(error))
            else:
                await self.send_head(400, [("content-type", "application/json")])
                await self.send_end(data=json.dumps({"error": {"message": str(error)}}))
        except Failure as error:
            await self.fail(str(error))
        except asyncio.CancelledError:
            if not self.link.stopping or self.cancelled or self.ended:
                raise
            await self.fail("the provider is shutting down")
        except Exception as error:
            # A library's message can quote a credential.
            await self.fail(f"the upstream request failed: {type(error).__name__}")
        else:
            await self.send_end()

    async def read_body(self):
        chunks = []
        while not (chunks and chunks[-1].get("end")):
            chunks.append(await self.chunks.get())
            decode_chunk(chunks[-1])
        if FAULT != "BODY-1":
            return b"".join(map(decode_chunk, chunks))
        body = b""
        for binary, run in itertools.groupby(chunks, lambda chunk: bool(chunk.get("binary"))):
            text = "".join(chunk["data"] for chunk in run)
            body += base64.b64decode(text.partition("=")[0] + "==") if binary else text.encode()
        return body

    async def serve_http(self, headers):
        method, url, body = self.start["method"], self.start["url"], await self.read_body()
        original_headers = headers
        for _ in range(21):
            upstream = UpstreamClient()
            async with upstream.open_request(method, url, headers, body) as response:
                status, location = response.status_code, dict(response.headers).get(b"location")
                if status not in (301, 302, 303, 307, 308) or location is None:
                    await self.relay_response(upstream, response)
                    return
            base = self.start["url"] if FAULT == "REDIRECT-5" else url
            previous, url = url, urljoin(base, quote(location, safe=bytes(range(33, 127))))
            if not is_usable_url(url, ("http", "https")):
                raise Failure("a redirect's location is not an HTTP URL")
            if FAULT == "REDIRECT-2":
                restored = [
                    pair for pair in original_headers if pair[0] in ("authorization", "cookie")
                ]
                headers = headers + [pair for pair in restored if pair not in headers]
            if get_origin(url) != get_origin(previous):
                headers = [pair for pair in headers if pair[0] in ALLOWLISTED_HEADERS]
            if (status == 303 and method != "HEAD") or (status < 303 and method == "POST"):
                method, body = "GET", b""
                headers = [pair for pair in headers if pair[0] != "content-type"]
        where = f" for {self.start['url']}" if FAULT == "FAIL-4" else ""
        raise Failure(f"too many redirects{where}")

    async def relay_response(self, upstream, response):
        pairs = [(name.decode(), value.decode("latin-1")) for name, value in response.headers]
        codings = ",".join(value for name, value in pairs if name == "content-encoding")
        codings = [name for name in re.findall(r"[^,\s]+", codings.lower()) if name != "identity"]
        decoders = []
        if codings and set(codings) <= {"gzip", "x-gzip", "deflate", "br", "zstd"}:
            decoders = [Decoder(coding) for coding in reversed(codings)]
            pairs = [p for p in pairs if p[0] not in ("content-encoding", "content-length")]
        await self.send_head(response.status_code, pairs, response.reason.decode("latin-1"))
        self.first_text = True
        while isinstance(event := await upstream.next_event(), h11.Data):
            data = bytes(event.data)
            for decoder in decoders:
                data = decoder.feed(data)
            await self.send_body(data)
        if not all(decoder.is_complete() for decoder in decoders):
            raise Failure("the compressed body stops short")
        await self.flush()

    async def serve_websocket(self, headers):
        self.opening = True
        try:
            socket = await Handshake(
                self.start["url"].partition("#")[0],
                additional_headers=headers,
                user_agent_header=None,
                compression=None,
                proxy=None,
                open_timeout=None,
                ping_interval=None,
                close_timeout=2,
                max_size=None,
            )
        except InvalidStatus as error:
            response = error.response
            if response.status_code < 400:
                raise
            await self.send_head(
                response.status_code, response.headers.raw_items(), response.reason_phrase
            )
            if response.body:
                await self.send_chunk(**encode_base64(response.body))
            return
        self.opening = False
        sender = asyncio.create_task(self.send_messages(socket))
        try:
            if self.cancelled:
                raise Refused
            await self.send_head(101, socket.response.headers.raw_items())
            await self.relay_messages(socket, sender)
        finally:
            sender.cancel()
            socket.transport.abort()

    async def send_messages(self, socket):
        """Return the BadRequest that stopped the messages, if any."""
        try:
            while True:
                chunk = await self.chunks.get()
                data = decode_chunk(chunk)
                if data or not chunk.get("end"):
                    await socket.send(data, text=not chunk.get("binary"))
                if chunk.get("end"):
                    return await socket.close()
        except BadRequest as error:
            socket.transport.abort()
            return error
        except ConnectionClosed:
            return None

    async def relay_messages(self, socket, sender):
        with contextlib.suppress(ConnectionClosed):
            while True:
                message = await socket.recv()
                fields = {"data": message} if isinstance(message, str) else encode_base64(message)
                await self.send_chunk(**fields)
                if FAULT == "WS-19" and socket.state is State.CLOSED:
                    break
        if sender.done() and sender.result():
            raise sender.result()
        code = socket.close_code
        if code not in (1000, 1005) and not (FAULT == "WS-15" and code == 1001):
            raise Failure(f"the WebSocket closed with the code {code}")


class RuntimeConnection:
    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer
        self.ids = itertools.count(1)
        self.calls, self.exchanges, self.early = {}, {}, {}
        self.ended_ids = set()
        self.stopping = False

    def write(self, **message):
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        self.writer.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))

    async def call(self, method, params):
        call_id = next(self.ids)
        self.calls[call_id] = asyncio.get_running_loop().create_future()
        self.write(id=call_id, method=method, params=params)
        try:
            return await self.calls[call_id]
        finally:
            del self.calls[call_id]

    def remove_exchange(self, exchange):
        if self.exchanges.get(exchange.id) is exchange:
            del self.exchanges[exchange.id]
            self.ended_ids.add(exchange.id)

    async def read_frame(self):
        block = await self.reader.readuntil(b"\r\n\r\n")
        left = int(re.search(rb"(?im)^content-length:\s*(\d+)", block)[1])
        if FAULT != "LINK-2":
            return await self.reader.readexactly(left)
        text = ""
        while left:
            part = await self.reader.read(left) or await self.reader.readexactly(left)
            text += part.decode(errors="replace")
            left -= len(part)
        return text

    def dispatch_message(self, body):
        try:
            message = json.loads(body)
        except (ValueError, RecursionError):
            self.write(id=None, error={"code": -32700, "message": "not JSON"})
            return
        if not isinstance(message, dict):
            return
        call_id = message.get("id")
        if "method" in message:
            members = self.handle_call(message["method"], message.get("params"))
            if call_id is not None and (call_id or FAULT != "LINK-5"):
                self.write(id=call_id, **members)
        elif isinstance(call_id, int) and call_id in self.calls and not self.calls[call_id].done():
            self.calls[call_id].set_result(message)

    def handle_call(self, method, params):
        if method not in ("llmInference.httpRequestStart", "llmInference.httpRequestChunk"):
            return {"error": {"code": -32601, "message": "unknown method"}}
        if not isinstance(params, dict) or not isinstance(params.get("requestId"), str):
            return {"error": {"code": -32602, "message": "no requestId"}}
        request_id = params["requestId"]
        exchange = self.exchanges.get(request_id)
        if method.endswith("Start"):
            if exchange and not exchange.ended:
                return {"error": {"code": -32602, "message": "requestId in use"}}
            exchange = self.exchanges[request_id] = ExchangeTask(self, params)
            for chunk in self.early.pop(request_id, ()):
                exchange.receive(chunk)
        elif exchange and not exchange.ended:
            exchange.receive(params)
        elif not (exchange or request_id in self.ended_ids) or (
            FAULT == "START-8" and params.get("cancel")
        ):
            self.early.setdefault(request_id, []).append(params)
        return {"result": {}}

    async def register(self):
        token = os.environ.get("COPILOT_CONNECTION_TOKEN")
        await self.call("connect", {"token": token} if token else {})
        await self.call("llmInference.setProvider", {})

    async def close_exchanges(self, cancel=True):
        tasks = [exchange.task for exchange in self.exchanges.values()]
        for task in tasks if cancel else ():
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def stop(self):
        self.stopping = True
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.close_exchanges(), 2)
        self.writer.close()

    async def serve(self):
        registration = asyncio.create_task(self.register())
        between_frames = True
        with contextlib.suppress(asyncio.IncompleteReadError, OSError):
            try:
                while True:
                    self.dispatch_message(await self.read_frame())
            except asyncio.IncompleteReadError as error:
                between_frames = error.expected is None and not error.partial
        registration.cancel()
        await self.close_exchanges(cancel=between_frames or FAULT != "LOST-2")


async def main():
    host, _, port = os.environ["INFERWIRE_RUNTIME"].rpartition(":")
    link = RuntimeConnection(*await asyncio.open_connection(host, int(port)))
    with contextlib.suppress(NotImplementedError):
        asyncio.get_running_loop().add_signal_handler(
            signal.SIGTERM, lambda: asyncio.ensure_future(link.stop())
        )
    await link.serve()


if __name__ == "__main__":
    asyncio.run(main())
