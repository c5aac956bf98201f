"""Faults that need a large size, a long time or many exchanges to show."""

import collections

import trio

import inferwire

from ..variant import Variant, is_accepted
from .registry import TIME_SCALE, breaks
from .responses import ExchangeProxy, is_frame
from .websocket import WebSocketOverrides

MIB = 1 << 20


@breaks("WS-3", cases="size.message-down-*")
class SplitsMessagesAboveOneMebibyte(WebSocketOverrides):
    def make_overrides(self, exchange):
        async def send(data, *, end=False):
            for start in range(0, len(data) or 1, MIB):
                await exchange.send(data[start : start + MIB])

        return {"send": send}


@breaks("WS-13", cases="size.message-down-*")
class LimitsMessagesToFourMegabytes(Variant):
    limits = inferwire.Limits(message_bytes=4_000_000)


class LimitsResponses(Variant):
    async def handle_exchange(self, exchange):
        sent_bytes = 0

        async def send(data, *, end=False):
            nonlocal sent_bytes
            sent_bytes += len(data)
            if sent_bytes > 16 * MIB:
                scope.cancel()
            await exchange.send(data, end=end)

        with trio.CancelScope() as scope:
            await super().handle_exchange(ExchangeProxy(exchange, {"send": send}))
        if scope.cancelled_caught:
            self.end_response(exchange)


@breaks("HTTP-6", cases="size.response-17-mib")
class EndsCleanlyAfterSixteenMebibytes(LimitsResponses):
    def end_response(self, exchange):
        exchange.end()


@breaks("BODY-7", cases="size.response-17-mib")
class FailsAfterSixteenMebibytes(LimitsResponses):
    def end_response(self, exchange):
        exchange.fail("the response is too large")


@breaks("HTTP-11", cases="duration.slow-upstream")
class HasATotalTimeoutOfThirtySeconds(Variant):
    async def handle_exchange(self, exchange):
        with trio.fail_after(30 * TIME_SCALE):
            await super().handle_exchange(exchange)


@breaks("WS-12", cases="duration.websocket")
class ClosesSocketsAfterTenSeconds(Variant):
    async def handle_exchange(self, exchange):
        with trio.move_on_after(10 * TIME_SCALE) as scope:
            await super().handle_exchange(exchange)
        if scope.cancelled_caught:
            exchange.end()


@breaks("FLOW-1", cases="duration.acknowledgement")
class AssumesAcceptanceAfterTenSeconds(Variant):
    def on_reference_message(self, message):
        async def acknowledge_later():
            await trio.sleep(10 * TIME_SCALE)
            self.acknowledge_frame(message)

        super().on_reference_message(message)
        if is_frame(message):
            self.nursery.start_soon(acknowledge_later)


@breaks("ISOLATE-5", cases="count.270-refused-chunk")
class LeaksPermitOnRefusal(Variant):
    def __init__(self):
        self.permits = trio.Semaphore(256)
        self.request_ids = {}
        self.refused = set()

    def on_reference_message(self, message):
        if is_frame(message):
            self.request_ids[message["id"]] = message["params"]["requestId"]
        super().on_reference_message(message)

    def on_runtime_message(self, message):
        if "method" not in message and not is_accepted(message):
            self.refused.add(self.request_ids.get(message["id"]))
        super().on_runtime_message(message)

    async def handle_exchange(self, exchange):
        await self.permits.acquire()
        try:
            await super().handle_exchange(exchange)
        finally:
            if exchange.request_id not in self.refused:
                self.permits.release()


@breaks("ISOLATE-4", cases="count.270-refused-chunk")
class EvictsTheOldestOf256Exchanges(Variant):
    def __init__(self):
        self.request_ids = collections.deque()

    def on_start(self, params):
        self.request_ids.append(params["requestId"])
        if len(self.request_ids) > 256:
            self.inject_chunk({"requestId": self.request_ids.popleft(), "data": "", "cancel": True})


@breaks("ISOLATE-8", cases="memory.finished-late-cancels")
class KeepsEveryCancel(Variant):
    def __init__(self):
        self.cancels = []

    def on_request_chunk(self, params):
        if params.get("cancel"):
            self.cancels.append(params)
