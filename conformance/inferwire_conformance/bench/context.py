"""One provider process, with its own scripted runtime and upstream."""

import asyncio
import contextlib
import socket
import ssl
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

import trustme

from ..adapters.trust import write_ca_files
from ..processes import make_direct_environment
from ..providers import Provider
from .peers import Peer
from .process import ChildProcess, start_process
from .runtime import ResponseListener, ScriptedRuntime
from .upstream import Route, UpstreamConnection
from .watchdog import ProviderFailure, Watchdog

LOOPBACK = "127.0.0.1"


class _Exchange(ResponseListener, Route, Protocol):
    pass


class BenchContext(contextlib.ExitStack):
    runtime: ScriptedRuntime
    provider: ChildProcess

    def __init__(self, timeout: float) -> None:
        super().__init__()
        self.watchdog = Watchdog(timeout)
        self.directory = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="inferwire-")))
        self.working_directory = self.directory / "work"  # Empty, for the real runtime.
        self.working_directory.mkdir()
        self.callback(self.watchdog.abort_connections)
        self._environment = make_direct_environment()
        self._exchanges: dict[str, _Exchange] = {}
        self._exchange_count = 0

    async def start_scripted(
        self, provider: Provider, *, tls: bool = False, quickack: bool = True
    ) -> float:
        """Start the scripted peers and `provider`. Return the seconds until it registered."""
        self._origin = await self.start_upstream(self._find_route, tls=tls, quickack=quickack)
        self.runtime = ScriptedRuntime(self.watchdog, self._exchanges, quickack=quickack)
        port = await self._start_server(lambda: self.runtime)
        start_time = time.perf_counter()
        self.start_provider(provider, port)
        return await self.watchdog.wait_for(self.runtime.registered) - start_time

    async def start_upstream(
        self, find_route: Callable[[str], Route], *, tls: bool = False, quickack: bool = True
    ) -> str:
        """Start an upstream, and return its origin."""
        ssl_context = None
        if tls:
            authority = trustme.CA()
            ssl_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            authority.issue_cert(LOOPBACK).configure_cert(ssl_context)
            self._environment |= write_ca_files(authority.cert_pem.bytes(), self.directory)
        port = await self._start_server(
            lambda: UpstreamConnection(self.watchdog, find_route, quickack=quickack), ssl_context
        )
        return f"{'https' if tls else 'http'}://{LOOPBACK}:{port}"

    def start_provider(self, provider: Provider, port: int) -> None:
        address = {"INFERWIRE_RUNTIME": f"{LOOPBACK}:{port}"}
        environment = {**self._environment, **provider.environment, **address}
        self._start_process(provider.command, environment)

    async def start_on_stdio(
        self, command: Sequence[str], environment: Mapping[str, str], peer: Peer
    ) -> None:
        """Start `command` as the measured process, with `peer` on its stdin and stdout."""
        parent_socket, child_socket = socket.socketpair()
        with child_socket:
            await asyncio.get_running_loop().create_connection(lambda: peer, sock=parent_socket)
            self._start_process(command, environment, self.working_directory, child_socket)

    def _start_process(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        cwd: Path | None = None,
        stdio: socket.socket | None = None,
    ) -> None:
        self.provider = self.enter_context(
            start_process(command, environment, self.directory / "provider.log", cwd, stdio)
        )
        self.watchdog.health_checks.append(self.provider.check_running)

    def open_exchange(self, exchange: _Exchange, *, websocket: bool) -> int:
        self._exchange_count += 1
        self._exchanges[str(self._exchange_count)] = exchange
        url = f"{self._origin}/{self._exchange_count}".encode()
        fields = (b"GET", b"ws" + url[4:], b"websocket") if websocket else (b"POST", url, b"http")
        self.runtime.send_request_start(self._exchange_count, *fields)
        return self._exchange_count

    def remove_exchange(self, request_id: int) -> None:
        del self._exchanges[str(request_id)]

    def _find_route(self, path: str) -> Route:
        try:
            return self._exchanges[path[1:]]
        except KeyError:
            raise ProviderFailure(f"requested the unexpected upstream path {path[:80]}") from None

    async def _start_server(
        self, protocol_factory: Callable[[], Peer], tls: ssl.SSLContext | None = None
    ) -> int:
        server = await asyncio.get_running_loop().create_server(
            protocol_factory, LOOPBACK, 0, ssl=tls, backlog=4096
        )
        self.callback(server.close)
        port: int = server.sockets[0].getsockname()[1]
        return port
