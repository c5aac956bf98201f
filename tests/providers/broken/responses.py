"""Faults in response frames and their flow."""

import collections

import attrs

import inferwire

from ..variant import HEAD, RESPONSE_CHUNK, Variant, is_accepted
from .registry import breaks


def is_frame(message):
    return message.get("method") in (HEAD, RESPONSE_CHUNK)


@attrs.frozen
class ExchangeProxy:
    """An exchange with some of its methods replaced."""

    exchange: inferwire.Exchange
    methods: dict

    @property
    def relay(self):
        return ExchangeProxy(self.exchange.relay, self.methods)

    def __getattr__(self, name):
        return self.methods.get(name) or getattr(self.exchange, name)


@breaks("RESP-1")
class NotifiesInsteadOfCalling(Variant):
    def send_to_runtime(self, message):
        if message.get("method") == RESPONSE_CHUNK:
            self.acknowledge_frame(message)
            del message["id"]
        super().send_to_runtime(message)


@breaks("RESP-2")
class SendsTheHeadWithTheFirstData(Variant):
    """So an empty response never gets one."""

    def should_drop_frame(self, message, params):
        return message.get("method") == HEAD and (
            message["params"]["status"] == 204
            or message["params"]["headers"].get("content-length") == ["0"]
        )


@breaks("RESP-3")
class SendsAnErrorWithNoHead(Variant):
    def should_drop_frame(self, message, params):
        return params.get("status") == 502 and not params["headers"]


@breaks("RESP-4")
class EndsOnlyWithData(Variant):
    def should_drop_frame(self, message, params):
        return params.get("end") and not params["data"] and "error" not in params


@breaks("RESP-5")
class EndsBeforeItFlushes(Variant):
    def replace_chunk(self, params):
        return (
            [{"data": "", "end": True}, params | {"end": False}]
            if params.get("end") and params["data"]
            else None
        )


@breaks("RESP-6")
class EndsAgainAfterAnError(Variant):
    def replace_chunk(self, params):
        return [params, {"data": "", "end": True}] if "error" in params else None


@breaks("RESP-8")
class SendsHeaderValuesAsStrings(Variant):
    def on_head(self, params):
        params["headers"] = {name: ", ".join(values) for name, values in params["headers"].items()}


@breaks("RESP-7")
class UsesTheUrlAlphabetOfBase64(Variant):
    def on_response_chunk(self, params):
        if params.get("binary"):
            params["data"] = params["data"].replace("+", "-").replace("/", "_")


@breaks("RESP-7")
class SendsTheStatusAsAString(Variant):
    def on_head(self, params):
        params["status"] = str(params["status"])


@breaks("RESP-8")
class LeavesEmptyDataOut(Variant):
    def on_response_chunk(self, params):
        if not params["data"]:
            del params["data"]


@breaks("RESP-8")
class KeepsTheCaseOfHeaderNames(Variant):
    def on_head(self, params):
        params["headers"] = {name.title(): values for name, values in params["headers"].items()}


@breaks("RESP-9")
class PutsTheMessageInTheData(Variant):
    def on_response_chunk(self, params):
        if "error" in params:
            params["data"] = params["error"]["message"]


@breaks("FLOW-1")
class NeverWaits(Variant):
    def on_reference_message(self, message):
        super().on_reference_message(message)
        if is_frame(message):
            self.acknowledge_frame(message)


@breaks("FLOW-1")
class DoesNotWaitForTheHead(Variant):
    def on_reference_message(self, message):
        super().on_reference_message(message)
        if message.get("method") == HEAD:
            self.acknowledge_frame(message)


@breaks("FLOW-2")
class RelaysWholeLines(Variant):
    async def handle_exchange(self, exchange):
        held = b""

        async def send(data, *, end=False):
            nonlocal held
            lines, line_break, held = (held + data).rpartition(b"\n")
            await exchange.send(lines + line_break + held * end, end=end)

        is_http = exchange.transport == "http"
        await super().handle_exchange(
            ExchangeProxy(exchange, {"send": send}) if is_http else exchange
        )


class MisreadsReplies(Variant):
    """Takes some replies to its response frames for acceptance."""

    def on_runtime_message(self, message):
        if "method" not in message and not is_accepted(message) and self.is_misread(message):
            self.acknowledge_frame(message)
        else:
            super().on_runtime_message(message)


@breaks("FLOW-3")
class IgnoresRefusals(MisreadsReplies):
    def is_misread(self, reply):
        return reply.get("result") == {"accepted": False}


@breaks("FLOW-4")
class IgnoresFailedCalls(MisreadsReplies):
    def is_misread(self, reply):
        return "error" in reply


@breaks("FLOW-5")
class QueuesWithoutLimit(Variant):
    async def handle_exchange(self, exchange):
        async def send(data, *, end=False):
            exchange.driver.core.send(data)
            if end:
                exchange.end()
            exchange.driver.flush()

        is_http = exchange.transport == "http"
        await super().handle_exchange(
            ExchangeProxy(exchange, {"send": send}) if is_http else exchange
        )


@breaks("FLOW-6", "FLOW-1")
class MatchesRepliesInOrder(Variant):
    def __init__(self):
        self.calls = collections.deque()

    def on_reference_message(self, message):
        if "method" in message:
            self.calls.append(message["id"])
        super().on_reference_message(message)

    def on_runtime_message(self, message):
        if "method" not in message and self.calls:
            message["id"] = self.calls.popleft()
        super().on_runtime_message(message)


@breaks("FLOW-6")
class UsesOneCallId(MatchesRepliesInOrder):
    def send_to_runtime(self, message):
        super().send_to_runtime(message | {"id": 1} if "method" in message else message)
