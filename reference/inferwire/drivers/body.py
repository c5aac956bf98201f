"""An HTTP request body, buffered so that it can be read more than once."""

from ..core import RequestState
from ..errors import BadRequest
from .async_exchange import AsyncExchange


class RequestBody:
    """A handler may read it, and a redirect or a second upstream may need it again.

    With `content`, it is a complete body that replaces the runtime's.
    """

    def __init__(self, driver: AsyncExchange, content: bytes | None = None) -> None:
        self._driver = driver
        self._chunks = [content] if content else []
        self._complete = content is not None
        self._size = 0
        self._evicted_count = 0  # Leading chunks that were dropped to stay within the limit.

    async def get_chunk(self, index: int) -> bytes | None:
        """Wait for the chunk at `index`. Returns None if the body ends before it."""
        if index < self._evicted_count:
            raise self._make_size_error()
        while index - self._evicted_count >= len(self._chunks):
            if self._complete:
                return None
            await self._receive_chunk()
        return self._chunks[index - self._evicted_count]

    async def read_if_complete(self) -> bytes | None:
        """Wait for the first chunk. Returns the whole body if it has arrived by then."""
        await self.get_chunk(0)
        has_arrived = self._driver.core.request_state is RequestState.COMPLETE
        while has_arrived and not self._complete and not self._evicted_count:
            await self._receive_chunk()
        return await self.read_all() if self._complete else None

    async def read_all(self) -> bytes:
        while not self._complete and not self._evicted_count:
            await self._receive_chunk()
        if self._evicted_count:
            raise self._make_size_error()
        return b"".join(self._chunks)

    async def _receive_chunk(self) -> None:
        chunk = await self._driver.receive(keep=not self._evicted_count)
        if chunk is None:
            self._complete = True
            return
        self._size += chunk.accounted_size
        if self._size > self._driver.limits.request_bytes:
            self._evicted_count += len(self._chunks)
            self._chunks.clear()
        self._chunks.append(chunk.data)

    def _make_size_error(self) -> BadRequest:
        limit = self._driver.limits.format_limit_message("request_bytes")
        return BadRequest(f"the request body has to be buffered, and {limit}")
