"""One contract, for the trio driver and both asyncio providers, with the same handlers.

Each provider runs on its own event loop in a thread, and the test is its runtime over TCP.
"""

import asyncio
import collections
import contextlib
import functools
import itertools
import json
import math
import queue
import weakref

import pytest
import trio

import inferwire
from inferwire import core
from inferwire.testing._link import Response, RuntimeLink
from inferwire.vendoring import asyncio_driver

URL = "https://model.test/"
TIMEOUT = 60
LIMITS = inferwire.Limits(response_bytes=1000)
ASYNCIO_DRIVERS = ["asyncio streams", "asyncio JSON-RPC"]


async def serve_streams(port, handler):
    streams = await asyncio.open_connection("127.0.0.1", port)
    provider = asyncio_driver.StreamProvider(
        functools.partial(handler, lambda: provider), *streams, LIMITS
    )
    await provider.register()
    await provider.serve()


async def serve_json_rpc(port, handler):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    replies, call_ids, decoder = {}, itertools.count(), core.FrameDecoder()

    def write_message(**message):
        writer.write(core.encode_frame(json.dumps(message).encode()))

    async def send_request(method, params):
        replies[call_id := next(call_ids)] = asyncio.Future()
        write_message(id=call_id, method=method, params=params)
        return (await replies[call_id])["result"]

    provider = asyncio_driver.Provider(
        functools.partial(handler, lambda: provider), send_request, LIMITS
    )
    with contextlib.closing(writer), contextlib.closing(provider), contextlib.suppress(OSError):
        while data := await reader.read(2**16):
            for message in map(json.loads, decoder.feed(data)):
                if "method" in message:
                    result = provider.receive(message["method"], message["params"])
                    write_message(id=message["id"], result=result)
                elif not replies[message["id"]].cancelled():
                    replies[message["id"]].set_result(message)


class Runtime:
    """Acknowledges no frame until the test takes it."""

    def __init__(self, stream):
        self.stream = stream
        self.link = RuntimeLink(stream, self._add_frame)
        self._frames = collections.defaultdict(lambda: trio.open_memory_channel(math.inf))
        self._probe_ids = itertools.count()

    def _add_frame(self, frame):
        self._frames[frame["params"]["requestId"]][0].send_nowait(frame)

    async def take_frame(self, request_id="a"):
        return await self._frames[request_id][1].receive()

    async def take_response(self, request_id="a"):
        response = Response()
        while not response.ended:
            response.add_frame(frame := await self.take_frame(request_id))
            self.link.acknowledge_frame(frame)
        return response

    async def assert_serving(self):
        self.link.send_start(request_id := f"probe {next(self._probe_ids)}", URL, method="HEAD")
        assert (await self.take_response(request_id)).status == 204


@contextlib.asynccontextmanager
async def open_runtime(driver, handler):
    """Yield a runtime whose provider calls `handler`."""

    async def route_request(get_provider, exchange):
        method = getattr(exchange, "request", exchange).method
        if method == "POST":
            await handler(exchange)
        elif method == "DELETE":
            asyncio.get_running_loop().shutdown_task = asyncio.create_task(
                get_provider().shut_down(TIMEOUT)
            )
            await asyncio.Future()
        else:
            exchange.start(204)
            exchange.end()

    def run_provider():
        if driver == "trio":
            trio_handler = functools.partial(route_request, None)
            trio.run(lambda: inferwire.serve(f"127.0.0.1:{port}", trio_handler, limits=LIMITS))
        else:
            serve = serve_streams if driver == "asyncio streams" else serve_json_rpc
            asyncio.run(serve(port, route_request))

    [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
    port = listener.socket.getsockname()[1]
    with trio.fail_after(TIMEOUT):
        async with listener, trio.open_nursery() as threads:
            threads.start_soon(trio.to_thread.run_sync, run_provider)
            async with await listener.accept() as stream, trio.open_nursery() as nursery:
                runtime = Runtime(stream)
                nursery.start_soon(runtime.link.run_until_closed)
                if driver != "asyncio JSON-RPC":
                    await runtime.link.registered.wait()
                yield runtime
                nursery.cancel_scope.cancel()


async def take_item(items):
    return await trio.to_thread.run_sync(items.get, True, TIMEOUT)


@pytest.fixture(params=["trio", *ASYNCIO_DRIVERS])
def driver(request):
    return request.param


async def test_a_body_is_read_whole_and_can_be_read_again(driver):
    async def handler(exchange):
        body = await exchange.read()
        exchange.start(201, {"A": "b"})
        await exchange.send(body)
        await exchange.send(await exchange.read())
        exchange.end()

    async with open_runtime(driver, handler) as runtime:
        runtime.link.send_chunk("a", "early, ")
        runtime.link.send_start("a", URL)
        await runtime.assert_serving()
        runtime.link.send_chunk("a", b"\xff", end=True)
        response = await runtime.take_response()
    assert (response.status, response.headers) == (201, {"a": ["b"]})
    assert (response.body, response.error) == (b"early, \xff" * 2, None)


async def test_websocket_messages_keep_their_order_and_kind(driver):
    async def handler(exchange):
        exchange.start(101)
        while message := await exchange.receive():
            await exchange.send(message.data if message.binary else message.data.decode())
        exchange.end()

    messages = ["one", b"two", "", "x" * 5000, b"\xff"] * 10
    async with open_runtime(driver, handler) as runtime:
        runtime.link.send_start("a", URL, transport="websocket")
        for message in messages:
            runtime.link.send_chunk("a", message)
        runtime.link.send_chunk("a", end=True)
        response = await runtime.take_response()
    assert (response.chunks, response.error) == (messages, None)


@pytest.mark.parametrize("transport", ["http", "websocket"])
async def test_a_writer_waits_for_the_runtime_while_others_are_served(driver, transport):
    sent = []

    async def handler(exchange):
        exchange.start(101 if transport == "websocket" else 200)
        for index in range(50):
            await exchange.send("x" * 400)
            sent.append(index)
        exchange.end()

    async with open_runtime(driver, handler) as runtime:
        runtime.link.send_start("a", URL, transport=transport)
        for _ in range(10):
            await runtime.assert_serving()
        assert len(sent) == 2  # The third write reaches `response_bytes`.
        assert (await runtime.take_response()).body == b"x" * 20_000


@pytest.mark.parametrize("has_head", [False, True])
@pytest.mark.parametrize("error", [None, KeyError("private"), SystemExit("private")])
async def test_a_handler_that_stops_early_fails_only_its_exchange(driver, error, has_head):
    async def handler(exchange):
        if has_head:
            exchange.start(200)
            await exchange.send("so far")
        if error:
            raise error

    async with open_runtime(driver, handler) as runtime:
        runtime.link.send_start("a", URL)
        response = await runtime.take_response()
        await runtime.assert_serving()
    assert (response.status, response.body) == ((200, b"so far") if has_head else (502, b""))
    cause = f"raised {type(error).__name__}" if error else "did not end the response"
    assert response.error == f"the provider's handler {cause}"


@pytest.mark.parametrize("blocked_in", ["read", "send"])
@pytest.mark.parametrize("cause", ["cancel", "decline", "error", "lost link"])
async def test_an_abort_cancels_the_handler(driver, cause, blocked_in):
    outcomes = queue.Queue()

    async def handler(exchange):
        exchange.start(200)
        try:
            while True:
                await (exchange.read() if blocked_in == "read" else exchange.send("x"))
        except BaseException as error:
            outcomes.put((type(error), exchange.cancel_reason))
            raise

    async with open_runtime(driver, handler) as runtime:
        runtime.link.send_start("a", URL)
        runtime.link.send_chunk("a", "half")
        head = await runtime.take_frame()
        if cause == "cancel":
            runtime.link.send_chunk("a", cancel=True, end=True, cancelReason="why")
        elif cause == "decline":
            runtime.link.acknowledge_frame(head, accepted=False)
        elif cause == "error":
            runtime.link.send_reply(head, error={"code": 1, "message": "no"})
        else:
            await runtime.stream.send_eof()
        error_type, reason = await take_item(outcomes)
        if cause != "lost link":
            await runtime.assert_serving()
    assert error_type in (trio.Cancelled, asyncio.CancelledError)
    assert reason == ("why" if cause == "cancel" else None)


async def test_a_handler_that_swallows_its_cancellation_cannot_send_for_ever(driver):
    outcomes = queue.Queue()

    async def handler(exchange):
        exchange.start(200)
        with contextlib.suppress(BaseException):
            await exchange.read()
        try:
            await exchange.send("late")
        except BaseException as error:
            outcomes.put(type(error))
            raise

    async with open_runtime(driver, handler) as runtime:
        runtime.link.send_start("a", URL)
        await runtime.take_frame()
        runtime.link.send_chunk("a", cancel=True)
        assert await take_item(outcomes) in (trio.Cancelled, asyncio.CancelledError)


async def test_misuse_raises(driver):
    errors = queue.Queue()

    async def handler(exchange):
        for attempt in exchange.receive, lambda: exchange.send("x"), None, exchange.read:
            if attempt is None:
                exchange.fail("done")
                continue
            with pytest.raises(core.LocalProtocolError) as caught:
                await attempt()
            errors.put(str(caught.value))

    async with open_runtime(driver, handler) as runtime:
        runtime.link.send_start("a", URL)
        for expected in "the websocket transport", "state WAITING", "the response has ended":
            assert expected in await take_item(errors)


@pytest.mark.parametrize("driver", ASYNCIO_DRIVERS)
async def test_shutting_down_fails_open_exchanges_and_frees_them(driver):
    references = []

    async def handler(exchange):
        references.append(weakref.ref(exchange.aborted))
        exchange.start(200)
        await exchange.read()

    async with open_runtime(driver, handler) as runtime:
        runtime.link.send_start("a", URL)
        runtime.link.acknowledge_frame(await runtime.take_frame())
        runtime.link.send_start("b", URL, method="DELETE")
        assert (await runtime.take_response()).error == "the provider is shutting down"
        assert (await runtime.take_response("b")).status == 503
    assert [reference() for reference in references] == [None]


def test_a_handler_that_is_cancelled_from_outside_fails_its_exchange_without_logging_secrets(
    caplog,
):
    async def handler(exchange):
        if exchange.request.request_id == "raises":
            raise ValueError(exchange.request.headers)
        asyncio.current_task().cancel()
        await exchange.read()

    async def run_requests():
        frames = asyncio.Queue()
        provider = asyncio_driver.Provider(handler, lambda method, params: frames.put(params))
        for request_id in "raises", "cancelled":
            params = {"requestId": request_id, "method": "GET", "url": URL}
            provider.receive(core.REQUEST_START, params | {"headers": {"x-key": ["planted"]}})
            assert (await frames.get())["status"] == 502
            assert "error" in await frames.get()
        await provider.shut_down(TIMEOUT)

    asyncio.run(asyncio.wait_for(run_requests(), TIMEOUT))
    assert ("raised ValueError" in caplog.text, "planted" in caplog.text) == (True, False)
