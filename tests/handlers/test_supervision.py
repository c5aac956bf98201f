"""What a handler can rely on, and what it cannot break."""

import asyncio
import logging

import pytest
import trio
import trio.testing

from inferwire import BadRequest, Limits, LocalProtocolError, UpstreamError
from inferwire.testing import scripted_runtime

URL = "https://model.test/v1?key=planted-in-the-query-7f3a"
KEY = "planted-in-a-header-91bc"


def make_raising_handler(error, *, after_head=False):
    async def handler(exchange):
        if exchange.method == "GET":
            await exchange.respond(200, body="fine")
            return
        if after_head:
            exchange.start(200)
            await exchange.send("so far")
        if error:
            raise error

    return handler


@pytest.mark.parametrize("after_head", [False, True])
@pytest.mark.parametrize(
    ("error", "expected_message"),
    [
        (KeyError("private detail"), "the provider's handler raised KeyError"),
        (SystemExit(3), "the provider's handler raised SystemExit"),
        (ExceptionGroup("", [UpstreamError("down")]), "down"),
        (None, "the provider's handler did not end the response"),
    ],
)
async def test_a_failing_handler_costs_one_exchange(error, expected_message, after_head):
    async with scripted_runtime(make_raising_handler(error, after_head=after_head)) as runtime:
        failed = await runtime.request(URL)
        assert (await runtime.request(URL, method="GET")).body == b"fine"
    expected = (200, b"so far") if after_head else (502, b"")
    assert (failed.status, failed.body, failed.error) == (*expected, expected_message)


async def test_a_bad_request_is_a_400_until_the_head_is_out():
    async with scripted_runtime(make_raising_handler(BadRequest("never"))) as runtime:
        early = await runtime.request(URL)
    async with scripted_runtime(
        make_raising_handler(BadRequest("never"), after_head=True)
    ) as runtime:
        late = await runtime.request(URL)
    assert (early.status, early.json(), early.error) == (400, {"error": {"message": "never"}}, None)
    assert (late.status, late.error) == (200, "never")


@pytest.mark.parametrize("kind", [RuntimeError, UpstreamError, BadRequest])
async def test_no_credential_reaches_a_log_or_an_error(kind, caplog):
    async def handler(exchange):
        exchange = exchange.with_headers({"x-added": "planted-by-the-handler-55d0"})
        raise kind(f"{exchange.url} {exchange.headers} \x1b[2J")

    async with scripted_runtime(handler) as runtime:
        response = await runtime.request(URL, headers={"x-any-name": KEY}, session_id="s1")
    assert "session=s1" in caplog.text
    assert "\\x1b[2J" in caplog.text
    assert "planted" not in f"{caplog.text} {response}"


async def test_a_cancel_stops_the_handler_and_is_logged(caplog):
    caplog.set_level(logging.INFO, "inferwire")
    reasons = []

    async def handler(exchange):
        exchange.start(200)
        try:
            await trio.sleep_forever()
        finally:
            reasons.append(exchange.cancel_reason)

    async with scripted_runtime(handler) as runtime:
        request = await runtime.start(URL, agent_id="a1", agent_invocation_id="i1")
        await request.head()
        await request.cancel("the user\nsaid so")
        assert (await request.finished()).error_code == "cancelled"
    assert reasons == ["the user\nsaid so"]
    assert "agent=a1 invocation=i1] cancelled: the user\\nsaid so" in caplog.text


async def test_a_cancelled_body_is_never_read_as_whole():
    bodies = []

    async def handler(exchange):
        bodies.append(await exchange.read())

    async with scripted_runtime(handler) as runtime:
        request = await runtime.start(URL)
        await request.send("half")
        await trio.testing.wait_all_tasks_blocked()
        await request.cancel()
        assert (await request.finished()).status == 499
    assert bodies == []


@pytest.mark.parametrize(("ends_after", "outcome"), [(0.09, "finished"), (0.11, "cancelled")])
async def test_a_declined_handler_has_a_grace_period(ends_after, outcome, autojump_clock):
    outcomes = []
    done = trio.Event()

    async def handler(exchange):
        outcomes.append("cancelled")
        try:
            exchange.start(200)
            await trio.sleep(ends_after)
            await exchange.send("the rest", end=True)
            await trio.sleep(60)  # Work after the response, such as writing to a database.
            outcomes[0] = "finished"
        finally:
            done.set()

    async with scripted_runtime(handler) as runtime:
        request = await runtime.start(URL)
        request.accepting = False
        await done.wait()
    assert outcomes == [outcome]
    assert request.response.chunks == []


@pytest.mark.parametrize("data", [b"x" * 1000, b""])
async def test_a_declined_handler_that_never_waits_is_stopped(data, mock_clock):
    stopped = trio.Event()

    async def handler(exchange):
        exchange.start(101)
        try:
            while True:
                await exchange.send(data)
        finally:
            stopped.set()

    async with scripted_runtime(handler) as runtime:
        (await runtime.start(URL, transport="websocket")).accepting = False
        await stopped.wait()
    assert trio.current_time() == 0


async def test_leaving_the_block_ends_open_exchanges(autojump_clock):
    async def handler(exchange):
        if exchange.method == "POST":
            exchange.start(200)
        await trio.sleep_forever()

    async with scripted_runtime(handler) as runtime:
        waiting = await runtime.start(URL, method="GET")
        streaming = await runtime.start(URL)
        await streaming.head()
    assert (waiting.response.status, waiting.response.ended) == (503, True)
    assert streaming.response.error == "the provider is shutting down"
    assert trio.current_time() == 0


async def test_shutting_down_times_out(autojump_clock):
    async def handler(exchange):
        await exchange.respond(200)
        await trio.sleep_forever()

    async with scripted_runtime(handler) as runtime:
        await runtime.request(URL)
    assert trio.current_time() == Limits().shutdown_seconds


@pytest.mark.parametrize(
    ("transport", "misuse", "message"),
    [
        ("http", lambda exchange: exchange.send("x"), "cannot send data in response state WAITING"),
        ("http", lambda exchange: exchange.receive(), "for the websocket transport"),
        ("websocket", lambda exchange: exchange.read(), "for the http transport"),
    ],
)
async def test_misuse_is_named(transport, misuse, message):
    async def handler(exchange):
        with pytest.raises(LocalProtocolError, match=message):
            await misuse(exchange)
        await exchange.respond(204)

    async with scripted_runtime(handler) as runtime:
        assert (await runtime.request(URL, transport=transport)).status == 204


async def test_reading_after_the_end_is_an_error_and_no_empty_body(caplog):
    async def handler(exchange):
        await exchange.respond(200)
        await exchange.read()

    async with scripted_runtime(handler) as runtime:
        await runtime.request(URL, "body")
    assert "cannot be read once the response has ended" in caplog.text


async def use_the_running_loop():
    await asyncio.get_running_loop().run_in_executor(None, int)


@pytest.mark.parametrize(
    "call", [lambda: asyncio.sleep(0), lambda: asyncio.sleep(1), use_the_running_loop]
)
async def test_awaiting_asyncio_is_explained(call):
    async with scripted_runtime(lambda _: call()) as runtime:
        response = await runtime.request(URL)
    assert response.status == 400
    assert "handlers run on trio" in response.json()["error"]["message"]


async def test_the_advice_for_asyncio_works():
    async def handler(exchange):
        body = await trio.to_thread.run_sync(asyncio.run, asyncio.sleep(0, "from asyncio"))
        await exchange.respond(200, body=body)

    async with scripted_runtime(handler) as runtime:
        assert (await runtime.request(URL)).body == b"from asyncio"
