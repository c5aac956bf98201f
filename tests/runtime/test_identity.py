"""The identity fields that the real runtime sends, and where they differ from its schema."""

import json
import uuid

import pytest
import trio

from tests.runtime.manual_provider import ManualProvider
from tests.support.model import Call, Model, make_delegation_prompt
from tests.support.runtime import Session, open_stdio_runtime

FIRST_PARTY_MODEL = {
    "id": "gpt-5.4",
    "name": "gpt-5.4",
    "supported_endpoints": ["/responses", "ws:/responses"],
    "model_picker_enabled": True,
    "capabilities": {
        "type": "chat",
        "supports": {"streaming": True, "tool_calls": True},
        "limits": {"max_prompt_tokens": 100_000, "max_context_window_tokens": 128_000},
    },
}
SAMPLING_PARAMS = {
    "requestId": "sampling-1",
    "serverName": "server",
    "mcpRequestId": 1,
    "request": {
        "messages": [{"role": "user", "content": {"type": "text", "text": "hi"}}],
        "maxTokens": 10,
    },
}


async def test_subagent_identity(provider):
    turn, first = await provider.start_http_turn()
    await first.send_answer(Call(*make_delegation_prompt("look").split(" ", 2)[1:]))
    child = await provider.receive_request(turn)
    await child.send_answer("found")
    resumed = await provider.receive_request(turn)
    await resumed.send_answer("done")
    assert await turn.wait_for_answer() == "done"
    second = await provider.receive_request(await provider.start_turn(session=turn.session))

    for root in (first, resumed, second):
        assert root.start["agentId"] == root.start["sessionId"] == turn.session.id
        assert root.start["interactionType"] == "conversation-agent"
        assert "parentAgentId" not in root.start
    [started] = [event for event in turn.session.events if event["type"] == "subagent.started"]
    assert child.start["agentId"] == started["agentId"] != turn.session.id
    assert child.start["parentAgentId"] == turn.session.id
    assert child.start["interactionType"] == "conversation-subagent"
    invocations = [r.start["agentInvocationId"] for r in (first, child, resumed, second)]
    assert [invocations.index(invocation) for invocation in invocations] == [0, 1, 0, 3]


@pytest.mark.parametrize(
    ("method", "params", "interaction_type"),
    [
        ("mcp.executeSampling", SAMPLING_PARAMS, "conversation-sampling"),
        ("history.compact", {}, "conversation-compaction"),
        ("ui.ephemeralQuery", {"question": "why?"}, "conversation-agent"),
    ],
)
async def test_auxiliary_identity(provider, method, params, interaction_type):
    turn, first = await provider.start_http_turn()
    await first.send_answer("done")
    await turn.wait_for_answer()
    peer = provider.peer
    await peer.send(peer.new_call(f"session.{method}", {"sessionId": turn.session.id, **params}))
    start = (await provider.receive_request(turn)).start
    assert start["interactionType"] == interaction_type
    assert start["agentId"] == turn.session.id
    assert start["agentInvocationId"] != first.start["agentInvocationId"]
    assert "parentAgentId" not in start


async def test_first_party_identity(tmp_path, monkeypatch):
    direct_paths = []

    def send_account(connection):
        direct_paths.append(connection.path)
        account = {"login": "test", "copilot_plan": "individual", "endpoints": {"api": origin}}
        body = json.dumps(account).encode()
        connection.send_response(200)
        connection.send_header("content-length", str(len(body)))
        connection.end_headers()
        connection.wfile.write(body)

    with Model() as model:
        monkeypatch.setattr(model.RequestHandlerClass, "do_GET", send_account)
        origin = model.url.removesuffix("/v1")
        variables = {
            "COPILOT_API_URL": origin,
            "COPILOT_DEBUG_GITHUB_API_URL": origin,
            "COPILOT_EXP_COPILOT_CLI_WEBSOCKET_RESPONSES": "true",
        }
        async with open_stdio_runtime(tmp_path, **variables) as peer, trio.open_nursery() as tasks:
            await peer.call("llmInference.setProvider")
            provider = ManualProvider(peer, tasks, origin)
            session = Session(peer, str(uuid.uuid4()))
            await session.call("create", model=FIRST_PARTY_MODEL["id"], gitHubToken="gho_test")
            turn = await provider.start_turn(session=session)
            catalog = await provider.receive_request(turn)
            catalog_chunk = await catalog.receive_chunk()
            await catalog.send_head(200, {"content-type": ["application/json"]})
            await catalog.send_data(json.dumps({"models": {"data": [FIRST_PARTY_MODEL]}}), end=True)
            start = (await provider.receive_request(turn)).start
            tasks.cancel_scope.cancel()

    assert set(direct_paths) == {"/copilot_internal/user"}
    assert (catalog.start["method"], catalog.start["url"]) == ("GET", f"{origin}/meta")
    assert not {"agentId", "agentInvocationId", "interactionType"} & catalog.start.keys()
    assert (catalog_chunk["data"], catalog_chunk["end"]) == ("", True)
    assert start["headers"]["x-agent-task-id"] != [start["agentInvocationId"]]
    assert start["headers"]["x-interaction-type"] == ["conversation-user"]
    assert start["interactionType"] == "conversation-agent"
