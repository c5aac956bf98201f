"""The shape of a response.

The monitor checks these rules in every case. The cases here exercise each code path on which a
provider builds its frames differently.
"""

from ..harness import ANSWER, EVENT, CaseContext
from .common import EVERY_BYTE, MULTIBYTE
from .group import CaseGroup

group = CaseGroup()


@group.case(
    "response.plain",
    "RESP-4 RESP-1 RESP-2 RESP-3 RESP-7 RESP-8",
    "A head, data and an end, each a call",
)
async def check_plain(context: CaseContext) -> None:
    exchange, request = await context.start_forwarded_exchange()
    request.respond(ANSWER, headers=[("Content-Type", "application/json")])
    await exchange.expect_clean_end(ANSWER)


@group.case(
    "response.empty-body", "RESP-4 RESP-2", "An empty body gets a head and a terminal frame"
)
async def check_empty_body(context: CaseContext) -> None:
    exchange, request = await context.start_forwarded_exchange()
    request.respond(b"")
    await exchange.expect_clean_end(b"")


@group.case("response.late-end", "RESP-4", "An end that comes well after the last data is relayed")
async def check_late_end(context: CaseContext) -> None:
    exchange, request = await context.start_streaming_exchange()
    await context.wait_for_quiescence()
    request.finish()
    await exchange.expect_clean_end(EVENT)


@group.case(
    "response.empty-stream",
    "RESP-4 RESP-2",
    "A stream that ends with no data gets a terminal frame",
)
async def check_empty_stream(context: CaseContext) -> None:
    exchange, request = await context.start_forwarded_exchange()
    request.start_chunked_response()
    request.finish()
    await exchange.expect_clean_end(b"")


@group.case(
    "response.early-answer",
    "RESP-4",
    "An upstream that answers before it has the whole body is heard",
)
async def check_early_answer(context: CaseContext) -> None:
    exchange = context.send_request("half", end=False)
    await context.wait_for_quiescence()
    if not context.upstream_requests:
        exchange.end()  # This provider collects the body first.
    request = await context.wait_for_upstream_request(exchange)
    request.respond(ANSWER, status=413, headers=[("Connection", "close")])
    if not request.complete and not exchange.request_ended:
        exchange.send(" and half", end=True)
    await exchange.expect_clean_end(ANSWER, status=413, rule="HTTP-4")


@group.case(
    "response.end-behind-data",
    "RESP-5 RESP-6 HTTP-6",
    "The end does not overtake data that is queued",
)
async def check_end_behind_data(context: CaseContext) -> None:
    exchange, request = await context.start_unacknowledged_exchange()
    request.finish(ANSWER)
    await context.release_when_quiescent(exchange)
    await exchange.wait_for_end(rule="RESP-4")
    await context.wait_for_quiescence()
    await exchange.expect_clean_end(EVENT * 2 + ANSWER, rule="HTTP-6")


@group.case(
    "response.quiet-after-end",
    "RESP-6 RESP-5",
    "Nothing follows the end when the connection then breaks",
)
async def check_quiet_after_end(context: CaseContext) -> None:
    exchange, request = await context.start_forwarded_exchange()
    request.respond(ANSWER)
    await exchange.wait_for_end(rule="RESP-4")
    request.connection.reset()
    await context.wait_for_quiescence()


@group.case(
    "response.quiet-after-error",
    "RESP-6 RESP-3 RESP-9",
    "Nothing follows an error, and no second head precedes it",
)
async def check_quiet_after_error(context: CaseContext) -> None:
    exchange, request = await context.start_streaming_exchange()
    request.connection.close()
    await exchange.expect_failure(rule="FAIL-2")
    await context.wait_for_quiescence()


@group.case(
    "response.quiet-after-crossing-cancel",
    "RESP-6",
    "Nothing follows the end when a cancel crosses it",
)
async def check_quiet_after_crossing_cancel(context: CaseContext) -> None:
    exchange, request = await context.start_streaming_exchange(hold=True)
    request.finish()
    await exchange.wait_for_end(rule="RESP-4")
    exchange.cancel()
    exchange.release_acknowledgements()
    await context.wait_for_quiescence()


@group.case(
    "response.both-close",
    "RESP-6",
    "Both sides closing a WebSocket give one terminal frame",
    needs="websocket",
)
async def check_both_close(context: CaseContext) -> None:
    exchange, socket = await context.start_websocket_exchange()
    socket.close()
    exchange.end()
    await exchange.wait_for_end(rule="RESP-4")
    await context.wait_for_quiescence()


@group.case(
    "response.made-up-head",
    "RESP-8 RESP-3 RESP-7",
    "A head that the provider makes up is a full one",
)
async def check_made_up_head(context: CaseContext) -> None:
    await context.send_request(url=f"http://{context.reserve_refusing_address()}/").expect_failure(
        rule="FAIL-1"
    )


@group.case(
    "response.bare-head",
    "RESP-8 RESP-7",
    "A head with no headers and no reason phrase is a full one",
)
async def check_bare_head(context: CaseContext) -> None:
    exchange, request = await context.start_forwarded_exchange()
    request.send_head(200, reason="")
    request.send(ANSWER)
    request.connection.close()
    await exchange.expect_clean_end(ANSWER, rule="HTTP-6")


@group.case(
    "response.frames-of-a-cancel",
    "RESP-8 RESP-3",
    "What answers a cancel before the head keeps to the schema",
)
async def check_frames_of_a_cancel(context: CaseContext) -> None:
    exchange, _ = await context.start_forwarded_exchange()
    exchange.cancel()
    await context.wait_for_quiescence()


@group.case(
    "response.frames-of-a-websocket",
    "RESP-8",
    "The frames of a WebSocket keep to the schema",
    needs="websocket",
)
async def check_frames_of_a_websocket(context: CaseContext) -> None:
    exchange, socket = await context.start_websocket_exchange()
    socket.send("text", b"binary")
    socket.close()
    await exchange.wait_for_end(rule="WS-19")


@group.case("response.lower-case-names", "RESP-8 HTTP-5", "Header names are put in lower case")
async def check_lower_case_names(context: CaseContext) -> None:
    exchange, request = await context.start_forwarded_exchange()
    request.respond(headers=[("X-Request-ID", "Mixed-Case")])
    head = await exchange.wait_for_head(200, rule="HTTP-4")
    values = head.headers.get("x-request-id")
    context.expect_equal("x-request-id", values, ["Mixed-Case"], rule="HTTP-5", at=head.index)


@group.case(
    "response.base64-per-chunk",
    "RESP-7 HTTP-6",
    "Each binary chunk is padded base64 in the standard alphabet",
)
async def check_base64_per_chunk(context: CaseContext) -> None:
    exchange, request = await context.start_forwarded_exchange()
    request.start_chunked_response()
    sent = b""
    for data in b"\xff", b"\xfb\xff", EVERY_BYTE:
        request.send(data)
        sent += data
        await exchange.expect_body(sent, rule="HTTP-6")


@group.case(
    "response.long-run-of-astral-text",
    "RESP-7 HTTP-6",
    "Text is not cut between the halves of a surrogate pair",
)
async def check_long_run_of_astral_text(context: CaseContext) -> None:
    body = ("a" + MULTIBYTE[-1] * 100_000).encode()
    exchange, request = await context.start_forwarded_exchange()
    request.respond(body)
    await exchange.expect_clean_end(body, rule="HTTP-6")


@group.case(
    "response.error-has-no-data",
    "RESP-9",
    "Data that is queued when the upstream fails is not put in the error frame",
)
async def check_error_has_no_data(context: CaseContext) -> None:
    exchange, request = await context.start_unacknowledged_exchange()
    request.send(b"data: half \xf0\x9f")
    request.connection.close()
    await context.release_when_quiescent(exchange)
    await exchange.expect_failure(rule="FAIL-2")
