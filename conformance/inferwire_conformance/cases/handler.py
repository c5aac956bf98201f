"""What the application's handler sees and does. Each case needs an optional feature."""

from ..harness import ABSENT, CaseContext
from .common import ECHO, MULTIBYTE, read_logged_values
from .group import CaseGroup
from .transports import parametrize_transports, send_on_transport

group = CaseGroup(since="0.2")


@parametrize_transports(
    group,
    "handler.throws",
    "FAIL-8 ISOLATE-4",
    "A handler that throws before its head fails only its own exchange",
    needs="handler-error",
)
async def check_throws(context: CaseContext, transport: str, when: str = "before-head") -> None:
    neighbour, request = await context.start_streaming_exchange()
    exchange = send_on_transport(context, transport, headers={"x-inferwire-raise": [when]})
    await exchange.expect_failure()
    await context.wait_for_quiescence()
    request.finish()
    await neighbour.expect_clean_end(rule="ISOLATE-4")


@group.case(
    "handler.throws-after-data",
    "FAIL-8 ISOLATE-4",
    "A handler that throws after sending data ends its response with an error",
    needs="handler-error",
)
async def check_throws_after_data(context: CaseContext) -> None:
    await check_throws(context, "http", "after-data")


@group.parametrize(
    "handler.message-invocation",
    "WS-12",
    "The handler sees each message's own invocation id {}",
    {
        "turns": ("in later turns", ["turn-1", "turn-2", f"turn {MULTIBYTE}", "turn-1"], True),
        "absent": ("or that it has none", ["turn-2", ABSENT, "turn-3"], True),
        "burst": ("when messages arrive together", [f"turn-{n}" for n in range(2, 8)], False),
    },
    needs="message-identity websocket",
)
async def check_message_invocation(
    context: CaseContext, invocation_ids: list[str], waits: bool
) -> None:
    def get_logged_ids() -> list[str]:
        return read_logged_values(context, "message-invocation-id")

    exchange, socket = await context.start_websocket_exchange(
        headers=ECHO, agentInvocationId="turn-1"
    )
    messages: list[bytes | str] = []
    for index, invocation_id in enumerate(invocation_ids):
        messages.append(f"message {index}")
        exchange.send(messages[-1], agentInvocationId=invocation_id)
        if waits:
            await socket.expect_messages(messages, rule="WS-3")
    await socket.expect_messages(messages, rule="WS-3")
    await context.wait_until(
        lambda: len(get_logged_ids()) >= len(messages),
        "a line `inferwire-message-invocation-id: …` on standard error for each message",
    )
    expected = ["" if each is ABSENT else each for each in invocation_ids]
    context.expect_equal("the invocation ids that the handler saw", get_logged_ids(), expected)
