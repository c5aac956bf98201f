"""The scripted HTTP proxy. It connects to nothing but the scripted upstreams that it is given."""

import base64
import contextlib
import ssl
from collections.abc import Callable, Collection

import trio

from inferwire.tasks import open_background_nursery

from .recorder import Recorder
from .upstream import ScriptedUpstream, UpstreamRequest
from .write_queue import WriteQueue


def encode_basic_credentials(credentials: str) -> str:
    """Return the Basic authorization header value for `credentials`, as in "user:password"."""
    return f"Basic {base64.b64encode(credentials.encode()).decode()}"


class ScriptedProxy(ScriptedUpstream):
    """A proxy that tunnels CONNECT requests, and passes every other request to `on_request`.

    A request in absolute form is not forwarded: the script answers it in the upstream's stead.

    Attributes:
        upstreams: The targets that CONNECT may name. Only the port is compared.
        credentials: The "user:password" that it requires, if any.
        connect_status: The status of its response to an authorized CONNECT.
        requests: Every request that it has received, including refused ones.
        refusals: The status of each response that refused a request.
        tunnel_ports: The source port of each tunnel, as in `UpstreamConnection.peer_port`.
    """

    def __init__(
        self,
        port: int,
        tls: ssl.SSLContext | None,
        recorder: Recorder,
        on_request: Callable[[UpstreamRequest], None],
    ) -> None:
        super().__init__(port, tls, recorder, self._receive_request)
        self.upstreams: Collection[ScriptedUpstream] = ()
        self.credentials: str | None = None
        self.connect_status = 200
        self.requests: list[UpstreamRequest] = []
        self.refusals: list[int] = []
        self.tunnel_ports: set[int] = set()
        self._on_forwarded_request = on_request
        self._nursery: trio.Nursery  # Set by `serve`.

    async def serve(self, listener: trio.SocketListener, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        await super().serve(listener, nursery)

    def _receive_request(self, request: UpstreamRequest) -> None:
        self.requests.append(request)
        authorization = request.get_header("proxy-authorization")
        port = request.target.rpartition(":")[2]
        if self.credentials and authorization != encode_basic_credentials(self.credentials):
            self._refuse_request(request, 407)
        elif request.method != "CONNECT":
            self._on_forwarded_request(request)
        elif self.connect_status != 200:
            self._refuse_request(request, self.connect_status)
        elif any(upstream.authority.endswith(f":{port}") for upstream in self.upstreams):
            self._nursery.start_soon(self._run_tunnel, request, int(port))
        else:
            self._refuse_request(request, 502)

    def _refuse_request(self, request: UpstreamRequest, status: int) -> None:
        self.refusals.append(status)
        headers = [("Proxy-Authenticate", 'Basic realm="proxy"')] if status == 407 else []
        request.respond(b"refused by the proxy", status=status, headers=headers)

    async def _run_tunnel(self, request: UpstreamRequest, port: int) -> None:
        client = request.connection
        stream = await trio.open_tcp_stream("127.0.0.1", port)
        self.tunnel_ports.add(stream.socket.getsockname()[1])
        write_queue = WriteQueue(stream, stream)
        client.reader = write_queue.write
        request.send_head(200, reason="Connection established")

        async def copy_to_client() -> None:
            with contextlib.suppress(trio.BrokenResourceError):
                async for data in stream:
                    client.write_queue.write(bytes(data))
            client.write_queue.close()

        async with stream, open_background_nursery() as nursery:
            nursery.start_soon(write_queue.run)
            nursery.start_soon(copy_to_client)
            await client.wait_closed()
