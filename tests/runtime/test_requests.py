"""What the real runtime's requests look like."""

import json

import pytest
import trio

from tests.runtime.manual_provider import CHUNK, START, ManualProvider, make_sse_body
from tests.support.runtime import (
    Session,
    get_schema_validator,
    open_stdio_runtime,
    provider_settings,
)


@pytest.mark.parametrize("prompt", ["hi", "word " * 60_000], ids=["short", "long"])
async def test_http_request_frames(provider, prompt):
    request = await provider.receive_request(await provider.start_turn(prompt=prompt))
    chunk = await request.receive_chunk()
    assert (request.start["method"], request.start["url"]) == (
        "POST",
        f"{provider.url}/chat/completions",
    )
    assert not {"host", "content-length", "accept-encoding"} & request.start["headers"].keys()
    assert (chunk["end"], chunk["binary"], chunk["cancel"]) == (True, False, False)
    assert prompt.strip() in json.loads(chunk["data"])["messages"][-1]["content"]
    assert "agentInvocationId" not in chunk
    calls = [
        message for message in provider.peer.received if message.get("method") in (START, CHUNK)
    ]
    assert [type(call["id"]) for call in calls] == [int, int]
    for call in calls:
        get_schema_validator(call["method"]).validate(call["params"])


async def test_abort_sends_cancel(provider):
    turn, request = await provider.start_http_turn()
    await request.send_head()
    await turn.session.call("abort")
    cancel = await request.receive_chunk()
    assert (cancel["cancel"], cancel["end"]) == (True, True)
    assert cancel["cancelReason"] in (
        "runtime cancelled the request",
        "runtime dropped the request",
    )
    assert not await request.send_data("late")


async def test_data_after_done_is_refused(provider):
    turn, request = await provider.start_http_turn()
    await request.send_head()
    assert await request.send_data(make_sse_body("fine"))
    assert await turn.wait_for_answer() == "fine"
    for _ in range(1000):
        if not await request.send_data("\n"):
            return
    pytest.fail("the request outlived its turn")


@pytest.mark.parametrize("transport", ["http", "websocket"])
async def test_configured_values_are_not_normalized(provider, transport):
    headers = {
        "Host": "model.test",
        "Accept-Encoding": "gzip",
        "Content-Length": "3",
        "Sec-WebSocket-Protocol": "a, b",
        "X-Padded": " a ",
        "X-Invalid": "a\nb",
    }
    url = f"{provider.url}/a/../é b"
    settings = provider_settings(url, transport) | {"headers": headers}
    session = await Session.create(provider.peer, url, provider=settings)
    start = (await provider.receive_request(await provider.start_turn(session=session))).start
    for name, value in headers.items():
        assert start["headers"][name.lower()] == [value]
    path = "/v1/a/../é b/chat/completions" if transport == "http" else "/v1/%C3%A9%20b/responses"
    assert start["url"].endswith(path)


async def test_head_timeout(tmp_path, model):
    async with (
        open_stdio_runtime(tmp_path, COPILOT_NATIVE_HTTP_TIMEOUT_MS="500") as peer,
        trio.open_nursery() as nursery,
    ):
        await peer.call("llmInference.setProvider")
        provider = ManualProvider(peer, nursery, model.url)
        turn, request = await provider.start_http_turn()
        cancel = await request.receive_chunk()
        assert (cancel["cancel"], cancel["cancelReason"]) == (True, "request timed out")
        assert await provider.receive_request_unless_finished(turn)
        nursery.cancel_scope.cancel()
