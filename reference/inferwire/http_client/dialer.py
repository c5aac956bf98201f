"""Opens a connection to an origin: TCP, a proxy's tunnel, and TLS. Both transports use it."""

import contextlib
import re
import socket
import ssl
from collections.abc import Mapping, Sequence
from typing import Protocol

import h11
import trio

from ..errors import UpstreamError, format_root_cause
from ..forwarding import Origin, ProxySettings, Url
from ..limits import Limits
from ..streams.sockets import SocketStream
from .connection import HttpConnection, ResponseHead
from .settings import read_configured_proxy
from .tls import create_tls_context

Route = tuple[Url | None, ...]  # The proxies to try, in order. None is a direct connection.

_KEEPALIVE_SECONDS = 30
_MAX_PROXY_CREDENTIALS = 3
_find_basic_challenge = re.compile(
    r'(?i)(?:^|,)\s*basic\b(?:[^,]*?(?:,\s*\w+=[^,]*?)*?\brealm=(?:"([^"]*)"|([^\s,]*)))?'
).search


class ProxyResolver(Protocol):
    """The application's own choice of proxies, and its credentials for them."""

    async def resolve_proxy(self, url: str) -> Sequence[Url | None] | None:
        """Return the proxies for `url`, or None to use the environment's."""

    def get_authorization(self, proxy: Url) -> bytes | None:
        """Return the Proxy-Authorization value that `proxy` last accepted."""

    async def authenticate(
        self, proxy: Url, realm: str | None, rejected: bytes | None
    ) -> bytes | None:
        """Return a Proxy-Authorization value in place of `rejected`, or None to give up."""


class _Unreachable(UpstreamError):
    """The TCP connection to the first hop failed, so the next proxy may be tried."""


class _TunnelRejected(UpstreamError):
    head: ResponseHead


class Dialer:
    def __init__(self, limits: Limits, environment: Mapping[str, str]) -> None:
        self.proxy_resolver: ProxyResolver | None = None
        self._limits = limits
        self._environment = environment
        self._proxy_settings = ProxySettings(environment, read_configured_proxy(environment))
        self._tls_context: ssl.SSLContext | None = None

    async def select_route(self, url: Url) -> Route:
        if self.proxy_resolver and (
            proxies := await self.proxy_resolver.resolve_proxy(url.http_url)
        ):
            return tuple(proxies)
        return (self._proxy_settings.select_proxy(url.origin),)

    async def open_connection(self, origin: Origin, route: Route) -> HttpConnection:
        for proxy in route[:-1]:
            with contextlib.suppress(_Unreachable):
                return await self._connect_authenticated(origin, proxy)
        return await self._connect_authenticated(origin, route[-1])

    async def _connect_authenticated(self, origin: Origin, proxy: Url | None) -> HttpConnection:
        resolver = self.proxy_resolver
        if not (proxy and resolver) or proxy.authorization:
            return await self._connect(origin, proxy, proxy.authorization if proxy else None)
        authorization = resolver.get_authorization(proxy)
        for _ in range(_MAX_PROXY_CREDENTIALS):
            try:
                return await self._connect(origin, proxy, authorization)
            except _TunnelRejected as error:
                values = [v for name, v in error.head.headers if name == b"proxy-authenticate"]
                challenge = _find_basic_challenge(b",".join(values).decode("latin-1"))
                if error.head.status_code != 407 or not challenge:
                    raise
                realm = challenge[1] or challenge[2]
                if not (authorization := await resolver.authenticate(proxy, realm, authorization)):
                    raise
        return await self._connect(origin, proxy, authorization)

    async def _connect(
        self, origin: Origin, proxy: Url | None, authorization: bytes | None
    ) -> HttpConnection:
        first_hop = proxy.origin if proxy else origin
        through = f" through the proxy {proxy.origin.address}" if proxy else ""
        prefix = f"cannot reach the upstream {origin.address}{through}"
        connection = None
        try:
            with trio.fail_after(self._limits.connect_seconds):
                if origin.secure or first_hop.secure:
                    self._load_tls_context()
                stream = await _open_socket(first_hop)
                connection = HttpConnection(origin, stream, self._limits)
                await self._start_tls(connection, first_hop)
                if proxy and origin.secure:
                    await _open_tunnel(connection, proxy, authorization, prefix)
                    await self._start_tls(connection, origin)
                elif proxy:
                    connection.is_proxied, connection.proxy_authorization = True, authorization
            return connection
        except BaseException as error:
            error_type = _Unreachable if connection is None else UpstreamError
            if connection:
                connection.close()
            if isinstance(error, trio.TooSlowError):
                timeout = self._limits.format_timeout_message("connect_seconds")
                raise error_type(f"{prefix}: connection {timeout}") from None
            if isinstance(error, OSError | trio.BrokenResourceError):
                raise error_type(f"{prefix}: {format_root_cause(error)}") from None
            raise

    def _load_tls_context(self) -> None:
        if self._tls_context is None:
            # Out of file descriptors, OpenSSL silently loads nothing. This raises instead.
            trio.socket.socket().close()
            self._tls_context = create_tls_context(self._environment)

    async def _start_tls(self, connection: HttpConnection, origin: Origin) -> None:
        if origin.secure:
            assert self._tls_context is not None
            # Like the runtime, take a close without close_notify as EOF. Many servers omit it, and
            # HTTP's own framing shows a truncated body.
            connection.stream = stream = trio.SSLStream(
                connection.stream,
                self._tls_context,
                server_hostname=origin.host,
                https_compatible=True,
            )
            await stream.do_handshake()


async def _open_socket(origin: Origin) -> SocketStream:
    stream = SocketStream(await trio.open_tcp_stream(origin.host, origin.port))
    # Responses have no timeout, so only TCP keep-alive detects an unreachable peer.
    stream.set_option(socket.SOL_SOCKET, "SO_KEEPALIVE", 1)
    for option in ("TCP_KEEPIDLE", "TCP_KEEPINTVL"):
        stream.set_option(socket.IPPROTO_TCP, option, _KEEPALIVE_SECONDS)
    return stream


async def _open_tunnel(
    connection: HttpConnection, proxy: Url, authorization: bytes | None, error_prefix: str
) -> None:
    address, peer_name = connection.origin.address, connection.peer_name
    connection.peer_name = f"the proxy {proxy.origin.address}"
    fields = [(b"host", address.encode())]
    if authorization:
        fields.append((b"proxy-authorization", authorization))
    request = h11.Request(method="CONNECT", target=address, headers=fields)
    await connection.send_events([request, h11.EndOfMessage()])
    head = await connection.receive_head()
    if not 200 <= head.status_code < 300:
        error = _TunnelRejected(
            f"{error_prefix}: the proxy responded with status {head.status_code}"
        )
        error.head = head
        raise error
    connection.peer_name = peer_name
    connection.reset_protocol()
