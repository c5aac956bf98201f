"""The examples of docs/handlers.md, against real servers."""

import json
import socket
from types import SimpleNamespace

import pytest

from inferwire.testing import scripted_runtime
from tests.support.docs import read_code_blocks
from tests.support.model import Model
from tests.support.upstream import ScriptedServer, encode_response

CHAT = json.dumps({"messages": [{"role": "user", "content": "hi"}]})
RUNTIME_KEY = {"authorization": "Bearer sk-from-the-runtime"}


@pytest.fixture
def model():
    with Model() as model:
        yield model


@pytest.fixture
def gateway():
    with Model() as model:
        yield model


@pytest.fixture
def page(monkeypatch, gateway):
    monkeypatch.setenv("MODEL_KEY", "model-key")
    monkeypatch.setenv("GATEWAY_KEY", "gateway-key")
    monkeypatch.setenv("GATEWAY_URL", gateway.url.replace("/v1", "/openai"))
    names = {}
    exec("\n".join(read_code_blocks("docs/handlers.md", "python")), names)
    return SimpleNamespace(**names)


async def send_chat(handler, url, **fields):
    async with scripted_runtime(handler) as runtime:
        return await runtime.request(f"{url}/chat/completions", CHAT, headers=RUNTIME_KEY, **fields)


async def test_the_default_route_signs(page, model):
    response = await send_chat(page.routed, model.url)
    assert response.body.endswith(b"data: [DONE]\n\n")
    assert model.requests[0].headers["authorization"] == "Bearer model-key"


async def test_compaction_goes_to_the_gateway_without_the_first_key(page, model, gateway):
    await send_chat(page.routed, model.url, interaction_type="conversation-compaction")
    [request] = gateway.requests
    assert request.path == "/openai/chat/completions"
    assert request.headers["x-gateway-key"] == "gateway-key"
    assert "authorization" not in request.headers
    assert not model.requests


async def test_a_local_answer(page, model):
    async with scripted_runtime(page.routed) as runtime:
        response = await runtime.request(f"{model.url}/models", method="GET")
    assert response.json() == {"data": []}
    assert not model.connections


async def test_watching_counts_bytes_by_agent(page, model):
    response = await send_chat(page.watched, model.url, agent_id="root")
    assert page.received == {"root": len(response.body)}


async def test_watching_attributes_each_turn_of_a_socket(page, model):
    async with scripted_runtime(page.watched) as runtime:
        url = model.url.replace("http", "ws")
        request = await runtime.start(url, transport="websocket", agent_invocation_id="first")
        assert (await request.head()).status == 101
        for turn in ("first", "second"):
            message = json.dumps({"input": [{"role": "user", "content": turn}]})
            await request.send(message, agent_invocation_id=turn)
        await request.send(end=True)
        assert (await request.finished()).error is None
    assert page.turns == ["first", "second"]


async def test_the_changed_body_goes_to_the_second_upstream(page, gateway):
    with socket.socket() as refusing_socket:
        refusing_socket.bind(("127.0.0.1", 0))
        response = await send_chat(
            page.careful, f"http://127.0.0.1:{refusing_socket.getsockname()[1]}/v1"
        )
    assert response.status == 200
    assert gateway.requests[0].body == {**json.loads(CHAT), "store": False}


@pytest.mark.parametrize(("status", "expected"), [(429, 200), (503, 200), (401, 401)])
async def test_the_fallback_depends_on_the_status(page, status, expected):
    with ScriptedServer() as first:
        async with scripted_runtime(page.careful) as runtime:
            request = await runtime.start(f"{first.url}v1/chat/completions")
            await request.send(CHAT, end=True)
            await (await first.accept()).send(encode_response(b"no", status))
            assert (await request.finished()).status == expected


async def test_the_example_test(page):
    await page.test_the_vendor_is_refused()
