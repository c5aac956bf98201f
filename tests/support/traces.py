"""Writes conversations between a runtime and a provider, for the tests of traces."""

import base64
import contextlib
import itertools
import json
import re
import sys

import pytest
import trio

from inferwire.traces.placeholders import PLACEHOLDER
from inferwire.traces.records import Record
from tests.support.runtime import TIMEOUT, open_process

INFERWIRE = [sys.executable, "-m", "inferwire"]
URL = "https://models.example/v1/chat/completions"


class Conversation:
    """Each call is acknowledged at once, and takes a millisecond."""

    def __init__(self):
        self.records = []
        self.now = 0.0
        self._ids = {"runtime": itertools.count(1), "provider": itertools.count(1)}

    def say(self, sender, **message):
        receiver = "provider" if sender == "runtime" else "runtime"
        self.records.append(Record(self.now, sender, receiver, {"jsonrpc": "2.0", **message}))

    def call(self, sender, method, params, result):
        number = next(self._ids[sender])
        self.say(sender, id=number, method=f"llmInference.{method}", params=params)
        self.now = round(self.now + 0.001, 6)
        self.say("provider" if sender == "runtime" else "runtime", id=number, result=result)
        return self

    def wait(self, seconds):
        self.now = round(self.now + seconds, 6)
        return self

    def start(self, request="r", **fields):
        params = {"requestId": request, "method": "POST", "url": URL, "headers": {}, **fields}
        return self.call("runtime", "httpRequestStart", params, {})

    def socket(self, request="r", **fields):
        url = "wss://models.example/v1/responses"
        self.start(request, method="GET", url=url, transport="websocket", **fields)
        return self.head(request, status=101)

    def ask(self, data, request="r", **fields):
        return self.call("runtime", "httpRequestChunk", _chunk(request, data, fields), {})

    def head(self, request="r", **fields):
        params = {"requestId": request, "status": 200, "headers": {}, **fields}
        return self.call("provider", "httpResponseStart", params, {"accepted": True})

    def answer(self, data, request="r", accepted=True, **fields):
        params = _chunk(request, data, fields)
        return self.call("provider", "httpResponseChunk", params, {"accepted": accepted})

    def into(self, recorder, flush=False):
        for record in self.records:
            raw = json.dumps(record.message).encode()
            recorder.observe(record.sender == "provider", record.message, raw)
            if flush:
                recorder.flush()


def shorten_placeholders(data):
    return re.sub(PLACEHOLDER.pattern.encode(), b"REDACTED", data)


def _chunk(request, data, fields):
    if isinstance(data, bytes):
        data, fields = base64.b64encode(data).decode(), {"binary": True, **fields}
    elif isinstance(data, dict):
        data = json.dumps(data)
    return {"requestId": request, "data": data, **fields}


def outline(node):
    """The shape of a tree from `inferwire trace --json`, with each invocation's attempts."""
    if node["attempts"]:
        return f"{node['kind']}[{len(node['attempts'])}]"
    return f"{node['kind']}({' '.join(map(outline, node['children']))})"


@contextlib.asynccontextmanager
async def open_tap(path, address, **options):
    """`inferwire tap` in front of an address. Yields its port, and stops it as a user would."""
    async with open_process(
        [*INFERWIRE, "tap", "--record", path, "--connect", address], **options
    ) as tap:
        line = b""
        with trio.fail_after(TIMEOUT):
            while not line.endswith(b"\n"):
                line += await tap.stdout.receive_some() or pytest.fail("the tap did not start")
        yield int(line.rpartition(b":")[2])
        tap.terminate()
        with trio.fail_after(TIMEOUT):
            assert await tap.wait() == 0
