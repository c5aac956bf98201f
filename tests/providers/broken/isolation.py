"""Faults that let one exchange affect another."""

import collections
import os
from unittest import mock

import trio

import inferwire
from inferwire.http_client.connection import HttpConnection
from inferwire.http_client.framing import ContentLengthParser

from ..variant import Variant
from .registry import breaks
from .responses import is_frame


@breaks("ISOLATE-1")
class DiesOfAnUpstreamFailure(Variant):
    async def handle_exchange(self, exchange):
        try:
            await super().handle_exchange(exchange)
        except inferwire.UpstreamError:
            os._exit(1)


class Pooled(Variant):
    def __init__(self):
        self.permits = trio.Semaphore(self.size)

    async def handle_exchange(self, exchange):
        async with self.permits:
            await super().handle_exchange(exchange)


@breaks("ISOLATE-2")
class ServesOneAtATime(Pooled):
    size = 1


@breaks("ISOLATE-3")
class GivesChunksToTheLatestExchange(Variant):
    def on_start(self, params):
        self.latest = params["requestId"]

    def on_request_chunk(self, params):
        if not (params.get("end") or params.get("cancel")):
            params["requestId"] = self.latest


@breaks("ISOLATE-3", cases="isolate.surplus")
class ReusesAConnectionWithBytesLeft(Variant):
    def make_patches(self):
        parse_data, prepare = ContentLengthParser.parse_data, HttpConnection.prepare_for_reuse

        def keep_surplus(parser, data, output):
            parse_data(parser, data, output)
            parser.surplus, parser.has_surplus = data[len(output[-1]) :], False

        def prepare_for_reuse(connection):
            surplus = getattr(connection._body_parser, "surplus", b"")
            is_reusable = prepare(connection)
            connection.unparsed = surplus
            return is_reusable

        return [
            mock.patch.object(ContentLengthParser, "parse_data", keep_surplus),
            mock.patch.object(HttpConnection, "prepare_for_reuse", prepare_for_reuse),
        ]


@breaks("ISOLATE-4")
class CancelsTheWholeSession(Variant):
    def __init__(self):
        self.sessions = {}

    def on_start(self, params):
        self.sessions[params["requestId"]] = params.get("sessionId")

    def on_request_chunk(self, params):
        if params.get("cancel") and (session := self.sessions.pop(params["requestId"], None)):
            for other in [
                other for other, other_session in self.sessions.items() if other_session == session
            ]:
                cancel = params | {"requestId": other}
                self.inject_chunk(cancel)


@breaks("ISOLATE-5")
class LeaksPermitOnCancel(Variant):
    def __init__(self):
        self.permits = trio.Semaphore(100)

    async def handle_exchange(self, exchange):
        await self.permits.acquire()
        try:
            await super().handle_exchange(exchange)
        finally:
            if exchange.cancel_reason is None:
                self.permits.release()


@breaks("ISOLATE-6")
class KeepsOneFrameInFlightInAll(Variant):
    def __init__(self):
        self.queue = collections.deque()

    def send_to_runtime(self, message):
        if is_frame(message):
            self.queue.append(message)
        if not is_frame(message) or len(self.queue) == 1:
            super().send_to_runtime(message)

    def on_runtime_message(self, message):
        if "method" not in message and self.queue and message["id"] == self.queue[0]["id"]:
            self.queue.popleft()
            if self.queue:
                super().send_to_runtime(self.queue[0])
        super().on_runtime_message(message)


@breaks("ISOLATE-7")
class HasAPoolOfAHundred(Pooled):
    size = 100


@breaks("ISOLATE-1", cases="shutdown.*")
class EndsCleanlyOnSigterm(Variant):
    def on_response_chunk(self, params):
        if self.is_terminating and params.pop("error", None):
            params["end"] = True


@breaks("ISOLATE-1", cases="shutdown.*")
class ExitsSilentlyOnSigterm(Variant):
    def should_drop_frame(self, message, params):
        return self.is_terminating and is_frame(message)
