"""Which failures the real runtime retries. The reference chooses its statuses by this."""

import json

import pytest
import trio

MESSAGE = "a message from the provider"


def make_responder(code, headers=None):
    async def send_failure(request):
        defaults = {"content-type": ["application/json"], "retry-after": ["0"]}
        await request.send_head(code, defaults | (headers or {}))
        await request.send_data(json.dumps({"error": {"message": MESSAGE}}), end=True)

    return send_failure


async def send_error_without_head(request):
    assert await request.send_data("", error={"message": MESSAGE})


async def send_502_and_error(request):
    await request.send_head(502, {})
    await request.send_data("", error={"message": MESSAGE})


# The provider's response, the number of retries, and whether the user sees MESSAGE.
RETRY_TABLE = {
    **{code: (make_responder(code), 0, True) for code in (400, 402, 405, 422)},
    **{code: (make_responder(code), 0, False) for code in (403, 404, 413)},
    401: (make_responder(401), 2, False),
    **{code: (make_responder(code), 5, True) for code in (408, 409, 429, 499, 500, 502, 504, 529)},
    "retry disabled": (make_responder(500, {"x-should-retry": ["false"]}), 0, True),
    "retry forced": (make_responder(400, {"x-should-retry": ["true"]}), 5, True),
    "error": (send_error_without_head, 5, True),
    "502 and error": (send_502_and_error, 5, True),
}


@pytest.mark.parametrize("max_attempts", [2, pytest.param(7, marks=pytest.mark.slow)])
async def test_retry_table(provider, max_attempts):
    async def check_row(name):
        send_failure, retry_count, is_shown = RETRY_TABLE[name]
        turn, first = await provider.start_http_turn()
        requests = [first]
        while len(requests) < max_attempts:
            await send_failure(requests[-1])
            if not (retry := await provider.receive_request_unless_finished(turn)):
                assert (MESSAGE in turn.error) == is_shown, name
                break
            requests.append(retry)
        assert len({request.id for request in requests}) == min(retry_count + 1, max_attempts), name
        assert len({request.start["agentInvocationId"] for request in requests}) == 1

    # Concurrently, because each retry is delayed by at least a second.
    async with trio.open_nursery() as nursery:
        for name in RETRY_TABLE:
            nursery.start_soon(check_row, name)


async def test_a_websocket_bad_request_is_shown_and_not_retried(provider):
    turn, request = await provider.start_websocket_turn()
    error = {"type": "error", "error": {"code": "bad_request", "message": MESSAGE}}
    await request.send_data(json.dumps(error))
    assert await provider.receive_request_unless_finished(turn) is None
    assert MESSAGE in turn.error


async def test_any_other_websocket_error_is_retried_over_http(provider):
    turn, request = await provider.start_websocket_turn()
    await request.send_data(
        json.dumps({"type": "error", "error": {"code": "other", "message": "x"}})
    )
    assert (await provider.receive_request(turn)).start["transport"] == "http"
