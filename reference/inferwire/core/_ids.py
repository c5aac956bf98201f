"""Bounded state for request ids that have no open exchange: finished, or not yet started."""

import enum
from collections import OrderedDict

from ._frames import RequestChunk
from ._limits import Limits


class RecentIds:
    """A set of at most `capacity` ids that evicts the oldest.

    It stores hashes, since an id may be of any length.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._hashes: OrderedDict[int, None] = OrderedDict()

    def __contains__(self, request_id: str) -> bool:
        return hash(request_id) in self._hashes

    def add(self, request_id: str) -> int | None:
        """Add `request_id`. Return the hash of the id that this evicts, if any."""
        self._hashes[hash(request_id)] = None
        return self._hashes.popitem(last=False)[0] if len(self._hashes) > self._capacity else None

    def discard(self, request_id: str) -> None:
        self._hashes.pop(hash(request_id), None)


class BloomFilter:
    """A set of hashes in fixed memory. It never forgets a member, but has false positives.

    Their rate is zero while it is empty, 5 in a million at 100,000 members, and 2% at a million.
    """

    def __init__(self) -> None:
        self._words: dict[int, int] = {}  # A sparse bit array, so an empty filter costs nothing.

    def __contains__(self, member: int) -> bool:
        return bool(self._words) and all(
            self._words.get(index, 0) >> bit & 1 for index, bit in _locate_bits(member)
        )

    def add(self, member: int) -> None:
        for index, bit in _locate_bits(member):
            self._words[index] = self._words.get(index, 0) | 1 << bit


def _locate_bits(member: int) -> list[tuple[int, int]]:
    """Return the word index and the bit index of the 4 bits, among 2**23, of `member`."""
    return [divmod(hash(f"{seed} {member}") % 2**23, 4096) for seed in range(4)]


class Loss(enum.Enum):
    """Whether an id has lost a chunk: CERTAIN, or POSSIBLE if only the Bloom filter says so."""

    CERTAIN = enum.auto()
    POSSIBLE = enum.auto()


class EarlyChunks:
    """Request chunks that arrived before their start (BODY-3).

    All ids together may hold `request_bytes`, separately from the open exchanges, so chunks that
    never get a start cannot make an open exchange fail. At a limit the oldest id is evicted and
    marked incomplete: its request must fail, since its body would be missing data. The latest
    incomplete ids are kept exactly, and older ones in a Bloom filter, so no loss is forgotten.
    """

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._chunks: OrderedDict[str, list[RequestChunk]] = OrderedDict()
        self._size = 0
        self._incomplete_ids = RecentIds(limits.finished_ids)
        self._older_incomplete_ids = BloomFilter()

    def add_chunk(self, request_id: str, chunk: RequestChunk) -> None:
        """Store `chunk`, and evict the oldest ids until the limits hold."""
        if request_id in self._incomplete_ids:
            return
        self._chunks.setdefault(request_id, []).append(chunk)
        self._size += len(request_id) + chunk.accounted_size
        while len(self._chunks) > self._limits.early_ids or self._size > self._limits.request_bytes:
            self.mark_incomplete(next(iter(self._chunks)))

    def mark_incomplete(self, request_id: str) -> None:
        """Record that a chunk of `request_id` was lost, and discard its other chunks."""
        self.take_chunks(request_id)
        if (evicted_hash := self._incomplete_ids.add(request_id)) is not None:
            self._older_incomplete_ids.add(evicted_hash)

    def take_chunks(self, request_id: str) -> list[RequestChunk] | Loss:
        """Remove and return the chunks of `request_id`. Return a `Loss` if any is missing."""
        if request_id in self._incomplete_ids:
            self._incomplete_ids.discard(request_id)
            return Loss.CERTAIN
        chunks = self._chunks.pop(request_id, [])
        for chunk in chunks:
            self._size -= len(request_id) + chunk.accounted_size
        return Loss.POSSIBLE if hash(request_id) in self._older_incomplete_ids else chunks
