"""Faults in HTTP itself and in content codings."""

import base64
from unittest import mock
from urllib.parse import parse_qsl, urlencode, urlsplit

import h11
import trio

import inferwire
from inferwire.drivers import http
from inferwire.forwarding import BodyDecoder, filter_response_headers
from inferwire.http_client.connection import HttpConnection

from ..variant import Variant
from .registry import TIME_SCALE, breaks
from .responses import ExchangeProxy


def intercept_head(exchange, change):
    def start(status, headers, reason):
        change(status, headers)
        exchange.start(status, headers, reason)

    return ExchangeProxy(exchange, {"start": start})


@breaks("HTTP-1")
class ReencodesQuery(Variant):
    def on_start(self, params):
        url = urlsplit(params["url"])
        query = urlencode(dict(parse_qsl(url.query, keep_blank_values=True)))
        params["url"] = url._replace(query=query).geturl()


@breaks("HTTP-1")
class KnowsOnlyGetAndPost(Variant):
    def on_start(self, params):
        params["method"] = "GET" if params["method"] == "GET" else "POST"


@breaks("HTTP-2")
class SendsOnlyTheFirstValue(Variant):
    def on_start(self, params):
        params["headers"] = {name: values[:1] for name, values in params["headers"].items()}


@breaks("HTTP-4")
class RaisesForTheStatus(Variant):
    async def handle_exchange(self, exchange):
        def check(status, headers):
            if status >= 400:
                raise inferwire.UpstreamError(f"HTTP {status}")

        await super().handle_exchange(intercept_head(exchange, check))


@breaks("HTTP-5")
class JoinsCookies(Variant):
    def on_head(self, params):
        params["headers"] = {name: [", ".join(each)] for name, each in params["headers"].items()}


@breaks("HTTP-6")
class DecodesEveryBodyAsText(Variant):
    def on_response_chunk(self, params):
        if params.get("binary") and not self.is_websocket(params):
            text = base64.b64decode(params["data"]).decode(errors="replace")
            params.update(data=text, binary=False)


@breaks("HTTP-6")
class NormalizesLineEndings(Variant):
    def on_response_chunk(self, params):
        if not self.is_websocket(params):
            params["data"] = params["data"].replace("\r\n", "\n")


@breaks("HTTP-7")
class HasACookieJar(Variant):
    def __init__(self):
        self.cookies = {}

    def on_start(self, params):
        self.origin = urlsplit(params["url"]).netloc
        if self.origin in self.cookies:
            params["headers"].setdefault("cookie", [self.cookies[self.origin]])

    def on_head(self, params):
        for cookie in params["headers"].get("set-cookie", []):
            self.cookies[self.origin] = cookie.partition(";")[0]


@breaks("HTTP-8")
class RetriesABrokenConnection(Variant):
    async def handle_exchange(self, exchange):
        try:
            await super().handle_exchange(exchange)
        except inferwire.UpstreamError as error:
            if "before it responded" not in str(error):
                raise
            await super().handle_exchange(exchange)


@breaks("HTTP-9")
class TrustsIdleConnections(Variant):
    def make_patches(self):
        return [mock.patch.object(HttpConnection, "is_stale", return_value=False)]


@breaks("HTTP-11")
class TimesOutASilentUpstream(Variant):
    """After five seconds, a common default, as scaled for the tests."""

    async def handle_exchange(self, exchange):
        with trio.fail_after(5 * TIME_SCALE):
            await super().handle_exchange(exchange)


@breaks("HTTP-12")
class FailsOnAnInterimResponse(Variant):
    def make_patches(self):
        next_event = h11.Connection.next_event

        def reject_interim_response(connection):
            event = next_event(connection)
            if isinstance(event, h11.InformationalResponse) and event.status_code != 101:
                raise h11.RemoteProtocolError("unexpected interim response")
            return event

        return [mock.patch.object(h11.Connection, "next_event", reject_interim_response)]


@breaks("HTTP-13")
class RejectsHopByHopHeaders(Variant):
    async def handle_exchange(self, exchange):
        if "keep-alive" in exchange.headers:
            raise inferwire.UpstreamError("invalid keep-alive header")
        await super().handle_exchange(exchange)


@breaks("HTTP-14")
class ReplacesConfiguredHost(Variant):
    def on_start(self, params):
        params["headers"].pop("host", None)


@breaks("HTTP-15")
class LimitsTheHeadTo64KiB(Variant):
    limits = inferwire.Limits(head_bytes=1 << 16)


@breaks("HTTP-16")
class DropsUserinfo(Variant):
    def on_start(self, params):
        url = urlsplit(params["url"])
        params["url"] = url._replace(netloc=url.netloc.rpartition("@")[2]).geturl()


@breaks("CODING-1")
class AsksForGzipAndPassesItOn(Variant):
    def make_patches(self):
        return [mock.patch.object(BodyDecoder, "for_response", return_value=None)]

    def on_start(self, params):
        params["headers"]["accept-encoding"] = ["gzip"]


@breaks("CODING-5")
class DecodesOnlyGzip(Variant):
    def make_patches(self):
        choose = BodyDecoder.for_response

        def select_only_gzip(method, status, headers):
            is_gzip = headers.get("content-encoding") == ["gzip"]
            return choose(method, status, headers) if is_gzip else None

        return [mock.patch.object(BodyDecoder, "for_response", select_only_gzip)]

    def on_start(self, params):
        params["headers"]["accept-encoding"] = ["gzip"]


@breaks("CODING-3")
class KeepsTheHeadersOfTheCodedBody(Variant):
    def make_patches(self):
        relay = http.relay_response

        async def relay_with_original_headers(connection, response, exchange):
            original = filter_response_headers(response.headers.raw_items())
            changed = intercept_head(exchange, lambda _, headers: headers.update(original))
            return await relay(connection, response, changed)

        return [mock.patch.object(http, "relay_response", relay_with_original_headers)]


@breaks("CODING-4")
class IgnoresTruncatedCoding(Variant):
    def make_patches(self):
        return [mock.patch.object(BodyDecoder, "finish_body", return_value=b"")]
