"""Detects that a provider has failed a row: by an error, an exit or a timeout."""

import asyncio
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_POLL_SECONDS = 0.2
# The total timeout as a multiple of the idle timeout, for a provider that sends slowly forever.
_TOTAL_TIMEOUT_FACTOR = 10


class ProviderFailure(Exception):
    """The provider failed a row. The message is a predicate, such as "altered a request"."""


class Watchdog:
    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self.read_count = 0
        self.connections: set[asyncio.Transport] = set()
        self.health_checks: list[Callable[[], None]] = []  # Each raises if its process has exited.
        self._failure: asyncio.Future[ProviderFailure] = asyncio.Future()

    def record_failure(self, failure: ProviderFailure) -> None:
        if not self._failure.done():
            self._failure.set_result(failure)

    async def wait_for(self, future: asyncio.Future[T]) -> T:
        """Return `future`'s result. Raise `ProviderFailure` on a failure, exit or timeout."""
        start_time = last_read_time = time.monotonic()
        read_count = self.read_count
        while not (future.done() or self._failure.done()):
            futures = (future, self._failure)
            await asyncio.wait(futures, timeout=_POLL_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            if future.done():
                break
            self.raise_if_failed()
            now = time.monotonic()
            if read_count != self.read_count:
                read_count, last_read_time = self.read_count, now
            if now - last_read_time > self.timeout:
                raise ProviderFailure(f"timed out after {self.timeout:g} s without traffic")
            if now - start_time > self.timeout * _TOTAL_TIMEOUT_FACTOR:
                raise ProviderFailure(
                    f"timed out after {self.timeout * _TOTAL_TIMEOUT_FACTOR:g} s in one sample"
                )
        if self._failure.done():
            raise self._failure.result()
        return future.result()

    def raise_if_failed(self) -> None:
        for check in self.health_checks:
            check()
        if self._failure.done():
            raise self._failure.result()

    def abort_connections(self) -> None:
        while self.connections:
            self.connections.pop().abort()
