"""The runtime's end of a link to `inferwire serve`, which runs in a process of its own."""

import contextlib
import math
import resource
import sys
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

import click
import psutil
import trio

from inferwire.descriptors import raise_descriptor_limit
from inferwire.processes import open_child
from inferwire.tasks import open_background_nursery
from inferwire.testing import Response
from inferwire.testing._link import Message, RuntimeLink
from inferwire_conformance.processes import ProcessTree, make_direct_environment

ROOT = Path(__file__).parents[2]
MIB = 2**20
TIMEOUT = 900  # Seconds. Only a provider that hangs takes this long.


class SoakFailure(Exception):
    """The provider violated an invariant."""


def require(condition: object, fault: str) -> None:
    if not condition:
        raise SoakFailure(fault)


class SoakLink(RuntimeLink):
    """Queues the response frames of each request, and checks their flow control."""

    def __init__(self, stream: trio.SocketStream, pid: int) -> None:
        super().__init__(stream, self._queue_frame)
        self.process = psutil.Process(pid)
        self.tree = ProcessTree(pid)
        self._queues: dict[str, trio.MemorySendChannel[Message]] = {}
        self._in_flight: set[str] = set()

    def get_cpu_seconds(self) -> float:
        return sum(self.tree.get_cpu_seconds().values())

    @contextlib.contextmanager
    def open_frames(self, request_id: str) -> Iterator[trio.MemoryReceiveChannel[Message]]:
        """Yield the response frames of a request. A frame after the block is a failure."""
        self._queues[request_id], frames = trio.open_memory_channel[Message](math.inf)
        yield frames
        del self._queues[request_id]  # Not after an error, which a late frame would then hide.

    async def read_response(self, frames: trio.MemoryReceiveChannel[Message]) -> Response:
        response = Response()
        while not response.ended:
            response.add_frame(frame := await frames.receive())
            self.acknowledge_frame(frame)
        return response

    def send_reply(self, frame: Message, **outcome: object) -> None:
        self._in_flight.discard(frame["params"].get("requestId"))
        super().send_reply(frame, **outcome)

    def _queue_frame(self, frame: Message) -> None:
        request_id = frame["params"]["requestId"]
        require(request_id in self._queues, f"{request_id}: a frame came after the end")
        require(request_id not in self._in_flight, f"{request_id}: two frames were in flight")
        self._in_flight.add(request_id)
        self._queues[request_id].send_nowait(frame)


@contextlib.asynccontextmanager
async def start_provider(
    options: Sequence[str], env: Mapping[str, str] = {}, log: IO[bytes] | int | None = None
) -> AsyncIterator[SoakLink]:
    """Run `inferwire serve` with these options and no proxy, for the duration of the block."""

    async def fail_on_exit() -> None:
        raise SoakFailure(f"the provider exited with status {await process.wait()}")

    async def run_link() -> None:
        await link.run_until_closed()
        raise SoakFailure("the provider closed the link")

    [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
    address = f"127.0.0.1:{listener.socket.getsockname()[1]}"
    command = [sys.executable, "-m", "inferwire", "serve", "--connect", address, *options]
    env = {**make_direct_environment(), **env}
    # Sockets are closed without awaiting, where a cancellation would replace the error.
    with contextlib.ExitStack() as sockets:
        sockets.enter_context(listener.socket)
        async with (
            open_child(command, stdout=None, stderr=log, env=env, cwd=ROOT) as process,
            open_background_nursery() as nursery,
        ):
            nursery.start_soon(fail_on_exit)
            stream = await listener.accept()
            sockets.enter_context(stream.socket)
            link = SoakLink(stream, process.pid)
            nursery.start_soon(run_link)
            await link.registered.wait()
            yield link


def require_descriptors(needed: int) -> None:
    raise_descriptor_limit()
    if (allowed := resource.getrlimit(resource.RLIMIT_NOFILE)[0]) < needed:
        raise click.UsageError(f"this needs {needed} file descriptors, but the limit is {allowed}")
