"""The benchmark's rows: the id, title, unit and workload of each."""

import functools
from collections.abc import Callable, Iterator

import attrs

from inferwire.runtime.cache import Progress, ignore_progress
from inferwire.runtime.install import install_runtime

from ..adapters import prepare_provider
from . import payloads
from .payloads import Messages, Request, Response
from .sampling import MIB, Workload
from .stdio import StdioStartUp, StdioTurns
from .turns import TcpTurns
from .workloads import (
    HttpRequests,
    PacedStreams,
    PeakMemory,
    RequestResponsePair,
    StartUp,
    WebSocketRoundTrips,
    get_cpu_per_event,
    get_duration,
    get_median_delay,
    make_short_request,
)

_CONCURRENCY = 32


@attrs.frozen
class Row:
    id: str
    title: str
    unit: str
    per: str  # The unit of work that CPU time is divided by.
    make_workload: Callable[[], Workload]
    websocket: bool = False
    stdio: bool = False  # It spawns the real runtime on stdio, and has a floor with no provider.
    latency_of: str | None = None  # What one latency measures. None omits the 99th percentile.

    @property
    def is_rate(self) -> bool:
        return self.unit.endswith("/s")


def _make_prompts(size: int, variants: int) -> list[RequestResponsePair]:
    return [
        (
            Request.from_body(payloads.make_text(size, seed)),
            Response.from_parts(payloads.make_events(3, seed)),
        )
        for seed in range(variants)
    ]


def _make_messages(count: int) -> Messages:
    return Messages.from_texts([event[6:] + b" " * 6 for event in payloads.make_events(count, 0)])


def _format_size(size: int) -> str:
    return f"{size / 1e6:.3g} MB" if size >= 999_500 else f"{size / 1e3:.3g} KB"


def iter_rows(scale: float = 1, progress: Progress = ignore_progress) -> Iterator[Row]:
    """Yield every row, with sizes and counts multiplied by `scale`."""

    def apply_scale(amount: int) -> int:
        return max(1, round(amount * scale))

    prompt, upload, download = apply_scale(50_000), apply_scale(4_000_000), apply_scale(50 * MIB)
    blob, burst, messages = apply_scale(16 * MIB), apply_scale(10_000), apply_scale(1_000)
    streams, tokens, socket_tokens = apply_scale(500), apply_scale(50), apply_scale(10)

    def make_upload(request: Request) -> Workload:
        return HttpRequests([(request, Response.from_parts(payloads.make_events(3, 0)))])

    def make_download(response: Response, units: float) -> Workload:
        return HttpRequests([(make_short_request(), response)], units=units)

    def make_stdio_turns(token_count: int, websocket: bool) -> Workload:
        runtime = install_runtime(progress=progress)
        node = prepare_provider("node", progress=progress, plain=True)
        return StdioTurns(runtime, node, token_count, websocket)

    for row_id, token_count, websocket in (
        ("stdio-turn", tokens, False),
        ("stdio-long-turn", apply_scale(1500), False),
        ("stdio-websocket-turn", tokens, True),
        ("stdio-long-websocket-turn", apply_scale(1500), True),
    ):
        yield Row(
            row_id,
            f"A {token_count:,}-token turn on stdio, {'WebSocket' if websocket else 'SSE'}",
            "ms",
            "turn",
            functools.partial(make_stdio_turns, token_count, websocket),
            websocket=websocket,
            stdio=True,
        )
    yield Row(
        "stdio-start-up",
        "Start of the runtime on stdio",
        "ms",
        "start",
        lambda: StdioStartUp(install_runtime(progress=progress)),
        stdio=True,
    )
    yield from [
        Row(
            "requests",
            f"{_format_size(prompt)} requests, one at a time",
            "requests/s",
            "request",
            lambda: HttpRequests(_make_prompts(prompt, 2)),
            latency_of="request",
        ),
        Row(
            "concurrent",
            f"{_format_size(prompt)} requests, {_CONCURRENCY} at a time",
            "requests/s",
            "request",
            lambda: HttpRequests(_make_prompts(prompt, 2 * _CONCURRENCY), concurrency=_CONCURRENCY),
            latency_of="request",
        ),
        Row(
            "https",
            f"{_format_size(prompt)} requests over HTTPS, one at a time",
            "requests/s",
            "request",
            lambda: HttpRequests(_make_prompts(prompt, 2), tls=True),
            latency_of="request",
        ),
        Row(
            "upload",
            f"{_format_size(upload)} requests",
            "requests/s",
            "request",
            lambda: make_upload(Request.from_body(payloads.make_text(upload, 0))),
        ),
        Row(
            "binary-upload",
            f"{_format_size(upload)} binary requests",
            "requests/s",
            "request",
            lambda: make_upload(
                Request.from_body(payloads.make_random_bytes(upload, 0), binary=True)
            ),
        ),
        Row(
            "download",
            f"A {download / MIB:.3g} MiB response",
            "MiB/s",
            "MiB",
            lambda: make_download(
                Response.from_body(payloads.make_text(download, 0)), download / MIB
            ),
        ),
        Row(
            "binary-download",
            f"A {blob / MIB:.3g} MiB binary response",
            "MiB/s",
            "MiB",
            lambda: make_download(
                Response.from_body(
                    payloads.make_random_bytes(blob, 0), b"application/octet-stream"
                ),
                blob / MIB,
            ),
        ),
        Row(
            "events",
            f"A burst of {burst:,} SSE events",
            "events/s",
            "event",
            lambda: make_download(Response.from_parts(payloads.make_events(burst, 0)), burst),
        ),
        Row(
            "gzip",
            f"A burst of {burst:,} SSE events, in gzip",
            "events/s",
            "event",
            lambda: make_download(Response.from_gzip_parts(payloads.make_events(burst, 0)), burst),
        ),
        Row(
            "messages",
            f"A burst of {messages:,} WebSocket messages",
            "messages/s",
            "message",
            lambda: WebSocketRoundTrips(_make_messages(messages)),
            websocket=True,
        ),
        Row(
            "round-trips",
            "WebSocket round trips",
            "round trips/s",
            "round trip",
            lambda: WebSocketRoundTrips(_make_messages(1)),
            websocket=True,
            latency_of="round trip",
        ),
        Row(
            "nagle",
            "WebSocket messages when TCP acknowledgements are delayed",
            "messages/s",
            "message",
            lambda: WebSocketRoundTrips(_make_messages(5), quickack=False),
            websocket=True,
        ),
        Row(
            "latency",
            "Upstream to runtime, one paced stream",
            "µs",
            "event",
            lambda: PacedStreams(1, apply_scale(100), 0.003, get_median_delay),
            latency_of="event",
        ),
        Row(
            "cpu",
            f"CPU, {_CONCURRENCY} streams at 50 events/s",
            "µs/event",
            "event",
            lambda: PacedStreams(_CONCURRENCY, apply_scale(20), 0.02, get_cpu_per_event),
            latency_of="event",
        ),
        Row(
            "streams",
            f"{streams:,} streams of 0.5 s each, at once",
            "s",
            "event",
            lambda: PacedStreams(streams, 10, 0.05, get_duration, time_opening=True),
            latency_of="event",
        ),
        Row(
            "turn",
            f"A {tokens:,}-token turn on TCP, SSE",
            "ms",
            "turn",
            lambda: TcpTurns(install_runtime(progress=progress), tokens, websocket=False),
        ),
        Row(
            "websocket-turn",
            f"A {socket_tokens:,}-token turn on TCP, WebSocket",
            "ms",
            "turn",
            lambda: TcpTurns(install_runtime(progress=progress), socket_tokens, websocket=True),
            websocket=True,
        ),
        Row("start-up", "Start to registered", "ms", "start", StartUp),
        Row(
            "memory",
            f"Peak memory, {_format_size(prompt)} requests, {_CONCURRENCY} at a time",
            "MiB",
            "request",
            lambda: PeakMemory(
                _make_prompts(prompt, 2 * _CONCURRENCY), _CONCURRENCY, 8 * _CONCURRENCY
            ),
        ),
    ]
