"""trio streams: the socket stream and the non-blocking writer."""

from typing import Protocol


class ByteStream(Protocol):
    """The part of `trio.abc.Stream` that a link uses."""

    async def receive_some(self, max_bytes: int | None = None) -> bytes | bytearray: ...

    async def send_all(self, data: bytes | bytearray | memoryview) -> None: ...

    async def aclose(self) -> None: ...
