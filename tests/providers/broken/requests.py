"""Faults in starting an exchange, in its request body, and in cancellation."""

import base64
import os
import re

from ..variant import REQUEST_CHUNK, START, Variant
from .registry import breaks


def is_cancel(message):
    return message.get("method") == REQUEST_CHUNK and message["params"].get("cancel")


class Tracking(Variant):
    """Tracks each exchange's state, and can reply to a call instead of the reference."""

    def __init__(self):
        self.started = set()
        self.complete = set()
        self.ended = set()

    def on_start(self, params):
        self.started.add(params["requestId"])

    def on_request_chunk(self, params):
        if params.get("end"):
            self.complete.add(params["requestId"])

    def on_response_chunk(self, params):
        if params.get("end") or "error" in params:
            self.ended.add(params["requestId"])

    def should_ignore_call(self, message):
        pass

    should_reject_call = should_ignore_call

    def on_runtime_message(self, message):
        if self.should_ignore_call(message):
            self.send_to_runtime({"jsonrpc": "2.0", "id": message["id"], "result": {}})
        elif self.should_reject_call(message):
            self.reply_error(message)
        else:
            super().on_runtime_message(message)

    def reply_error(self, call):
        error = {"code": -32602, "message": "Invalid params"}
        self.send_to_runtime({"jsonrpc": "2.0", "id": call["id"], "error": error})


@breaks("START-1")
class RequiresTheTransport(Variant):
    def on_start(self, params):
        params.setdefault("transport", "undefined")


@breaks("START-1")
class GuessesTheTransportFromHeaders(Variant):
    def on_start(self, params):
        if "upgrade" in params["headers"]:
            params["transport"] = "websocket"


@breaks("START-2")
class ReadsIdsAsNumbers(Variant):
    def on_start(self, params):
        if params["requestId"].isdecimal():
            params["requestId"] = str(int(params["requestId"]))

    on_request_chunk = on_start


@breaks("START-3")
class KnowsEveryInteractionType(Variant):
    known = re.compile(r"conversation-(agent|subagent|sampling|background|compaction|user)")

    async def handle_exchange(self, exchange):
        if not self.known.fullmatch(exchange.interaction_type or "conversation-agent"):
            raise ValueError("unknown interaction type")
        await super().handle_exchange(exchange)


class Echoing(Variant):
    features = ("websocket", "identity", "cancel-reason", "message-identity", "handler-error")

    async def handle_exchange(self, exchange):
        from inferwire_conformance.adapters import echo

        await echo.handler(exchange)


@breaks("START-4")
class LosesTheParentAgent(Echoing):
    def on_start(self, params):
        params.pop("parentAgentId", None)


@breaks("START-5")
class LetsARepeatedStartReplaceTheFirst(Tracking):
    def on_runtime_message(self, message):
        if message.get("method") == START and message["params"]["requestId"] in self.started:
            self.inject_chunk(
                {"requestId": message["params"]["requestId"], "data": "", "cancel": True}
            )
        super().on_runtime_message(message)


@breaks("START-6")
class RepliesOnlyRpcErrorToBadStart(Tracking):
    def should_reject_call(self, message):
        return message.get("method") == START and not {"url", "method"} <= set(message["params"])


@breaks("START-8")
class AppliesLateCancelToReusedId(Tracking):
    late_cancel_id = None

    def on_request_chunk(self, params):
        if params["requestId"] == self.late_cancel_id:
            params["cancel"] = True
        elif params.get("cancel") and params["requestId"] in self.ended:
            self.late_cancel_id = params["requestId"]


@breaks("BODY-1")
class SendsBase64AsItIs(Variant):
    def on_request_chunk(self, params):
        if not self.is_websocket(params):
            params["binary"] = False


@breaks("BODY-1")
class TakesAnEmptyChunkForTheEnd(Variant):
    def on_request_chunk(self, params):
        if not (self.is_websocket(params) or params["data"]):
            params["end"] = True


@breaks("BODY-1")
class StripsAByteOrderMark(Variant):
    def on_request_chunk(self, params):
        params["data"] = params["data"].removeprefix("\ufeff")


@breaks("BODY-2")
class TakesTheFirstChunkForTheBody(Variant):
    def on_request_chunk(self, params):
        if not self.is_websocket(params):
            params["end"] = True


@breaks("BODY-3")
class DropsEarlyChunks(Tracking):
    def should_ignore_call(self, message):
        is_chunk = message.get("method") == REQUEST_CHUNK
        return is_chunk and message["params"]["requestId"] not in self.started


@breaks("BODY-4")
class FailsAtALateChunk(Tracking):
    def on_request_chunk(self, params):
        if params["requestId"] in self.complete:
            params["cancel"] = True
        super().on_request_chunk(params)


@breaks("BODY-5")
class SkipsWhatIsNotBase64(Variant):
    def on_request_chunk(self, params):
        if params.get("binary"):
            letters = re.sub(r"[^A-Za-z0-9+/]", "", params["data"])
            letters = letters[:-1] if len(letters) % 4 == 1 else letters
            params["data"] = base64.b64encode(base64.b64decode(letters + "==")).decode()


@breaks("CANCEL-1")
class LooksAtEndBeforeCancel(Tracking):
    def on_request_chunk(self, params):
        if params.get("end") and params["requestId"] not in self.complete:
            params["cancel"] = False
        super().on_request_chunk(params)


@breaks("CANCEL-2")
class DecodesTheDataOfACancel(Tracking):
    def on_runtime_message(self, message):
        try:
            if is_cancel(message) and message["params"].get("binary"):
                base64.b64decode(message["params"]["data"], validate=True)
        except ValueError:
            self.reply_error(message)
        else:
            super().on_runtime_message(message)


@breaks("CANCEL-3")
class IgnoresACancelAfterTheEnd(Tracking):
    def should_ignore_call(self, message):
        return is_cancel(message) and message["params"]["requestId"] in self.complete


@breaks("CANCEL-4")
class EndsCleanlyAfterACancel(Variant):
    def on_response_chunk(self, params):
        if params.get("error", {}).get("code") == "cancelled":
            del params["error"]
            params["end"] = True


@breaks("CANCEL-6")
class AppliesLateCancelToNextExchange(Tracking):
    """As if the finished exchange's slot had been reused."""

    def on_start(self, params):
        self.latest = params["requestId"]

    def on_request_chunk(self, params):
        if params.get("cancel") and params["requestId"] in self.ended:
            params["requestId"] = self.latest


@breaks("CANCEL-6", "ISOLATE-1")
class DiesOfALateCancel(Tracking):
    def on_runtime_message(self, message):
        if is_cancel(message) and message["params"]["requestId"] in self.ended:
            os._exit(1)
        super().on_runtime_message(message)


@breaks("CANCEL-7")
class ReplacesCancelReason(Echoing):
    def on_request_chunk(self, params):
        params["cancelReason"] = "cancelled"
