"""What one exchange will carry, and what will go wrong with it, from the seed alone."""

import enum
import random

import attrs

Chunk = bytes | str


class Fault(enum.StrEnum):
    NONE = "none"
    # From the runtime.
    CANCEL = "cancel"
    DECLINE = "accepted: false"
    CALL_ERROR = "JSON-RPC error"
    SLOW_ACK = "late acknowledgement"
    BAD_START = "bad start"
    BAD_CHUNK = "bad chunk"
    # From the upstream.
    UNREACHABLE = "connection refused"
    REFUSAL = "status 429"
    UNTRUSTED = "untrusted certificate"
    NOT_TLS = "garbage for TLS"
    PAUSE = "pause"
    STALL = "stall until cancelled"
    RESET = "reset"
    EARLY_CLOSE = "early close"
    GARBAGE = "bad chunk size or opcode"


_FAULTS = [fault for fault in Fault if fault is not Fault.NONE]
_ALPHABET = 'abcdefghijklmnopqrstuvwxyz0123456789 {}:,"\\\n\r\0é€😀'
_MAX_CHUNK_SIZE = 300_000  # More than one read, so that a few chunks fill the buffer.


@attrs.frozen(kw_only=True)
class Plan:
    name: str
    random: random.Random
    fault: Fault
    websocket: bool
    tls: bool
    request: list[Chunk]
    response: list[Chunk]


class Planner:
    def __init__(self, seed: int) -> None:
        source = random.Random(seed)
        self._seed = seed
        self._bytes = source.randbytes(2 * _MAX_CHUNK_SIZE)
        self._text = "".join(source.choices(_ALPHABET, k=2 * _MAX_CHUNK_SIZE))

    def make_plan(self, number: int) -> Plan:
        name = f"{self._seed}-{number}"
        source = random.Random(name)
        fault = Fault.NONE if source.random() < 0.4 else source.choice(_FAULTS)
        return Plan(
            name=name,
            random=source,
            fault=fault,
            websocket=source.random() < 0.3,
            tls=source.random() < 0.1 or fault in (Fault.UNTRUSTED, Fault.NOT_TLS),
            request=[self._make_chunk(source) for _ in range(source.randint(1, 3))],
            # An error page is text: `forward` replaces invalid UTF-8 in one.
            response=[
                self._make_chunk(source, text=fault is Fault.REFUSAL)
                for _ in range(source.randint(1, 8))
            ],
        )

    def _make_chunk(self, source: random.Random, *, text: bool = False) -> Chunk:
        [max_size] = source.choices((1, 200, 5_000, _MAX_CHUNK_SIZE), (50, 800, 145, 5))
        start = source.randrange(_MAX_CHUNK_SIZE)
        pool = self._text if source.random() < 0.7 or text else self._bytes
        return pool[start : start + source.randint(0, max_size)]


def encode_text(chunk_data: Chunk) -> bytes:
    return chunk_data.encode() if isinstance(chunk_data, str) else chunk_data


def join_chunks(chunks: list[Chunk]) -> bytes:
    return b"".join(map(encode_text, chunks))
