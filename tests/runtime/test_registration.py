"""Which client can register as the provider of the real runtime, and when."""

import pytest
import trio

from tests.runtime.manual_provider import ManualProvider
from tests.support.runtime import RpcError, Session, open_peer, open_stdio_runtime, open_tcp_runtime

REGISTER = "llmInference.setProvider"


@pytest.fixture
async def runtime(tmp_path):
    async with open_tcp_runtime(tmp_path) as runtime:
        yield runtime


async def test_separate_session_client(runtime, model, nursery):
    async with runtime.connect() as provider_peer, runtime.connect() as app:
        assert await provider_peer.call(REGISTER) == {"success": True}
        provider = ManualProvider(provider_peer, nursery, model.url)
        turn = await provider.start_turn(session=await Session.create(app, model.url))
        await (await provider.receive_request(turn)).send_answer("fine")
        assert await turn.wait_for_answer() == "fine"
        # The provider did not subscribe to these notifications.
        assert "session.lifecycle" in [message.get("method") for message in provider_peer.received]


async def test_registration_precedes_sessions(runtime, model):
    async with runtime.connect() as peer:
        await Session.create(peer, model.url)
        with pytest.raises(RpcError, match="provider while sessions are active"):
            await peer.call(REGISTER)


async def test_registration_is_never_released(runtime, model):
    async with runtime.connect() as app, trio.open_nursery() as nursery:
        async with runtime.connect() as provider_peer:
            await provider_peer.call(REGISTER)
            with pytest.raises(RpcError, match="Another client is already"):
                await app.call(REGISTER)
        await app.call("ping")
        with pytest.raises(RpcError, match="Another client is already"):
            await app.call(REGISTER)
        turn = await ManualProvider(app, nursery, model.url).start_turn()
        assert await turn.is_still_pending()
        assert not model.connections
        nursery.cancel_scope.cancel()


async def test_connection_token(tmp_path):
    async with (
        open_tcp_runtime(tmp_path, COPILOT_CONNECTION_TOKEN="right") as runtime,
        open_peer(await trio.open_tcp_stream("127.0.0.1", runtime.port)) as peer,
    ):
        for params in ({}, {"token": "wrong"}):
            with pytest.raises(RpcError) as rejection:
                await peer.call("connect", params)
            assert rejection.value.code == -32002
        result = await peer.call("connect", {"token": "right"})
        assert (result["ok"], result["protocolVersion"]) == (True, 3)


async def test_connect_on_stdio_rejects_a_token(tmp_path):
    async with open_stdio_runtime(tmp_path, COPILOT_CONNECTION_TOKEN="unused") as peer:
        with pytest.raises(RpcError) as rejection:
            await peer.call("connect", {"token": "unused"})
        assert rejection.value.code == -32003


async def test_one_client_may_register_twice(provider):
    assert await provider.peer.call(REGISTER) == {"success": True}
