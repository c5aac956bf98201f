"""The runtime's side of one exchange, and the verdict on what came of it."""

import trio

from inferwire import core
from inferwire.testing._link import Message, decode_chunk_data

from .link import SoakLink, require
from .plan import Chunk, Fault, Plan, join_chunks

_BAD_STARTS: list[Message] = [
    {"url": "not a URL"},
    {"method": "A B"},
    {"headers": {"a": ["b\nc"]}},
    {"transport": "pigeon"},
    {"agentId": 7},
]
_BAD_DATA = [b"7", b'"!", "binary": true', b'"\\ud800"', b'"\xff"', b"]", b"[" * 300 + b"]" * 300]
_NO_RESPONSE = (Fault.UNREACHABLE, Fault.UNTRUSTED, Fault.NOT_TLS)
_BROKEN_RESPONSE = (Fault.RESET, Fault.EARLY_CLOSE, Fault.GARBAGE)


class SoakExchange:
    def __init__(self, plan: Plan, link: SoakLink) -> None:
        self.plan = plan
        self.fault = plan.fault  # NONE if the exchange was over before the fault's step.
        self.served = False  # Whether the upstream has had the request's head.
        self.sent: list[Chunk] = []
        self.ended = False
        self.lost_message_count = 0  # Those that the upstream lacked when the socket was closed.
        self.received: list[Chunk] = []
        self.runtime_closes = plan.random.random() < 0.5  # Of a WebSocket.
        self.delay = plan.random.random() * 0.2
        self._link = link
        self._steps_to_cancel = plan.random.randrange(len(plan.request) + 4)
        self._frames_to_fault = plan.random.randrange(3)
        self._bad_chunk = plan.random.randrange(len(plan.request))
        self._variant = plan.random.randrange(len(_BAD_STARTS) * len(_BAD_DATA))
        self._cancelled = False
        self._head: Message | None = None

    async def run_plan(self, address: str) -> None:
        plan = self.plan
        scheme = ("ws" if plan.websocket else "http") + ("s" if plan.tls else "")
        start: Message = {"url": f"{scheme}://{address}/{plan.name}"}
        start["headers"] = {"authorization": [f"Bearer key-of-{plan.name}"]}
        if plan.websocket:
            start |= {"method": "GET", "transport": "websocket"}
        if plan.fault is Fault.BAD_START:
            start |= _BAD_STARTS[self._variant % len(_BAD_STARTS)]
        with self._link.open_frames(plan.name) as frames:
            self._link.send_start(plan.name, **start)
            if not plan.websocket:
                await self._send_request()
            last = await self._receive_response(frames)
        self._check_outcome(last)

    def send_cancel(self) -> None:
        if not self._cancelled:
            self._cancelled = True
            self._link.send_chunk(self.plan.name, "junk", cancel=True)

    def check_data(
        self, received: list[Chunk], expected: list[Chunk], what: str, *, whole: bool
    ) -> None:
        if self.plan.websocket and self._head and self._head["status"] == 101:
            matches = received == (expected if whole else expected[: len(received)])
        else:
            data, full = join_chunks(received), join_chunks(expected)
            matches = data == full if whole else full.startswith(data)
        require(matches, f"{what} is not what was sent")

    def _count_step(self) -> None:
        if self.plan.fault is Fault.CANCEL and not self._steps_to_cancel:
            self.send_cancel()
        self._steps_to_cancel -= 1

    async def _send_request(self) -> None:
        plan, link = self.plan, self._link
        for index, chunk_data in enumerate(plan.request):
            self._count_step()
            if self._cancelled:
                return
            if plan.fault is Fault.BAD_CHUNK and index == self._bad_chunk:
                call = link.encode_call(core.REQUEST_CHUNK, {"requestId": plan.name, "data": "?"})
                link.send_frame(call.replace(b'"?"', _BAD_DATA[self._variant % len(_BAD_DATA)]))
                link.send_chunk(plan.name, "junk", end=True)
                return
            self.sent.append(chunk_data)
            self.ended = not plan.websocket and index == len(plan.request) - 1
            link.send_chunk(plan.name, chunk_data, end=self.ended)
            if self._variant % 2 and not self.ended:
                await trio.sleep(self.delay / 10)
        if plan.websocket and self.runtime_closes and not self._cancelled:
            self.ended = True
            link.send_chunk(plan.name, end=True)

    async def _receive_response(self, frames: trio.MemoryReceiveChannel[Message]) -> Message | None:
        """Returns the terminal frame, or None if a frame was refused before that."""
        while True:
            frame = await frames.receive()
            params: Message = frame["params"]
            is_head = frame["method"] == core.RESPONSE_START
            require(is_head == (self._head is None), "the head did not come first and once")
            if is_head:
                self._head = params
            elif params["data"] or not params.get("end"):
                require("error" not in params, "an error frame had data")
                self.received.append(decode_chunk_data(frame))
            self._count_step()
            if not await self._reply_to_frame(frame):
                return params if params.get("end") else None
            if params.get("end"):
                return params
            if is_head and params["status"] == 101:
                await self._send_request()

    async def _reply_to_frame(self, frame: Message) -> bool:
        fault = None if self._frames_to_fault else self.plan.fault
        self._frames_to_fault -= 1
        if fault is Fault.CALL_ERROR:
            self._link.send_reply(frame, error={"code": -32603, "message": "as planned"})
            return False
        if fault is Fault.SLOW_ACK:
            await trio.sleep(self.delay)
        self._link.acknowledge_frame(frame, accepted=fault is not Fault.DECLINE)
        return fault is not Fault.DECLINE

    def _check_outcome(self, last: Message | None) -> None:
        plan, fault = self.plan, self.plan.fault
        assert self._head is not None
        status, error = self._head["status"], last and last.get("error")
        outcome = f"ended with status {status} and error {error}"
        success = 429 if fault is Fault.REFUSAL else 101 if plan.websocket else 200
        if status == success:
            require(
                self._head["headers"].get("x-name") == [plan.name],
                "it got the head of another exchange",
            )
            whole = last is not None and not error
            self.check_data(self.received, plan.response, "the response", whole=whole)
            require(
                not (whole and self.lost_message_count), "the socket closed before its messages"
            )
        elif status != 400:
            require(not self.received, f"data came after a head of {status}")

        if self._cancelled and error:
            require(error.get("code") == "cancelled" and status in (success, 499), outcome)
        elif fault in (Fault.BAD_START, Fault.BAD_CHUNK):
            require((status, bool(error)) in ((400, False), (success, True)), outcome)
        elif fault in _NO_RESPONSE:
            require(status == 502 and error and not self.served, outcome)
        elif fault in _BROKEN_RESPONSE:
            require(status in (success, 502) and error, outcome)
        else:
            require(status == success and not error and fault is not Fault.STALL, outcome)
        if error:
            require("handler" not in error["message"], outcome)
            require("key-of-" not in error["message"], "an error holds the credential")

        by_frame = fault in (Fault.DECLINE, Fault.CALL_ERROR, Fault.SLOW_ACK)
        if (by_frame and self._frames_to_fault >= 0) or (
            fault is Fault.CANCEL and not self._cancelled
        ):
            self.fault = Fault.NONE
