"""Data and steps that several case modules use."""

import random
from collections.abc import Callable, Iterable
from urllib.parse import unquote

import trio

from ..harness import EVENT, CaseContext, ScriptedExchange
from ..harness.connection import UpstreamConnection
from .transports import send_on_transport

KIB, MIB = 1 << 10, 1 << 20
BUFFER_SIZES = (1024, 4096, 8192, 16_384, 32_768, 65_536, 131_072, 262_144)
EVERY_BYTE = bytes(range(256))
MULTIBYTE = "aé€😀"  # One character of each length in UTF-8.
SECRET = "sk-made-up-7f3a9c51e2d8"
ECHO = {"x-inferwire-echo": ["1"]}  # Makes the adapter's handler echo the identity fields.


def read_logged_values(context: CaseContext, name: str) -> list[str]:
    """Return the decoded VALUE of each line `inferwire-NAME: VALUE` that the provider printed."""
    lines = context.link.process.output.split("\n")[:-1]
    parts = (line.partition(f"inferwire-{name}:") for line in lines)
    return [unquote(value.strip()) for _, marker, value in parts if marker]


def make_text(size: int) -> str:
    """Return about `size` bytes of numbered lines, so that lost or reordered data is detected."""
    filler = f" {MULTIBYTE} the quick brown fox" * 8
    return "".join(f"{line:07}{filler}\n" for line in range(size // 256))


def make_random_bytes(size: int) -> bytes:
    return random.Random(size).randbytes(size)


def split_header_values(values: Iterable[str]) -> list[str]:
    """Split comma-joined header values, so that joined and separate forms compare equal."""
    return [item.strip() for value in values for item in value.split(",")]


def keep_sending(
    context: CaseContext, send: Callable[[], object], connection: UpstreamConnection
) -> None:
    """Call `send` every 10 ms until `connection` closes."""

    async def send_periodically() -> None:
        while not connection.closed:
            send()
            await trio.sleep(0.01)

    context.nursery.start_soon(send_periodically)


async def assert_cancel_stops_stream(context: CaseContext, **fields: object) -> None:
    """Check that a cancel with `fields` stops a stream. The provider may poll between reads."""
    exchange, request = await context.start_streaming_exchange()
    exchange.cancel(**fields)
    await context.wait_for_acknowledgements()
    # Accepted, so that only the cancel tells the provider to stop.
    exchange.reply_with({"result": {"accepted": True}})
    keep_sending(context, lambda: request.send(EVENT), request.connection)
    await expect_upstream_closed(context, exchange, request.connection)


async def expect_upstream_closed(
    context: CaseContext, exchange: ScriptedExchange, connection: UpstreamConnection
) -> None:
    """Check that the provider closes `connection` within 20 more response frames."""
    expected = "the provider closes its connection to the upstream"
    max_frame_count = exchange.frame_count + 20
    await context.wait_until(
        lambda: connection.closed or exchange.frame_count > max_frame_count, expected
    )
    if not connection.closed:
        context.fail(expected, "it sent 20 more frames, and still reads")


async def start_stalled_tls(
    context: CaseContext, transport: str
) -> tuple[ScriptedExchange, UpstreamConnection]:
    """Start an exchange whose upstream accepts the connection and never answers its ClientHello."""
    scheme = "https" if transport == "http" else "wss"
    upstream = await context.open_upstream()
    upstream.reads_immediately = False
    exchange = send_on_transport(context, transport, url=f"{scheme}://{upstream.authority}/")
    await context.wait_until(lambda: upstream.connections or exchange.ended, "a connection")
    if not upstream.connections:
        context.skip(f"the provider does not connect to {scheme} URLs")
    connection = upstream.connections[0]
    connection.ignore_input()
    connection.resume_reading()
    await context.wait_until(
        lambda: connection.bytes_received or connection.closed, "a ClientHello"
    )
    return exchange, connection
