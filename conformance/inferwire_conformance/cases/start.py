"""Starting an exchange."""

from typing import Any
from urllib.parse import unquote

from ..harness import ABSENT, PROMPT, CaseContext
from .common import ECHO, MULTIBYTE
from .group import CaseGroup

group = CaseGroup()

_ROOT: dict[str, Any] = {
    "sessionId": "session-1",
    "agentId": "agent-1",
    "agentInvocationId": "invocation-1",
    "interactionType": "conversation-agent",
}
_SUBAGENT = _ROOT | {
    "agentId": "agent-2",
    "parentAgentId": "agent-1",
    "interactionType": "conversation-subagent",
}
_ECHOED = {
    "sessionId": "x-inferwire-session-id",
    "agentId": "x-inferwire-agent-id",
    "parentAgentId": "x-inferwire-parent-agent-id",
    "agentInvocationId": "x-inferwire-agent-invocation-id",
    "interactionType": "x-inferwire-interaction-type",
}


@group.case("start.default-transport", "START-1", "With no transport field, the transport is HTTP")
async def check_default_transport(context: CaseContext) -> None:
    await context.assert_round_trip(context.send_request(transport=ABSENT))


@group.case(
    "start.transport-is-not-guessed",
    "START-1",
    "A GET that only looks like a WebSocket's is served over HTTP",
)
async def check_transport_is_not_guessed(context: CaseContext, transport: str = "http") -> None:
    headers = {"upgrade": ["websocket"], "connection": ["Upgrade"]}
    exchange = context.send_request(
        "", method="GET", target="/ws/realtime", headers=headers, transport=transport
    )
    # An HTTP client may refuse those headers, which falls under HTTP-13.
    if request := await context.wait_for_upstream_request_or_end(exchange):
        context.expect_equal(
            "a WebSocket key", request.get_header("sec-websocket-key"), None, at=request.index
        )


@group.case(
    "start.both-transports",
    "START-1",
    "One path is served over each transport in turn",
    needs="websocket",
)
async def check_both_transports(context: CaseContext) -> None:
    exchange, socket = await context.start_websocket_exchange(target="/v1/responses")
    await context.assert_round_trip(context.send_request(target="/v1/responses"))
    exchange.send(PROMPT)
    await socket.expect_messages([PROMPT])


@group.parametrize(
    "start.request-id",
    "START-2",
    "A request id can be {}",
    {
        "numeric": ("a number's digits", "0070"),
        "empty": ("empty", ""),
        "long": ("900 characters long", "long-" * 180),
        "punctuated": ("full of punctuation", ' a/b?c="d"\\%s {e}\n'),
        "prototype": ("the name of a JavaScript property", "__proto__"),
    },
)
async def check_request_id(context: CaseContext, request_id: str) -> None:
    await context.assert_round_trip(context.send_request(requestId=request_id))


@group.parametrize(
    "start.similar-ids",
    "START-2 ISOLATE-3",
    "Ids that differ only {} name different exchanges",
    {
        "case": ("in letter case", "twin-a", "twin-A"),
        "digits": ("beyond a float's precision", "9007199254740992", "9007199254740993"),
        "normal-form": ("in Unicode normal form", "twin-\u00e9", "twin-e\u0301"),
    },
)
async def check_similar_ids(context: CaseContext, one: str, other: str) -> None:
    first, second = context.start_exchange(requestId=one), context.start_exchange(requestId=other)
    first.send("first", end=True)
    second.send("second", end=True)
    await context.assert_round_trip(first, "first")
    await context.assert_round_trip(second, "second")


@group.parametrize(
    "start.identity",
    "START-3",
    "A request is served {}",
    {
        "none": ("with no identity at all", {}),
        "session-only": ("for a session that the provider does not know", {"sessionId": "new"}),
        "subagent": ("for a subagent, with all five identity fields", _SUBAGENT),
        "no-session": ("for an agent outside any session", _ROOT | {"sessionId": ABSENT}),
        "new-type": ("with an unknown interaction type", _ROOT | {"interactionType": "dream"}),
        "odd-text": ("with any text as its identity", dict.fromkeys(_ECHOED, f"{MULTIBYTE}\n")),
    },
)
async def check_identity(context: CaseContext, fields: dict[str, Any]) -> None:
    await context.assert_round_trip(context.send_request(**fields))


@group.case(
    "start.known-interaction-types", "START-3", "A request of each known interaction type is served"
)
async def check_known_interaction_types(context: CaseContext) -> None:
    fields = {name: value for name, value in _ROOT.items() if name != "interactionType"}
    for kind in "agent", "subagent", "sampling", "background", "compaction", "user":
        await context.assert_round_trip(
            context.send_request(interactionType=f"conversation-{kind}", **fields)
        )


@group.case("start.retry", "START-3", "A retry with the same identity and body is served again")
async def check_retry(context: CaseContext) -> None:
    for _ in range(2):
        await context.assert_round_trip(context.send_request(target="/v1/responses", **_ROOT))


async def _assert_handler_sees_identity(
    context: CaseContext, fields: dict[str, Any], transport: str = "http"
) -> None:
    exchange = context.start_exchange(headers=ECHO, transport=transport, **fields)
    if transport == "http":
        exchange.send(PROMPT, end=True)
    request = await context.wait_for_upstream_request(exchange)
    echoed = {name: request.get_header(header) for name, header in _ECHOED.items()}
    observed = {name: unquote(value) for name, value in echoed.items() if value is not None}
    context.expect_equal("the identity that the handler saw", observed, fields, at=request.index)


@group.parametrize(
    "start.handler-sees",
    "START-4",
    "The handler sees {}",
    {
        "subagent": ("all five identity fields of a subagent", _SUBAGENT),
        "root": ("that a root agent has no parent", _ROOT),
        "new-type": ("an unknown interaction type as it is", {"interactionType": "Day-Dream"}),
        "odd-text": ("identity text unchanged", dict.fromkeys(_ECHOED, f" {MULTIBYTE}%41\n")),
    },
    needs="identity",
)
async def check_handler_sees(context: CaseContext, fields: dict[str, Any]) -> None:
    await _assert_handler_sees_identity(context, fields)


@group.case(
    "start.handler-sees-nothing-stale",
    "START-4",
    "No identity is left over from an earlier request",
    needs="identity",
)
async def check_handler_sees_nothing_stale(context: CaseContext) -> None:
    await _assert_handler_sees_identity(context, _SUBAGENT)
    await _assert_handler_sees_identity(context, {})


@group.case(
    "start.handler-sees-websocket",
    "START-4",
    "The handler sees a WebSocket's identity",
    needs="identity websocket",
)
async def check_handler_sees_websocket(context: CaseContext) -> None:
    await _assert_handler_sees_identity(context, _SUBAGENT, "websocket")


@group.case(
    "start.repeated-in-body",
    "START-5",
    "A start repeated within the body is served once",
    violates_spec=True,
)
async def check_repeated_in_body(context: CaseContext) -> None:
    exchange = context.send_request("one ", end=False)
    await context.wait_for_acknowledgements()
    exchange.start()
    await context.send_sequentially(exchange, ["two"], end=True)
    await context.assert_round_trip(exchange, "one two")
    await context.wait_for_quiescence()
    context.expect_request_count(1)


@group.case(
    "start.repeated-in-response",
    "START-5",
    "A request repeated within the response is served once",
    violates_spec=True,
)
async def check_repeated_in_response(context: CaseContext) -> None:
    exchange, request = await context.start_streaming_exchange()
    exchange.start()
    exchange.send(PROMPT, end=True)
    await context.wait_for_quiescence()
    context.expect_request_count(1)
    await context.finish_stream(exchange, request)


@group.case(
    "start.repeated-websocket",
    "START-5",
    "A repeated start opens no second WebSocket",
    violates_spec=True,
    needs="websocket",
)
async def check_repeated_websocket(context: CaseContext) -> None:
    exchange, socket = await context.start_websocket_exchange()
    exchange.start()
    await context.wait_for_quiescence()
    context.expect_request_count(1)
    exchange.send(PROMPT)
    await socket.expect_messages([PROMPT])


@group.parametrize(
    "start.unusable",
    "START-6",
    "A start {} gets a response that ends in failure",
    {
        "no-url": ("with no URL", {"url": ABSENT}),
        "no-method": ("with no method", {"method": ABSENT}),
        "url-type": ("whose URL is a number", {"url": 80}),
        "header-type": ("with a number for a header's values", {"headers": {"x-count": 3}}),
        "relative-url": ("with a relative URL", {"url": "/v1/responses"}),
        "bad-method": ("whose method has a space", {"method": "PO ST"}),
        "transport": ("with an unknown transport", {"transport": "pigeon"}),
    },
    violates_spec=True,
)
async def check_unusable(context: CaseContext, fields: dict[str, Any]) -> None:
    await context.expect_rejection(context.send_request(**fields))


@group.case(
    "start.unusable-scheme",
    "START-6",
    "A URL of another scheme is not fetched as HTTP",
    violates_spec=True,
)
async def check_unusable_scheme(context: CaseContext) -> None:
    await context.expect_rejection(
        context.send_request(url=f"pigeon://{context.upstream.authority}/v1/responses")
    )


@group.case(
    "start.finished-id",
    "START-8",
    "A finished exchange's id is rejected, or served with nothing carried over",
    violates_spec=True,
    since="0.2",
)
async def check_finished_id(context: CaseContext) -> None:
    async def try_reuse(*, cancels_late: bool) -> bool:
        first = context.send_request("first")
        await context.assert_round_trip(first, "first")
        await context.wait_for_quiescence()
        if cancels_late:
            first.cancel()
            await context.wait_for_quiescence()
        second = context.create_exchange(requestId=first.id)
        call, request_count = second.start(), len(context.upstream_requests)
        second.send("second", end=True)
        await context.wait_until(
            lambda: (
                second.failed
                or "error" in (call.reply or {})
                or context.upstream_requests[request_count:]
            ),
            "the start is served or rejected",
        )
        if is_served := len(context.upstream_requests) > request_count:
            await context.assert_round_trip(second, "second")
        return is_served

    if await try_reuse(cancels_late=False) and not await try_reuse(cancels_late=True):
        context.fail("a late cancel does not affect the next use of its id", "it was not served")


@group.parametrize(
    "start.close-ids",
    "START-2 ISOLATE-3",
    "Ids that differ only {} name different exchanges",
    {
        "whitespace": ("in outer whitespace", ["padded", " padded", "padded\n"]),
        "suffix": ("after 5,000 characters", ["p" * 5000 + suffix for suffix in ("", "a", "b")]),
        "numeric": ("in a number's spelling", ["77", "077", "77.0", "+77"]),
        "separator": ("after a separator", ["part", "part:1", "part/1", "part\0x"]),
    },
    since="0.2",
)
async def check_close_ids(context: CaseContext, request_ids: list[str]) -> None:
    cancelled, *others = [context.start_exchange(requestId=each) for each in request_ids]
    cancelled.cancel()
    for exchange in others:
        exchange.send(exchange.target, end=True)
        await context.assert_round_trip(exchange, exchange.target)


@group.parametrize(
    "start.identity-values",
    "START-3",
    "A request is served with {}",
    {
        "empty": ("empty identity fields", [dict.fromkeys(_ECHOED, "")]),
        "long": ("identity fields of 70,000 characters", [dict.fromkeys(_ECHOED, "x" * 70_000)]),
        "single": ("any one identity field alone", [{name: "alone"} for name in _ECHOED]),
        "own-parent": ("the same value in every identity field", [dict.fromkeys(_ECHOED, "same")]),
    },
    since="0.2",
)
async def check_identity_values(context: CaseContext, variants: list[dict[str, Any]]) -> None:
    for fields in variants:
        await context.assert_round_trip(context.send_request(**fields))


@group.case(
    "start.handler-sees-single",
    "START-4",
    "An absent identity field is not filled in from another field or an earlier request",
    needs="identity",
    since="0.2",
)
async def check_handler_sees_single(context: CaseContext) -> None:
    await _assert_handler_sees_identity(context, _SUBAGENT)
    for name, value in _SUBAGENT.items():
        await _assert_handler_sees_identity(context, {name: value})


@group.case(
    "start.handler-sees-empty",
    "START-4",
    "The handler can tell an empty identity field from an absent one",
    needs="identity",
    since="0.2",
)
async def check_handler_sees_empty(context: CaseContext) -> None:
    await _assert_handler_sees_identity(context, dict.fromkeys(_ECHOED, ""))


@group.parametrize(
    "start.invalid",
    "START-6",
    "A start {} gets a response that ends in failure",
    {
        "no-headers": ("with no headers field", {"headers": ABSENT}),
        "headers-type": ("whose headers are a list", {"headers": [["x-tag", "a"]]}),
        "method-type": ("whose method is a number", {"method": 1}),
        "empty-method": ("with an empty method", {"method": ""}),
        "identity-type": ("whose session id is an object", {"sessionId": {"id": 1}}),
    },
    violates_spec=True,
    since="0.2",
)
async def check_invalid_start(context: CaseContext, fields: dict[str, Any]) -> None:
    await context.expect_rejection(context.send_request(**fields))


@group.parametrize(
    "start.finished-id-after",
    "START-8",
    "A reused id does not get data that arrived after its first exchange {}",
    {"end": ("ended", False), "cancel": ("was cancelled", True)},
    violates_spec=True,
    since="0.2",
)
async def check_finished_id_after(context: CaseContext, cancels: bool) -> None:
    first, request = await context.start_streaming_exchange()
    if cancels:
        first.cancel()
    else:
        request.finish()
    await context.wait_for_quiescence()
    if not first.ended:
        context.skip("the provider sends no terminal frame after a cancel")
    first.send("stale")
    await context.wait_for_quiescence()
    context.send_request("second", requestId=first.id)
    await context.wait_for_quiescence()
    for request in context.upstream_requests[1:]:
        await request.expect_complete(b"second")


@group.case(
    "start.default-transport-is-not-guessed",
    "START-1",
    "With no transport field, neither the path nor the headers select WebSocket",
    since="0.2",
)
async def check_default_transport_is_not_guessed(context: CaseContext) -> None:
    await check_transport_is_not_guessed(context, ABSENT)
