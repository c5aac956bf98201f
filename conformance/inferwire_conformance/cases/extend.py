"""What a newer runtime might send."""

from typing import Any

from ..harness import ANSWER, PROMPT, CaseContext
from ..harness.link import encode_json
from .common import assert_cancel_stops_stream
from .group import CaseGroup

group = CaseGroup(violates_spec=True)

_UNKNOWN_FIELD: dict[str, Any] = {"novelty": {"nested": [1, None, {"end": True}]}}


@group.case("extend.field-in-start", "EXTEND-1", "An unknown field in a start is ignored")
async def check_field_in_start(context: CaseContext) -> None:
    await context.assert_round_trip(context.send_request(**_UNKNOWN_FIELD))


@group.case("extend.field-in-chunk", "EXTEND-1", "An unknown field in a chunk is ignored")
async def check_field_in_chunk(context: CaseContext) -> None:
    exchange = context.start_exchange()
    exchange.send_chunk(data="one ", **_UNKNOWN_FIELD)
    await context.send_sequentially(exchange, ["two"], end=True)
    await context.assert_round_trip(exchange, "one two")


@group.case(
    "extend.field-in-result", "EXTEND-1", "An unknown field in an acknowledgement is ignored"
)
async def check_field_in_result(context: CaseContext) -> None:
    exchange, request = await context.start_forwarded_exchange()
    exchange.reply_with({"result": {"accepted": True, **_UNKNOWN_FIELD}})
    request.respond(ANSWER)
    await exchange.expect_clean_end(ANSWER)


@group.case(
    "extend.field-in-envelope",
    "EXTEND-1",
    "An unknown field beside a message's method and id is ignored",
)
async def check_field_in_envelope(context: CaseContext) -> None:
    context.runtime.serialize = lambda message: encode_json(message | _UNKNOWN_FIELD)
    await context.assert_round_trip(context.send_request())


@group.case("extend.null-identity", "EXTEND-2", "Identity fields that are null are absent")
async def check_null_identity(context: CaseContext) -> None:
    names = "sessionId", "agentId", "parentAgentId", "agentInvocationId", "interactionType"
    fields: dict[str, Any] = dict.fromkeys(names)
    await context.assert_round_trip(context.send_request(**fields))


@group.case("extend.null-transport", "EXTEND-2", "A transport that is null is HTTP")
async def check_null_transport(context: CaseContext) -> None:
    await context.assert_round_trip(context.send_request(transport=None))


@group.case("extend.null-flags", "EXTEND-2", "Flags that are null are false")
async def check_null_flags(context: CaseContext) -> None:
    exchange = context.start_exchange()
    names = "binary", "end", "cancel", "cancelReason", "agentInvocationId"
    exchange.send_chunk(data=PROMPT, **dict.fromkeys(names))
    await context.send_sequentially(exchange, ["\n"], end=True)
    await context.assert_round_trip(exchange, PROMPT + "\n")


@group.case("extend.null-reason", "EXTEND-2", "A cancel whose reason is null is a cancel")
async def check_null_reason(context: CaseContext) -> None:
    await assert_cancel_stops_stream(context, cancelReason=None)


@group.case(
    "extend.field-in-cancel", "EXTEND-1", "An unknown field in a cancel is ignored", since="0.2"
)
async def check_field_in_cancel(context: CaseContext) -> None:
    await assert_cancel_stops_stream(context, **_UNKNOWN_FIELD)


@group.case(
    "extend.fields-of-other-frames",
    "EXTEND-1",
    "A field that only another kind of frame defines is ignored",
    since="0.2",
)
async def check_fields_of_other_frames(context: CaseContext) -> None:
    exchange = context.start_exchange(data="junk", end=True, cancel=True, body="junk")
    exchange.send(PROMPT, end=True, error={"message": "junk"}, url="junk", transport="websocket")
    await context.assert_round_trip(exchange)


@group.case(
    "extend.websocket-fields",
    "EXTEND-2 EXTEND-1",
    "Null and unknown fields in a WebSocket message are ignored",
    needs="websocket",
    since="0.2",
)
async def check_websocket_fields(context: CaseContext) -> None:
    exchange, socket = await context.start_websocket_exchange()
    exchange.send_chunk(data="aGk=", binary=None, end=None, cancel=None, agentInvocationId=None)
    await socket.expect_messages(["aGk="])
    exchange.send("next", **_UNKNOWN_FIELD)
    await socket.expect_messages(["aGk=", "next"], rule="EXTEND-1")
