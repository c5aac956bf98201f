"""Which response frames the real runtime accepts, and their effect on the turn."""

import base64
import gzip

import pytest
import trio

from tests.runtime.manual_provider import DATA, EVENT_STREAM, HEAD, make_sse_body
from tests.support.model import encode_sse, make_chat_events

TEXT = "a😀é"


def encode_base64(data):
    return base64.b64encode(data).decode()


VALID_HEAD = HEAD, {"status": 200, "headers": EVENT_STREAM}
VALID_END = DATA, {"data": make_sse_body(TEXT), "end": True}
TOLERATED_FRAMES = {
    "data and end in one frame": [VALID_HEAD, VALID_END],
    "nulls": [
        (HEAD, VALID_HEAD[1] | {"statusText": None}),
        (DATA, VALID_END[1] | dict.fromkeys(["binary", "end", "error"])),
    ],
    "unknown fields": [
        (method, params | {"unknown": 1}) for method, params in (VALID_HEAD, VALID_END)
    ],
    "upper-case name": [
        (HEAD, {"status": 200, "headers": {"Content-Type": ["text/event-stream"]}}),
        VALID_END,
    ],
    "no headers field": [(HEAD, {"status": 200}), VALID_END],
    "chunk before the head": [(DATA, {"data": make_sse_body(TEXT)}), VALID_HEAD],
    "scalar header value": [
        (HEAD, {"status": 200, "headers": {"content-type": "text/event-stream"}}),
        VALID_END,
    ],
    "no data field": [VALID_HEAD, (DATA, {}), VALID_END],
    "wrong length and coding": [
        (
            HEAD,
            {
                "status": 200,
                "headers": EVENT_STREAM | {"content-length": ["3"], "content-encoding": ["gzip"]},
            },
        ),
        VALID_END,
    ],
}


@pytest.mark.parametrize("frames", TOLERATED_FRAMES.values(), ids=TOLERATED_FRAMES)
async def test_tolerated_frames(provider, frames):
    turn, request = await provider.start_http_turn()
    for method, params in frames:
        assert await request.call(method, **params)
    assert await turn.wait_for_answer() == TEXT


@pytest.mark.parametrize(
    ("padding_lines", "chunk_size"), [(0, 1), (400, 1 << 26)], ids=["1 B", "40 MB"]
)
async def test_chunk_sizes(provider, padding_lines, chunk_size):
    turn, request = await provider.start_http_turn()
    assert await request.send_head()
    body = ((":" + "x" * 100_000 + "\n\n") * padding_lines + make_sse_body(TEXT)).encode()
    for offset in range(0, len(body), chunk_size):
        await request.send_data(encode_base64(body[offset : offset + chunk_size]), binary=True)
    assert await turn.wait_for_answer() == TEXT


async def test_redundant_frames_are_refused(provider):
    _, request = await provider.start_http_turn()
    assert not await request.send_head(requestId="unknown")
    assert not await request.send_data("x", requestId="unknown")
    assert await request.send_head()
    assert not await request.send_head()


FAILING_FRAMES = {
    "no head": [VALID_END],
    "no status": [(HEAD, {"headers": EVENT_STREAM}), VALID_END],
    "string status": [(HEAD, {"status": "200", "headers": EVENT_STREAM}), VALID_END],
    "invalid base64": [VALID_HEAD, (DATA, {"data": "%%%", "binary": True}), VALID_END],
    "unpadded base64": [VALID_HEAD, (DATA, {"data": "Cg", "binary": True}), VALID_END],
    "data after the end": [VALID_HEAD, (DATA, {"data": "", "end": True}), VALID_END],
    "error with no message": [VALID_HEAD, (DATA, {"data": "", "error": {}}), VALID_END],
}


async def test_invalid_frames_fail_the_request(provider):
    async def check_failure(name):
        turn, request = await provider.start_http_turn()
        results = [await request.call(method, **params) for method, params in FAILING_FRAMES[name]]
        assert results[0], name
        assert await provider.receive_request_unless_finished(turn), name

    async with trio.open_nursery() as nursery:
        for name in FAILING_FRAMES:
            nursery.start_soon(check_failure, name)


async def test_surrogate_is_replaced(provider):
    turn, request = await provider.start_http_turn()
    await request.send_answer("a\ud800b")
    assert await turn.wait_for_answer() == "a\ufffdb"


async def test_missing_end_blocks_the_turn(provider):
    turn, request = await provider.start_http_turn()
    await request.send_head(400, {})
    await request.send_data('{"error": {"message": "complete JSON"}}')
    assert await turn.is_still_pending()
    await request.send_data("", end=True)
    await turn.finished.wait()
    assert "complete JSON" in turn.error


@pytest.mark.slow
@pytest.mark.parametrize("excess_bytes", [0, 1])
async def test_response_size_limit(provider, excess_bytes):
    turn, request = await provider.start_http_turn()
    await request.send_head()
    answer = make_sse_body("fits")
    comment = ":" + "x" * 65_533 + "\n\n"
    for _ in range(127):
        assert await request.send_data(comment * 16)
    padding_size = (1 << 20) - len(answer) + excess_bytes
    await request.send_data(":" * (padding_size - 2) + "\n\n" + answer, end=True)
    assert await provider.receive_request_unless_finished(turn) is None
    if excess_bytes:
        assert "exceeds the 134217728-byte limit" in turn.error
    else:
        assert turn.answer == "fits"


async def test_error_frame_data_is_discarded(provider):
    turn, request = await provider.start_http_turn()
    await request.send_head()
    await request.send_data(make_sse_body("whole but lost"), error={"message": "reset"})
    await (await provider.receive_request(turn)).send_answer("second try")
    assert await turn.wait_for_answer() == "second try"
    assert "whole but lost" not in str(turn.session.events)


async def test_the_runtime_retries_a_stream_that_is_truncated(provider):
    turn, request = await provider.start_http_turn()
    await request.send_head()
    await request.send_data(
        "".join(list(encode_sse(make_chat_events(["half", "rest"])))[:2]), end=True
    )
    retry = await provider.receive_request(turn)
    assert retry.id != request.id
    assert retry.start["agentInvocationId"] == request.start["agentInvocationId"]


async def test_response_is_not_decompressed(provider):
    turn, request = await provider.start_http_turn()
    await request.send_head(headers={**EVENT_STREAM, "content-encoding": ["gzip"]})
    await request.send_data(
        encode_base64(gzip.compress(make_sse_body(TEXT).encode())), binary=True, end=True
    )
    assert await provider.receive_request_unless_finished(turn)
    assert TEXT not in str(turn.session.events)


async def test_relayed_redirect_is_not_followed(provider):
    turn, request = await provider.start_http_turn()
    await request.send_head(307, {"location": [f"{provider.url}/moved"]})
    await request.send_data("", end=True)
    assert await provider.receive_request_unless_finished(turn) is None
    assert "307" in turn.error


async def test_non_utf8_error_body_is_rejected(provider):
    turn, request = await provider.start_http_turn()
    await request.send_head(400, {})
    await request.send_data(encode_base64("refusé".encode("latin-1")), binary=True, end=True)
    assert await provider.receive_request_unless_finished(turn)  # A 400 is otherwise not retried.
