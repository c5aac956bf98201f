"""The data path between an exchange and its handler, with observers and without checkpoints."""

from collections.abc import Callable

import attrs

from ..core import Headers, RequestChunk
from .async_exchange import AsyncExchange


@attrs.frozen(kw_only=True)
class Observer:
    """Callbacks that see an exchange's data. They cannot change it, and must not block."""

    on_message: Callable[[RequestChunk], object] | None = None  # From the runtime, on websocket.
    on_head: Callable[[int, Headers], object] | None = None
    on_data: Callable[[bytes | str], object] | None = None


@attrs.frozen
class Relay:
    """`Exchange.send` and `Exchange.receive`, less their checkpoints.

    Only `forward` uses it directly: its loops already yield at each socket operation, and a second
    pass through the scheduler would add to the cost of every event.
    """

    driver: AsyncExchange
    observers: tuple[Observer, ...] = ()

    async def receive(self) -> RequestChunk | None:
        message = await self.driver.receive()
        for observer in self.observers:
            if message and observer.on_message:
                observer.on_message(message)
        return message

    async def send(self, data: bytes | str, *, end: bool = False) -> None:
        for observer in self.observers:
            if observer.on_data and (data or not end):
                observer.on_data(data)
        await self.driver.send(data, end)

    def notify_head(self, status: int, headers: Headers) -> None:
        for observer in reversed(self.observers):  # In the response's direction: inner first.
            if observer.on_head:
                observer.on_head(status, headers)
