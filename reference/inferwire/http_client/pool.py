"""Keeps idle HTTP connections for the next request to the same origin."""

from collections import OrderedDict

import trio

from ..forwarding.urls import Origin
from ..limits import Limits
from .connection import HttpConnection
from .dialer import Dialer, Route

_Key = tuple[Origin, Route]


class ConnectionPool:
    def __init__(self, limits: Limits, dialer: Dialer) -> None:
        self.dialer = dialer
        self._limits = limits
        self._idle: dict[_Key, list[HttpConnection]] = {}
        self._expiries: OrderedDict[HttpConnection, tuple[float, _Key]] = OrderedDict()  # By age.

    async def acquire(self, origin: Origin, route: Route) -> HttpConnection:
        while (origin, route) in self._idle:
            connection = self._remove_connection((origin, route), -1)
            stale = True
            try:
                stale = await connection.is_stale()
            finally:
                if stale:
                    connection.close()
            if not stale:
                return connection
        return await self.dialer.open_connection(origin, route)

    def release(self, connection: HttpConnection, route: Route) -> None:
        if not connection.prepare_for_reuse():
            connection.close()
            return
        key = connection.origin, route
        self._idle.setdefault(key, []).append(connection)
        self._expiries[connection] = trio.current_time() + self._limits.idle_seconds, key
        if len(self._expiries) > self._limits.idle_connections:
            self._close_oldest()

    async def close_expired_forever(self) -> None:
        while True:
            now = trio.current_time()
            expiry, _ = next(iter(self._expiries.values()), (now + self._limits.idle_seconds, None))
            if expiry <= now:
                self._close_oldest()
            else:
                await trio.sleep_until(expiry)

    def close(self) -> None:
        while self._expiries:
            self._close_oldest()

    def _close_oldest(self) -> None:
        _, key = next(iter(self._expiries.values()))
        self._remove_connection(key, 0).close()

    def _remove_connection(self, key: _Key, index: int) -> HttpConnection:
        connections = self._idle[key]
        connection = connections.pop(index)
        if not connections:
            del self._idle[key]
        del self._expiries[connection]
        return connection
