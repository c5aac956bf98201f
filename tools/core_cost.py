"""What the core costs per frame and per byte with each codec, and whether that cost is linear.

    python tools/core_cost.py

Each workload runs through `Connection` at one size and at ten times that size. The figure is the
least CPU time of several runs, and excludes generating the input. The output is Markdown.

glibc takes fresh pages from the kernel for each large buffer, and reuses small ones. To keep that
step out of the ratios, set MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=1000000000.
"""

import base64
import functools
import itertools
import json
import time
from collections.abc import Callable, Sequence
from typing import Any

from inferwire import core
from inferwire.drivers.codec import FAST_CODEC

RUNS = 9
READ_SIZE = 256 * 1024
EVENT = 'data: {"choices":[{"delta":{"content":"token"}}]}\n\n'.rjust(180)
START = {"method": "POST", "url": "https://model.test/v1", "headers": {"accept": ["*/*"]}}

Run = Callable[[], None]


def make_frame(**message: Any) -> bytes:
    return core.encode_frame(json.dumps({"jsonrpc": "2.0", **message}).encode())


def make_start(number: int, transport: str = "http") -> bytes:
    return make_frame(
        id=1,
        method=core.REQUEST_START,
        params={"requestId": str(number), "transport": transport, **START},
    )


def make_chunk(data: str, number: int = 0, **flags: bool) -> bytes:
    params = {"requestId": str(number), "data": data, **flags}
    return make_frame(id=2, method=core.REQUEST_CHUNK, params=params)


@functools.cache
def make_acknowledgement(call_id: int) -> bytes:
    return make_frame(id=call_id, result={"accepted": True})


def feed_data(
    connection: core.Connection, data: bytes, size: int = READ_SIZE
) -> list[core.Exchange]:
    for offset in range(0, len(data), size):
        connection.receive_data(data[offset : offset + size])
    connection.data_to_send()
    return [event.exchange for event in connection.events() if isinstance(event, core.Opened)]


def prepare_receiving(connection: core.Connection, data: bytes, size: int = READ_SIZE) -> Run:
    data = make_start(0) + data + make_chunk("", end=True)

    def run_workload() -> None:
        [exchange] = feed_data(connection, data, size)
        while isinstance(item := exchange.read(), core.RequestChunk):
            pass
        assert item is core.RequestState.COMPLETE

    return run_workload


def prepare_sending(
    connection: core.Connection, chunks: Sequence[bytes | str], transport: str = "http"
) -> Run:
    [exchange] = feed_data(connection, make_start(0, transport))
    exchange.start(101 if transport == "websocket" else 200)
    connection.data_to_send()

    def run_workload() -> None:
        replies = map(make_acknowledgement, itertools.count(1))
        for data in chunks:
            exchange.send(data)
            feed_data(connection, next(replies))
        exchange.end()
        while not connection.idle:
            feed_data(connection, next(replies))

    return run_workload


def prepare_exchanges(connection: core.Connection, count: int) -> Run:
    requests = b"".join(make_start(n) + make_chunk(EVENT, n, end=True) for n in range(count))
    heads, ends = (
        b"".join(make_acknowledgement(n + offset) for n in range(count))
        for offset in (1, count + 1)
    )

    def run_workload() -> None:
        for exchange in feed_data(connection, requests):
            exchange.read()
            exchange.start(200, {"content-type": "text/event-stream"})
            exchange.send(EVENT)
            exchange.end()
        for replies in b"", heads, ends:
            feed_data(connection, replies)
        assert connection.idle

    return run_workload


def make_text(size: int) -> str:
    return EVENT * (size // len(EVENT))


def make_binary_chunk(size: int) -> bytes:
    return make_chunk(base64.b64encode(b"\xff" * size).decode(), binary=True)


# What is counted, the smaller count, and how to prepare a run.
WORKLOADS: dict[str, tuple[int, Callable[[core.Connection, int], Run]]] = {
    "Request chunks of 180 bytes": (
        2_000,
        lambda c, n: prepare_receiving(c, make_chunk(EVENT) * n),
    ),
    "Response chunks of 180 bytes": (2_000, lambda c, n: prepare_sending(c, [EVENT.encode()] * n)),
    "WebSocket messages of 180 bytes": (
        2_000,
        lambda c, n: prepare_sending(c, [EVENT] * n, "websocket"),
    ),
    "Whole exchanges, all open at once": (1_000, prepare_exchanges),
    "Bytes of one text request chunk": (
        10**6,
        lambda c, n: prepare_receiving(c, make_chunk(make_text(n))),
    ),
    "Bytes of one binary request chunk": (
        10**6,
        lambda c, n: prepare_receiving(c, make_binary_chunk(n)),
    ),
    "Bytes of one text write": (10**6, lambda c, n: prepare_sending(c, [make_text(n).encode()])),
    "Bytes of one binary write": (10**6, lambda c, n: prepare_sending(c, [b"\xff" * n])),
    "Bytes of a frame fed one at a time": (
        20_000,
        lambda c, n: prepare_receiving(c, make_chunk(make_text(n)), 1),
    ),
}


def measure_nanoseconds(
    prepare: Callable[[core.Connection, int], Run], codec: core.Codec, n: int
) -> int:
    run_workload = prepare(core.Connection(codec=codec), n)
    start_time = time.process_time_ns()
    run_workload()
    return time.process_time_ns() - start_time


def main() -> None:
    print("| Counted | n | Standard: each | 10n ÷ n | Fast: each | 10n ÷ n |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    for name, (count, prepare) in WORKLOADS.items():
        cells = [name, f"{count:,}"]
        for codec in core.Codec(), FAST_CODEC:
            # The sizes alternate, so that a change in machine load affects both.
            times = [measure_nanoseconds(prepare, codec, n) for n in (count, 10 * count) * RUNS]
            small, large = min(times[::2]), min(times[1::2])
            unit_cost = small / count
            cells += [f"{unit_cost / 1000:.1f} µs" if unit_cost > 100 else f"{unit_cost:.1f} ns"]
            cells += [f"{large / small:.1f}"]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
