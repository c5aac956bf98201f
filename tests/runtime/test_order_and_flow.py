"""How the real runtime orders and acknowledges frames."""

import pytest

from tests.runtime.manual_provider import (
    CHUNK,
    DATA,
    START,
    Request,
    make_sse_body,
    make_websocket_messages,
    receive_call,
)
from tests.support.model import encode_sse, make_chat_events

TOKENS = [f"{n} " for n in range(200)] + ["end"]


def make_chunks(transport):
    return (
        list(encode_sse(make_chat_events(TOKENS)))
        if transport == "http"
        else make_websocket_messages(*TOKENS)
    )


async def start_response(provider, transport):
    if transport == "websocket":
        return await provider.start_websocket_turn()
    turn, request = await provider.start_http_turn()
    await request.send_head()
    return turn, request


@pytest.mark.parametrize("transport", ["http", "websocket"])
async def test_frames_sent_one_at_a_time_arrive_in_order(provider, transport):
    turn, request = await start_response(provider, transport)
    for frame in make_chunks(transport):
        assert await request.send_data(frame)
    assert await turn.wait_for_answer() == turn.session.streamed() == "".join(TOKENS)


@pytest.mark.parametrize("transport", ["http", "websocket"])
async def test_pipelined_frames_are_reordered(provider, transport):
    # The reordering is a race in the runtime, so a single turn may keep its order.
    for _ in range(30):
        turn, request = await start_response(provider, transport)
        *middle, last = make_chunks(transport)
        for frame in middle[:3]:
            await request.send_data(frame)
        calls = [
            provider.peer.new_call(DATA, {"requestId": request.id, "data": f}) for f in middle[3:-1]
        ]
        await provider.peer.send(*calls)
        for call in calls:
            assert (await provider.peer.result(call))["accepted"]
        await request.send_data(middle[-1])
        await request.send_data(last)
        await turn.wait_for_answer()  # The turn reports no error.
        if turn.session.streamed() != "".join(TOKENS):
            return
    pytest.fail("the runtime kept the order thirty times")


async def test_notification_is_ignored(provider):
    turn, request = await provider.start_http_turn()
    await request.send_head()
    params = {"requestId": request.id, "data": make_sse_body("lost"), "end": True}
    await provider.peer.send({"method": DATA, "params": params})
    assert await turn.is_still_pending()
    await request.send_data(make_sse_body("kept"), end=True)
    assert await turn.wait_for_answer() == "kept"


async def test_acknowledgements_are_not_awaited(provider):
    turn = await provider.start_turn()
    start = await receive_call(provider.peer, START)
    await receive_call(provider.peer, CHUNK)
    await Request(provider.peer, start["params"]).send_answer("fine")
    assert await turn.wait_for_answer() == "fine"


async def test_error_reply_is_ignored(provider):
    turn = await provider.start_turn()
    start, chunk = (
        await receive_call(provider.peer, START),
        await receive_call(provider.peer, CHUNK),
    )
    for call in (start, chunk):
        await provider.peer.send({"id": call["id"], "error": {"code": -32602, "message": "no"}})
    assert await turn.is_still_pending()
    await Request(provider.peer, start["params"]).send_answer("fine")
    assert await turn.wait_for_answer() == "fine"


async def test_exchanges_run_concurrently(provider):
    first_turn, first = await provider.start_http_turn()
    second_turn, second = await provider.start_http_turn()
    await second.send_answer("second")
    assert await second_turn.wait_for_answer() == "second"
    await first.send_answer("first")
    assert await first_turn.wait_for_answer() == "first"
