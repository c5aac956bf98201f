"""Faults in reporting failures."""

import re
from unittest import mock

import inferwire
from inferwire.http_client.connection import HttpConnection

from ..variant import Variant
from .registry import breaks
from .requests import Echoing


@breaks("FAIL-1")
class OnlyLogsAFailureToConnect(Variant):
    def should_drop_frame(self, message, params):
        error = params.get("error", {})
        return "cannot reach" in error.get("message", "")


@breaks("FAIL-2")
class EndsCleanlyInAFinallyBlock(Variant):
    def on_response_chunk(self, params):
        error = params.get("error")
        if error and error.get("code") != "cancelled" and not self.is_websocket(params):
            del params["error"]
            params["end"] = True


@breaks("FAIL-3")
class SendsErrorBeforeQueuedData(Variant):
    def __init__(self):
        self.failed = set()

    async def handle_exchange(self, exchange):
        try:
            await super().handle_exchange(exchange)
        except inferwire.UpstreamError:
            self.failed.add(exchange.request_id)
            raise

    def should_drop_frame(self, message, params):
        return params.get("data") and params["requestId"] in self.failed


class Quoting(Variant):
    """Adds part of the request to every error that it writes."""

    def __init__(self):
        self.starts = {}
        self.synthesized = set()

    def on_start(self, params):
        self.starts[params["requestId"]] = params

    def on_head(self, params):
        if params["status"] == 400:
            self.synthesized.add(params["requestId"])

    def on_response_chunk(self, params):
        quoted = self.get_quoted_text(self.starts[params["requestId"]])
        if "error" in params:
            params["error"]["message"] += f" ({quoted})"
        elif params["requestId"] in self.synthesized:
            params["data"] = params["data"].replace("HTTP forbids", f"HTTP forbids: {quoted}")


@breaks("FAIL-4")
class QuotesTheUrlInErrors(Quoting):
    def get_quoted_text(self, start):
        return start["url"]


@breaks("FAIL-4")
class QuotesAMalformedHeader(Quoting):
    def get_quoted_text(self, start):
        values = (value for values in start["headers"].values() for value in values)
        return " ".join(repr(value) for value in values if not value.isprintable())


@breaks("FAIL-5")
class LetsAHeaderAddAnother(Variant):
    """As if it wrote each header out unchecked."""

    def on_start(self, params):
        headers = params["headers"].items()
        block = "\n".join(f"{name}: {value}" for name, values in headers for value in values)
        params["headers"] = {}
        for name, value in re.findall(r"^([^:\n]+): ?([^\r\n]*)", block, re.MULTILINE):
            params["headers"].setdefault(name, []).append(value)


@breaks("FAIL-9")
class DropsInvalidHeaders(Variant):
    def on_start(self, params):
        headers = params["headers"].items()
        params["headers"] = {
            name: values for name, values in headers if "\n" not in "".join(values)
        }


@breaks("FAIL-7")
class TakesAResetForAClose(Variant):
    def make_patches(self):
        receive = HttpConnection._receive_bytes

        async def ignore_reset(*arguments):
            try:
                return await receive(*arguments)
            except inferwire.UpstreamError:
                return b""

        return [mock.patch.object(HttpConnection, "_receive_bytes", ignore_reset)]


@breaks("FAIL-4", cases="secret.key-trailing-space")
class QuotesAPaddedKey(Variant):
    """Like an HTTP library that rejects whitespace around a value, and quotes the value."""

    async def handle_exchange(self, exchange):
        values = (value for values in exchange.headers.values() for value in values)
        self.padded = [value for value in values if value != value.strip()]
        if self.padded:
            raise inferwire.UpstreamError("illegal header value")
        await super().handle_exchange(exchange)

    def on_response_chunk(self, params):
        if "error" in params:
            params["error"]["message"] += f" {self.padded}"


@breaks("FAIL-8", cases="handler.throws-after-data")
class EndsCleanlyAfterAnException(Echoing):
    async def handle_exchange(self, exchange):
        try:
            await super().handle_exchange(exchange)
        except RuntimeError:
            exchange.end()
