"""The link: framing, registration and JSON-RPC."""

import functools
import json
from collections.abc import Callable, Iterable
from typing import Any

import trio

from inferwire.core import encode_frame
from inferwire.traces.records import REQUEST_CHUNK, REQUEST_START

from ..harness import ANSWER, EVENT, PROMPT, CaseContext
from ..harness.link import REGISTER, encode_json
from ..harness.write_queue import split_bytes
from .common import BUFFER_SIZES, MIB, MULTIBYTE, make_text
from .group import CaseGroup

group = CaseGroup()

# Long enough that a provider on a busy machine reads the first part of a frame by itself.
_GAP_SECONDS = 0.05
_STALL_SECONDS = 0.03
_STALL_SAMPLE_COUNT = 30
_MAX_STALL_ATTEMPTS = 600


@group.case("link.length-in-bytes", "LINK-1", "Content-Length counts bytes, not characters")
async def check_length_in_bytes(context: CaseContext) -> None:
    # The id must come back as it is, even from a provider that sends all data as base64.
    exchange, request = await context.start_forwarded_exchange(requestId=f"length-{MULTIBYTE}")
    request.respond(MULTIBYTE.encode())
    await exchange.expect_clean_end(MULTIBYTE.encode())


@group.case(
    "link.escapes-written",
    "LINK-1 HTTP-6",
    "Quotes, backslashes and control characters are escaped in JSON",
)
async def check_escapes_written(context: CaseContext) -> None:
    body = b'"\\ \\u0041 \\" ' + bytes(range(32)) + b"\x7f"
    exchange, request = await context.start_forwarded_exchange()
    request.respond(body, headers=[("ETag", '"a\\b"')])
    await exchange.expect_clean_end(body, rule="HTTP-6")


@group.case(
    "link.concurrent-writes",
    "LINK-1 ISOLATE-3",
    "Large frames of different exchanges are not written into each other",
)
async def check_concurrent_writes(context: CaseContext) -> None:
    pairs = [await context.start_forwarded_exchange() for _ in range(6)]
    bodies = [b"%d" % number * (MIB // 2) for number in range(6)]
    for (_, request), body in zip(pairs, bodies, strict=True):
        request.respond(body)
    for (exchange, _), body in zip(pairs, bodies, strict=True):
        await exchange.expect_clean_end(body, rule="ISOLATE-3")


def _split_after(marker: bytes) -> Callable[[bytes], Iterable[bytes]]:
    return lambda frame: [b"".join(frame.partition(marker)[:2]), frame.partition(marker)[2]]


@group.parametrize(
    "link.split",
    "LINK-2",
    "A frame can be split {}",
    {
        "everywhere": ("into packets of three bytes", lambda frame: split_bytes(frame, 3)),
        "in-name": ("inside the header's name", _split_after(b"Content-Le")),
        "in-length": ("between the digits of its length", lambda frame: [frame[:17], frame[17:]]),
        "in-blank-line": ("inside the empty line", _split_after(b"\r\n\r")),
        "before-body": ("between its header and its body", _split_after(b"\r\n\r\n")),
        "in-character": ("inside a UTF-8 character", _split_after(b"\xf0\x9f")),
        "before-last-byte": ("before its last byte", lambda frame: [frame[:-1], frame[-1:]]),
    },
)
async def check_split(context: CaseContext, split: Callable[[bytes], Iterable[bytes]]) -> None:
    def split_with_delay(frame: bytes) -> list[bytes]:
        first, *rest = split(frame)
        context.link.write_queue.write(first)
        context.link.write_queue.enqueue(lambda: trio.sleep(_GAP_SECONDS))
        return rest

    context.runtime.split_frame = split_with_delay
    await context.assert_round_trip(context.send_request(MULTIBYTE), MULTIBYTE)


@group.case(
    "link.straddling-packet",
    "LINK-2",
    "One packet can hold the end of a frame and the beginning of the next",
)
async def check_straddling_packet(context: CaseContext) -> None:
    frames: list[bytes] = []
    context.runtime.split_frame = lambda frame: frames.append(frame) or []  # type: ignore[func-returns-value]
    exchange = context.send_request()
    context.runtime.split_frame = None
    start, chunk = frames
    context.link.write_queue.write_packets([start[:-9], start[-9:] + chunk[:9], chunk[9:]])
    await context.assert_round_trip(exchange)


@group.case("link.many-frames-at-once", "LINK-2", "One packet can hold many frames")
async def check_many_frames_at_once(context: CaseContext) -> None:
    for exchange in [context.send_request() for _ in range(4)]:
        await context.assert_round_trip(exchange)


@group.case("link.large-frame", "LINK-2 BODY-1", "A frame can be much larger than one read")
async def check_large_frame(context: CaseContext) -> None:
    body = make_text(4 * MIB)
    await context.assert_round_trip(context.send_request(body), body)


def _reverse_members(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _reverse_members(value[name]) for name in reversed(value)}
    return value


@group.parametrize(
    "link.json-spelling",
    "LINK-2",
    "JSON can be written with {}",
    {
        "white-space": (
            "line breaks, empty lines and indentation",
            lambda message: json.dumps(message, indent="\r\n\r\n\t").encode() + b"\r\n",
        ),
        "escapes": (
            "escapes for slashes and for characters beyond ASCII",
            lambda message: json.dumps(message).replace("/", "\\/").encode(),
        ),
        "member-order": (
            "its members in any order",
            lambda message: encode_json(_reverse_members(message)),
        ),
    },
)
async def check_json_spelling(context: CaseContext, serialize: Callable[[Any], bytes]) -> None:
    context.runtime.serialize = serialize
    await context.assert_round_trip(context.send_request(f"/{MULTIBYTE}"), f"/{MULTIBYTE}")


@group.case("link.frame-inside-data", "LINK-2", "Data that looks like a frame is only data")
async def check_frame_inside_data(context: CaseContext) -> None:
    body = 'Content-Length: 9\r\n\r\n{"id":1}}'
    await context.assert_round_trip(context.send_request(body), body)


_TYPE = b"Content-Type: application/vscode-jsonrpc; charset=utf-8\r\n"


@group.parametrize(
    "link.header",
    "LINK-3",
    "A frame's header can have {}",
    {
        "type-first": ("Content-Type before its length", _TYPE + b"Content-Length: %d\r\n"),
        "type-last": ("Content-Type after its length", b"Content-Length: %d\r\n" + _TYPE),
        "lower-case": ("its name in lower case", b"content-length: %d\r\n"),
    },
    violates_spec=True,
)
async def check_header(context: CaseContext, template: bytes) -> None:
    context.runtime.encode_frame = lambda body: template % len(body) + b"\r\n" + body
    await context.assert_round_trip(context.send_request())


@group.case("link.registration", "LINK-4", "The provider connects first, and registers once")
async def check_registration(context: CaseContext) -> None:
    await context.wait_for_quiescence()
    context.expect_equal(
        "the calls that register a provider", context.link.registration_calls, ["connect", REGISTER]
    )


async def _expect_all_acknowledged(context: CaseContext) -> None:
    for call in list(context.runtime.calls):
        reply = await context.runtime.wait_for_reply(call)
        members = {name: reply[name] for name in ("result", "error") if name in reply}
        context.expect_equal("the reply", members, {"result": {}})


@group.case("link.acknowledges-start", "LINK-5", "A start is acknowledged before its body has come")
async def check_acknowledges_start(context: CaseContext) -> None:
    context.start_exchange()
    await _expect_all_acknowledged(context)


@group.case(
    "link.acknowledges-chunks", "LINK-5", "Chunks are acknowledged before the upstream has answered"
)
async def check_acknowledges_chunks(context: CaseContext) -> None:
    exchange = context.send_request("one", end=False)
    exchange.send("two", end=True)
    await _expect_all_acknowledged(context)


@group.case("link.acknowledges-cancel", "LINK-5", "A cancel is acknowledged")
async def check_acknowledges_cancel(context: CaseContext) -> None:
    exchange, _ = await context.start_streaming_exchange()
    exchange.cancel()
    await _expect_all_acknowledged(context)


@group.case(
    "link.acknowledges-messages", "LINK-5", "WebSocket messages are acknowledged", needs="websocket"
)
async def check_acknowledges_messages(context: CaseContext) -> None:
    exchange, _ = await context.start_websocket_exchange()
    exchange.send(PROMPT)
    await _expect_all_acknowledged(context)


@group.parametrize(
    "link.call-id",
    "LINK-5",
    "A reply has its call's id when that is {}",
    {
        "zero": ("zero", 0),
        "large": ("too large for 32 bits", 2**53 - 1),
        "string": ("a string", "call-one"),
        "digits": ("a string of digits", "42"),
    },
    violates_spec=True,
)
async def check_call_id(context: CaseContext, call_id: int | str) -> None:
    context.create_exchange().start(call_id=call_id)
    await _expect_all_acknowledged(context)


@group.parametrize(
    "link.notification",
    "LINK-6 LINK-5",
    "A notification {} disturbs nothing, and gets no reply",
    {
        "lifecycle": (
            "about another client's session",
            "session.lifecycle",
            {"type": "session.created", "sessionId": "someone-elses"},
        ),
        "unknown": ("of an unknown kind", "novelty.happened", {"detail": [1, None]}),
    },
)
async def check_notification(context: CaseContext, method: str, params: object) -> None:
    exchange, request = await context.start_streaming_exchange()
    context.runtime.notify(method, params)
    await context.expect_stream_undisturbed(exchange, request)


@group.parametrize(
    "link.unknown-method",
    "LINK-7",
    "A call to an unknown method {} gets the error -32601",
    {
        "elsewhere": ("of another API", "novelty.ask"),
        "of-this-api": ("under llmInference", "llmInference.httpRequestNovelty"),
    },
    violates_spec=True,
)
async def check_unknown_method(context: CaseContext, method: str) -> None:
    error = (await context.runtime.wait_for_reply(context.runtime.call(method, {}))).get("error")
    context.expect_equal(
        "the error's code", error.get("code") if isinstance(error, dict) else None, -32601
    )


@group.parametrize(
    "link.bad-body",
    "LINK-8",
    "A frame that holds {} disturbs no exchange",
    {
        "broken-json": ("broken JSON", b'{"jsonrpc": '),
        "invalid-utf8": ("invalid UTF-8", b'{"jsonrpc":"2.0","method":"\xff\xfe"}'),
        "empty": ("nothing", b""),
        "null": ("JSON that is not an object", b"null"),
        "no-method": ("an object that is neither a call nor a reply", b'{"jsonrpc":"2.0"}'),
    },
    violates_spec=True,
)
async def check_bad_body(context: CaseContext, body: bytes) -> None:
    exchange, request = await context.start_streaming_exchange()
    context.runtime.write(encode_frame(body))
    await context.expect_stream_undisturbed(exchange, request)


@group.parametrize(
    "link.bad-call",
    "LINK-8",
    "{} disturbs no exchange",
    {
        "start-without-id": ("A start with no request id", REQUEST_START, {"method": "GET"}),
        "chunk-without-id": ("A cancel with no request id", REQUEST_CHUNK, {"cancel": True}),
        "list-as-params": ("A call whose parameters are a list", REQUEST_CHUNK, []),
    },
    violates_spec=True,
)
async def check_bad_call(context: CaseContext, method: str, params: object) -> None:
    exchange, request = await context.start_streaming_exchange()
    context.runtime.call(method, params)
    await context.expect_stream_undisturbed(exchange, request)


@group.case(
    "link.stray-reply",
    "LINK-8",
    "A refusal that answers no call ends no exchange",
    violates_spec=True,
)
async def check_stray_reply(context: CaseContext) -> None:
    exchange, request = await context.start_streaming_exchange()
    context.runtime.send({"jsonrpc": "2.0", "id": 987654321, "result": {"accepted": False}})
    await context.expect_stream_undisturbed(exchange, request)


@group.case(
    "link.repeated-reply", "LINK-8", "A second reply to one call is ignored", violates_spec=True
)
async def check_repeated_reply(context: CaseContext) -> None:
    exchange, request = await context.start_forwarded_exchange(hold=True)
    request.start_chunked_response()
    await exchange.wait_for_held_frame()
    head = exchange.held_frames[0]
    exchange.release_acknowledgements()
    context.runtime.send({"jsonrpc": "2.0", "id": head.get("id"), "result": {"accepted": True}})
    request.finish(ANSWER)
    await exchange.expect_clean_end(ANSWER)


@group.case("link.frames-go-out-whole", "LINK-9", "A frame's body does not trail its header")
async def check_frames_go_out_whole(context: CaseContext) -> None:
    # Only the time within one frame counts, so a provider that is only slow passes. A stall is
    # invisible while the harness itself is not running, so such a frame is no sample.
    link, last_tick, max_gap = context.link, trio.current_time(), 0.0

    def measure_gap() -> None:
        nonlocal last_tick, max_gap
        now = trio.current_time()
        last_tick, max_gap = now, max(max_gap, now - last_tick)

    async def tick_forever() -> None:
        while True:
            await trio.sleep(0.002)
            measure_gap()

    link.quickack_enabled = False
    exchange, request = await context.start_streaming_exchange()
    context.nursery.start_soon(tick_forever)
    samples: list[bool] = []
    for _ in range(_MAX_STALL_ATTEMPTS):
        link.frame_delays.clear()
        exchange.discard_data()
        last_tick, max_gap = trio.current_time(), 0.0
        request.send(EVENT)
        await exchange.expect_body(EVENT, rule="FLOW-2")
        measure_gap()
        is_stalled = max(link.frame_delays, default=0) > _STALL_SECONDS
        if is_stalled or max_gap < _STALL_SECONDS / 2:
            samples.append(is_stalled)
        if len(samples) == _STALL_SAMPLE_COUNT:
            break
    else:
        context.abort_inconclusive("the machine is too busy to measure a stall of 30 ms")
    if sum(samples) >= 14:
        observed = f"{sum(samples)} small frames each stalled midway for over 30 ms"
        context.fail("each frame arrives in one go", observed)


@group.parametrize(
    "link.blocked",
    "LINK-1 ISOLATE-4",
    "A frame that is blocked on a full link stays whole when its exchange {}",
    {
        "cancelled": ("is cancelled", lambda exchange, request: exchange.cancel()),
        "reset": ("is reset", lambda exchange, request: request.connection.reset()),
    },
    since="0.2",
    long=True,
)
async def check_blocked_write(context: CaseContext, disrupt: Callable[..., object]) -> None:
    context.ignore_should_rules()
    neighbour, request = await context.start_streaming_exchange()
    streams = [await context.start_streaming_exchange() for _ in range(12)]
    with context.link.pause_reading():
        for _, stream in streams:
            stream.send(bytes(range(256)) * (MIB // 256))
        await context.wait_until_idle()
        for stream_pair in streams:
            disrupt(*stream_pair)
        request.finish(EVENT)
        await context.wait_until_idle()
    await neighbour.expect_clean_end(EVENT * 2, rule="ISOLATE-4")


@group.case("link.many-frames", "LINK-2", "One write can hold 1,100 frames", since="0.2")
async def check_many_frames(context: CaseContext) -> None:
    for _ in range(1100):
        context.runtime.notify("session.lifecycle", {"type": "session.updated", "sessionId": "s"})
    await context.assert_round_trip(context.send_request())


@group.case(
    "link.buffer-sizes", "LINK-2", "A frame can exactly fill a common read buffer", since="0.2"
)
async def check_buffer_sizes(context: CaseContext) -> None:
    def pad_frame(size: int, body: bytes) -> bytes:
        frames = (encode_frame(body.ljust(size - overhead)) for overhead in range(24, 27))
        return next(frame for frame in frames if len(frame) == size)

    for size in BUFFER_SIZES:
        exchange = context.start_exchange()
        await context.wait_for_acknowledgements()
        context.runtime.encode_frame = functools.partial(pad_frame, size)
        exchange.send(PROMPT, end=True)
        context.runtime.reset_encoders()
        await context.assert_round_trip(exchange)


@group.parametrize(
    "link.reply",
    "LINK-2",
    "An acknowledgement can {}",
    {
        "with-call": ("share a packet with a call", False),
        "before-notification": ("share a packet with a notification", True),
    },
    since="0.2",
)
async def check_reply_in_packet(context: CaseContext, notifies: bool) -> None:
    exchange, request = await context.start_unacknowledged_exchange()
    request.finish()
    exchange.release_acknowledgements()
    if notifies:
        context.runtime.notify("session.lifecycle", {"type": "session.updated", "sessionId": "s"})
    else:
        await context.assert_round_trip(context.send_request())
    await exchange.expect_clean_end(EVENT * 2)


@group.parametrize(
    "link.acknowledges",
    "LINK-5",
    "{} is acknowledged",
    {
        "late-cancel": ("A cancel for an exchange that has ended", True),
        "second-cancel": ("A second cancel", False),
    },
    since="0.2",
)
async def check_acknowledges_late_cancel(context: CaseContext, completes: bool) -> None:
    exchange, request = await context.start_streaming_exchange()
    if completes:
        await context.finish_stream(exchange, request)
    else:
        exchange.cancel()
    await context.wait_for_quiescence()
    exchange.cancel()
    await _expect_all_acknowledged(context)


@group.case(
    "link.acknowledges-blocked-upload",
    "LINK-5",
    "Chunks are acknowledged while the upstream is not reading",
    since="0.2",
    long=True,
)
async def check_acknowledges_blocked_upload(context: CaseContext) -> None:
    context.upstream.reads_immediately = False
    exchange = context.start_exchange()
    for _ in range(130):
        exchange.send("x" * 65_536)
    await _expect_all_acknowledged(context)


@group.case(
    "link.notification-variants",
    "LINK-6 LINK-5",
    "Notifications disturb nothing, whatever their parameters",
    since="0.2",
)
async def check_notification_variants(context: CaseContext) -> None:
    exchange, request = await context.start_unacknowledged_exchange()
    runtime = context.runtime
    runtime.send({"jsonrpc": "2.0", "method": "novelty.happened"})
    runtime.notify("novelty.happened", [1, "two"])
    runtime.notify("novelty.happened", {"text": "x" * 2 * MIB})
    runtime.notify("novelty.happened", {"id": exchange.held_frames[0]["id"], "result": {}})
    runtime.notify("llmInference.novelty", {"requestId": exchange.id, "data": "", "cancel": True})
    await context.release_when_quiescent(exchange)
    request.finish()
    await exchange.expect_clean_end(EVENT * 2)


@group.case(
    "link.session-deleted",
    "LINK-6",
    "Lifecycle notifications about its session do not end an exchange",
    since="0.2",
)
async def check_session_deleted(context: CaseContext) -> None:
    exchange, request = await context.start_streaming_exchange(sessionId="session-1")
    for event in "created", "updated", "foreground", "background", "deleted":
        params = {"type": f"session.{event}", "sessionId": "session-1"}
        context.runtime.notify("session.lifecycle", params)
    await context.expect_stream_undisturbed(exchange, request)


@group.parametrize(
    "link.header-has",
    "LINK-3",
    "A frame's header can have {}",
    {
        "upper-case": ("its name in upper case", b"CONTENT-LENGTH: %d\r\n"),
        "similar-names": (
            "other headers whose names contain Content-Length",
            b"X-Content-Length: 1\r\nContent-Length: %d\r\nContent-Length-Hint: 2\r\n",
        ),
    },
    violates_spec=True,
    since="0.2",
)
async def check_header_has(context: CaseContext, template: bytes) -> None:
    await check_header(context, template)


@group.parametrize(
    "link.reply-id",
    "LINK-5",
    "A reply has its call's id when that is {}",
    {"negative": ("negative", -1), "empty": ("an empty string", "")},
    violates_spec=True,
    since="0.2",
)
async def check_reply_id(context: CaseContext, call_id: int | str) -> None:
    await check_call_id(context, call_id)


@group.parametrize(
    "link.missing-method",
    "LINK-7",
    "A call to {} gets the error -32601",
    {
        "prototype": ("a method named like a JavaScript property", "constructor"),
        "suffix": ("a known method's name under another API", "novelty.httpRequestChunk"),
    },
    violates_spec=True,
    since="0.2",
)
async def check_missing_method(context: CaseContext, method: str) -> None:
    await check_unknown_method(context, method)


@group.parametrize(
    "link.invalid-body",
    "LINK-8",
    "A frame that holds {} disturbs no exchange",
    {
        "batch": ("a batch", b'[{"jsonrpc":"2.0","method":"novelty.happened"}]'),
        "deep": ("100,000 levels of nesting", b"[" * 100_000),
        "object-id": ("a reply whose id is an object", b'{"jsonrpc":"2.0","id":{},"result":{}}'),
        "null-id": (
            "an error with a null id",
            b'{"jsonrpc":"2.0","id":null,"error":{"code":-32700,"message":"Parse error"}}',
        ),
        "method-type": ("a method that is a list", b'{"jsonrpc":"2.0","method":[]}'),
    },
    violates_spec=True,
    since="0.2",
)
async def check_invalid_body(context: CaseContext, body: bytes) -> None:
    exchange, request = await context.start_unacknowledged_exchange()
    context.runtime.write(encode_frame(body))
    await context.release_when_quiescent(exchange)
    request.finish()
    await exchange.expect_clean_end(EVENT * 2)
