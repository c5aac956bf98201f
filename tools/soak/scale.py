"""Measures the provider's time and memory as each kind of job grows tenfold."""

import functools
from collections.abc import Awaitable, Callable

import click
import trio

from tests.support.upstream import (
    CHUNKED,
    CLOSE,
    TEXT,
    ScriptedServer,
    encode_chunk,
    encode_frame,
    encode_response,
)

from .link import MIB, SoakLink, require, require_descriptors, start_provider

Job = Callable[[SoakLink, int], Awaitable[None]]


async def _post_request(link: SoakLink, name: str, url: str, body: str, expected: bytes) -> None:
    with link.open_frames(name) as frames:
        link.send_start(name, url)
        link.send_chunk(name, body, end=True)
        response = await link.read_response(frames)
    require((response.body, response.error) == (expected, None), f"wrong answer: {response.error}")


async def run_requests(link: SoakLink, count: int, size: int) -> None:
    """The upstream responds only once all requests have arrived."""
    body = "x" * size
    with ScriptedServer() as server:
        async with trio.open_nursery() as nursery:
            for number in range(count):
                nursery.start_soon(_post_request, link, str(number), server.url, body, b"ok")
            connections = [await server.accept() for _ in range(count)]
            for connection in connections:
                require((await connection.read_request()).body == body.encode(), "wrong request")
            for connection in connections:
                await connection.send(encode_response(b"ok", connection="close"))


async def run_events(link: SoakLink, count: int) -> None:
    event = b"data: %b\n\n" % (b"x" * 92)
    with ScriptedServer() as server:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_post_request, link, "events", server.url, "", event * count)
            connection = await server.accept()
            await connection.read_request()
            await connection.send(CHUNKED + encode_chunk(event) * count + encode_chunk(b""))


async def run_messages(link: SoakLink, count: int, size: int) -> None:
    with ScriptedServer() as server, link.open_frames("messages") as frames:
        link.send_start("messages", server.websocket_url, transport="websocket")
        connection = await server.accept()
        await connection.accept_websocket()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(
                connection.send, encode_frame(TEXT, b"x" * size) * count + encode_frame(CLOSE)
            )
            received = (await link.read_response(frames)).chunks
        require(received == ["x" * size] * count, "wrong messages")


JOBS: dict[str, tuple[Job, int]] = {
    "Bytes in one request": (lambda link, n: run_requests(link, 1, n), 1_000_000),
    "Open requests of 50 KB": (functools.partial(run_requests, size=50_000), 90),
    "Events of 100 bytes in one response": (run_events, 10_000),
    "WebSocket messages of 100 bytes": (functools.partial(run_messages, size=100), 300),
    "Bytes in one WebSocket message": (
        lambda link, n: run_messages(link, 1, n),
        600_000,
    ),
}


async def measure_job(job: Job, size: int) -> tuple[float, int]:
    """Return the CPU seconds and the peak memory that the job adds to a fresh provider."""
    async with start_provider(["--log-level=warning"]) as link:
        await job(link, 1)  # Loads the modules.
        seconds, memory = link.get_cpu_seconds(), link.tree.get_peak_resident_bytes()
        await job(link, size)
        return link.get_cpu_seconds() - seconds, link.tree.get_peak_resident_bytes() - memory


@click.command()
def main() -> None:
    """Print what each job costs the provider at 1, 10 and 100 times its size, in Markdown."""
    require_descriptors(10_000)
    click.echo("| Job | Size | At that size | At 10 times | At 100 times |")
    click.echo("| --- | ---: | ---: | ---: | ---: |")
    for name, (job, size) in JOBS.items():
        costs = [trio.run(measure_job, job, size * factor) for factor in (1, 10, 100)]
        cells = [f"{seconds:.2f} s, {memory / MIB:.0f} MiB" for seconds, memory in costs]
        click.echo(f"| {name} | {size:,} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
