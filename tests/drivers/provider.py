"""The reference provider under a scripted runtime, with name resolution confined to loopback."""

import contextlib
import socket
import threading

import trio

import inferwire
from inferwire.testing import scripted_runtime
from tests.support.upstream import encode_response

TIMEOUT = 30  # Real seconds. Only a failing test waits this long.


@contextlib.asynccontextmanager
async def fail_on_hang():
    """Fails a test that hangs, even under a mock clock."""
    finished = threading.Event()

    async def wait_for_timeout():
        assert await trio.to_thread.run_sync(finished.wait, TIMEOUT), "the test timed out"

    async with trio.open_nursery() as nursery:
        nursery.start_soon(wait_for_timeout)
        try:
            yield
        finally:
            finished.set()


class LoopbackResolver(trio.abc.HostnameResolver):
    """Resolves only the given names, to loopback. IP addresses bypass it."""

    def __init__(self, servers):
        self._servers = servers

    async def getaddrinfo(self, host, port, family=0, type=0, proto=0, flags=0):
        host = host.decode() if isinstance(host, bytes) else host
        if server := self._servers.get((host, port)):
            return socket.getaddrinfo(server.host, server.port, family, type, proto)
        if host == "slow.test":
            await trio.sleep_forever()
        raise socket.gaierror(socket.EAI_NONAME, "no such name")

    async def getnameinfo(self, sockaddr, flags):
        raise NotImplementedError


@contextlib.asynccontextmanager
async def open_provider(handler=inferwire.forward, *, names=None, **limits):
    """Yields the scripted runtime. `names` maps (host, port) to a Server."""
    trio.socket.set_custom_hostname_resolver(LoopbackResolver(names or {}))
    async with (
        fail_on_hang(),
        scripted_runtime(handler, limits=inferwire.Limits(**limits)) as runtime,
    ):
        yield runtime


async def send_request(runtime, url, body="hi", **fields):
    """Sends a whole request, and does not wait for the response."""
    request = await runtime.start(url, **fields)
    await request.send(body, end=True)
    return request


async def start_request(runtime, server, url=None):
    """Send a request, and return it and the server's new connection, which has read it."""
    request = await send_request(runtime, url or server.url)
    connection = await server.accept()
    await connection.read_request()
    return request, connection


async def assert_round_trip(runtime, server, connection=None, url=None):
    """Run one successful exchange, on `connection` or else on a new one, which it returns."""
    request = await send_request(runtime, url or server.url)
    connection = connection or await server.accept()
    assert (await connection.read_request()).body == b"hi"
    await connection.send(encode_response(b"fine"))
    response = await request.finished()
    assert (response.status, response.body, response.error) == (200, b"fine", None)
    return connection


async def open_websocket(runtime, server, url=None):
    request = await runtime.start(url or server.websocket_url, transport="websocket")
    connection = await server.accept()
    await connection.accept_websocket()
    assert (await request.head()).status == 101
    return request, connection
