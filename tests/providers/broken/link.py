"""Faults in framing and JSON-RPC, on a lost link, and with extensions."""

import json
import os
import re
import socket

import trio

from inferwire.core import encode_frame

from ..variant import HEAD, START, Variant
from .registry import breaks


@breaks("LINK-1")
class CountsCharactersNotBytes(Variant):
    def encode_message(self, message):
        text = json.dumps(message, ensure_ascii=False)
        return f"Content-Length: {len(text)}\r\n\r\n{text}".encode()


@breaks("LINK-1")
class LogsToTheLink(Variant):
    def encode_message(self, message):
        line = b"INFO got a response\n" if message.get("method") == HEAD else b""
        return line + super().encode_message(message)


@breaks("LINK-1")
class WritesLatin1(Variant):
    def encode_message(self, message):
        return encode_frame(json.dumps(message, ensure_ascii=False).encode("latin-1", "replace"))


@breaks("LINK-2")
class DecodesEachReadAlone(Variant):
    def decode_frames(self, data):
        return super().decode_frames(
            re.sub(rb"\A[\x80-\xbf]+", lambda cut: b"?" * len(cut[0]), data)
        )


@breaks("LINK-2")
class TakesOneFramePerRead(Variant):
    """The others stay in its buffer until more bytes come."""

    def __init__(self):
        self.waiting = []

    def decode_frames(self, data):
        self.waiting += super().decode_frames(data)
        frames, self.waiting = self.waiting[:1], self.waiting[1:]
        return frames


@breaks("LINK-3")
class RequiresExactFrameHeader(Variant):
    buffer = b""

    def decode_frames(self, data):
        self.buffer += data
        frames = []
        while b"\r\n\r\n" in self.buffer:
            header, rest = self.buffer.split(b"\r\n\r\n", 1)
            length = int(header.removeprefix(b"Content-Length: "))
            if len(rest) < length:
                break
            frames.append(rest[:length])
            self.buffer = rest[length:]
        return frames


@breaks("LINK-4")
class RegistersWithoutConnecting(Variant):
    def on_reference_message(self, message):
        if message.get("method") == "connect":
            result = {"ok": True, "protocolVersion": 3}
            self.send_to_reference({"jsonrpc": "2.0", "id": message["id"], "result": result})
        else:
            super().on_reference_message(message)


@breaks("LINK-5")
class NeverAnswersStringIds(Variant):
    def send_to_runtime(self, message):
        if not isinstance(message.get("id"), str):
            super().send_to_runtime(message)


@breaks("LINK-5")
class TakesIdZeroForANotification(Variant):
    def send_to_runtime(self, message):
        if "method" in message or message["id"] != 0:
            super().send_to_runtime(message)


@breaks("LINK-6")
class ExpectsAnIdInEveryMessage(Variant):
    def on_runtime_message(self, message):
        self.last_id = message["id"]
        super().on_runtime_message(message)


@breaks("LINK-7")
class IgnoresUnknownMethods(Variant):
    def send_to_runtime(self, message):
        if message.get("error", {}).get("code") != -32601:
            super().send_to_runtime(message)


@breaks("LINK-8")
class DiesOfBadJson(Variant):
    def on_unreadable_frame(self, body):
        os._exit(1)


@breaks("LINK-9")
class LeavesNagleOn(Variant):
    async def write_link(self, data):
        self.link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, False)
        header, blank_line, body = data.partition(b"\r\n\r\n")
        await super().write_link(header + blank_line)
        await super().write_link(body)


@breaks("LOST-1")
class TakesALostLinkForTheEnd(Variant):
    def __init__(self):
        self.open = set()

    def on_start(self, params):
        self.open.add(params["requestId"])

    def on_request_chunk(self, params):
        if params.get("end"):
            self.open.discard(params["requestId"])

    async def on_link_lost(self):
        for request_id in self.open:
            self.inject_chunk({"requestId": request_id, "data": "", "end": True})
        await trio.sleep(1)


@breaks("LOST-2")
class IgnoresLostLink(Variant):
    async def on_link_lost(self):
        await trio.sleep_forever()


@breaks("EXTEND-1")
class RejectsUnknownFields(Variant):
    known = re.compile(r"requestId|method|url|headers|transport|interactionType|\w+Id").fullmatch

    def on_start(self, params):
        if not all(map(self.known, params)):
            del params["method"]


@breaks("EXTEND-1")
class ComparesWholeResults(Variant):
    def __init__(self):
        self.heads = set()

    def on_reference_message(self, message):
        if message.get("method") == HEAD:
            self.heads.add(message["id"])
        super().on_reference_message(message)

    def on_runtime_message(self, message):
        if "result" in message and message["id"] in self.heads:
            message["result"] = {"accepted": message["result"] == {"accepted": True}}
        super().on_runtime_message(message)


@breaks("EXTEND-2")
class RejectsNulls(Variant):
    def on_runtime_message(self, message):
        if message.get("method") == START and None in message["params"].values():
            del message["params"]["method"]
        super().on_runtime_message(message)
