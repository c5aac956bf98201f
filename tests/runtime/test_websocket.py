"""How the real runtime uses the WebSocket transport."""

import base64
import json

import pytest
import trio.testing

from tests.runtime.manual_provider import CHUNK, make_websocket_messages
from tests.support.model import Call, make_delegation_prompt


async def test_messages_wait_for_101(provider):
    turn = await provider.start_turn("websocket")
    request = await provider.receive_request(turn)
    assert (request.start["method"], request.start["transport"]) == ("GET", "websocket")
    assert request.start["url"] == f"ws{provider.url.removeprefix('http')}/responses"
    assert await turn.is_still_pending()
    assert not [message for message in provider.peer.received if message.get("method") == CHUNK]
    await request.send_head(101, {})
    assert not (await request.receive_chunk())["end"]


async def test_socket_is_reused(provider):
    turn = await provider.start_turn("websocket", "first")
    request = await provider.receive_request(turn)
    await request.send_head(101, {})
    first = await request.receive_chunk()
    await request.send_messages("one")
    assert await turn.wait_for_answer() == "one"
    await provider.start_turn(prompt="second", session=turn.session)
    second = await request.receive_chunk()
    assert request.start["agentInvocationId"] == first["agentInvocationId"]
    assert second["agentInvocationId"] != first["agentInvocationId"]
    body = json.loads(second["data"])
    assert body["previous_response_id"] == "resp_0"
    assert len(body["input"]) == 1


@pytest.mark.parametrize("status", [200, 400, 401, 502, None])
async def test_failed_handshake_falls_back(provider, status):
    turn = await provider.start_turn("websocket")
    request = await provider.receive_request(turn)
    if status:
        await request.send_head(status, {})
    else:
        await request.send_data("", error={"message": "refused"})
    fallback = (await provider.receive_request(turn)).start
    assert (fallback["method"], fallback["transport"]) == ("POST", "http")


async def test_the_runtime_accepts_binary_and_empty_messages(provider):
    turn, request = await provider.start_websocket_turn()
    assert await request.send_data("")
    for message in make_websocket_messages("fine"):
        assert await request.send_data(base64.b64encode(message.encode()).decode(), binary=True)
    assert await turn.wait_for_answer() == "fine"


async def test_abort_cancels_the_socket(provider):
    turn, request = await provider.start_websocket_turn()
    await turn.session.call("abort")
    assert (await request.receive_chunk())["cancel"]


@pytest.mark.parametrize("state", ["opened", "in a turn", "idle"])
@pytest.mark.parametrize(
    ("terminal_fields", "next_transport"),
    [({"end": True}, "websocket"), ({"error": {"message": "closed"}}, "http")],
    ids=["clean end", "error"],
)
async def test_terminal_frame_selects_transport(provider, state, terminal_fields, next_transport):
    turn = await provider.start_turn("websocket")
    request = await provider.receive_request(turn)
    await request.send_head(101, {})
    if state != "opened":
        await request.receive_chunk()
        messages = make_websocket_messages("one")
        for message in messages if state == "idle" else messages[:-2]:
            await request.send_data(message)
    if state == "idle":
        await turn.wait_for_answer()
    await request.send_data("", **terminal_fields)
    if state == "idle":
        turn = await provider.start_turn(session=turn.session)
    assert (await provider.receive_request(turn)).start["transport"] == next_transport
    if state == "idle":
        await trio.testing.wait_all_tasks_blocked()
        failed = "model.call_failure" in [event["type"] for event in turn.session.events]
        assert failed == ("error" in terminal_fields)


@pytest.mark.parametrize("event_type", ["response.failed", "error"])
async def test_failure_event_cancels_the_socket(provider, event_type):
    _, request = await provider.start_websocket_turn()
    error = {"code": "bad_request", "message": "rejected"}
    response = {"id": "resp_0", "status": "failed", "output": [], "error": error}
    await request.send_data(json.dumps({"type": event_type, "response": response, "error": error}))
    cancel = await request.receive_chunk()
    assert (cancel["cancel"], cancel["cancelReason"]) == (True, "runtime closed the websocket")


async def test_subagent_opens_a_socket(provider):
    turn, request = await provider.start_websocket_turn()
    await request.send_messages(Call(*make_delegation_prompt("look").split(" ", 2)[1:]))
    start = (await provider.receive_request(turn)).start
    assert (start["transport"], start["parentAgentId"]) == ("websocket", turn.session.id)
