"""Runs the real runtime as a child process, and parses the port that it prints."""

import functools
import math
import os
import re
import subprocess
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import Any

import trio

from ..errors import InferwireError, LinkError
from ..output import get_standard_writer
from ..processes import open_child, wait_for_exit
from ..streams.pipes import PipeReader
from ..streams.writer import QueuedWriter
from ..tasks import open_background_nursery, open_stop_signal_receiver

MAX_BACKLOG_BYTES = 256 * 1024 * 1024

# No cleanup runs after SIGKILL. This shell reads EOF when its parent dies, and stops the runtime.
_WATCHDOG_COMMAND = ["/bin/sh", "-c", 'read line; kill "$0" 2>/dev/null']


def parse_listening_port(output: bytes) -> int | None:
    """Return the TCP port that the runtime announces in `output`, or None if it has not yet."""
    match = re.search(rb"(?i)listening on port (\d+)\D", output)
    return int(match[1]) if match else None


async def read_listening_port(process: trio.Process) -> int:
    """Read the runtime's stdout until it announces its TCP port. Raise LinkError on EOF."""
    assert process.stdout is not None
    output = b""
    async for data in process.stdout:
        if port := parse_listening_port(output := output + data):
            return port
    raise LinkError(f"the runtime exited before it announced a port; it printed {output[-200:]!r}")


class Child:
    """A running runtime, as the `relay` function of `run_child` sees it."""

    def __init__(self, process: trio.Process, stdout: int) -> None:
        self.process = process
        self.stdout = PipeReader(process.stdout)
        self.before_signal: Callable[[], Awaitable[object]] = trio.lowlevel.checkpoint
        self._stderr = PipeReader(process.stderr)
        self._output_pipe = trio.lowlevel.FdStream(os.dup(stdout))
        self._output = QueuedWriter(trio.StapledStream(self._output_pipe, self.stdout))
        self._signalled = trio.Event()
        self._undelivered_bytes = 0

    @functools.cached_property
    def stdio(self) -> trio.abc.HalfCloseableStream:
        assert self.process.stdin is not None
        return trio.StapledStream(self.process.stdin, self.stdout)

    async def write_output(self, data: bytes) -> None:
        """Queue `data` for the application. Waits only while MAX_BACKLOG_BYTES are unread."""
        self._output.write(data)
        if self._output.backlog > MAX_BACKLOG_BYTES:
            await self._output.drain()

    async def supervise(self, relay: "Relay", signals: AsyncIterator[int], timeout: float) -> None:
        """Run `relay`, wait for the process to exit, and deliver the rest of its output."""
        async with self._output_pipe, open_background_nursery() as nursery:
            nursery.start_soon(self._deliver_output)
            nursery.start_soon(self._relay_stderr)
            nursery.start_soon(self._forward_signals, signals)
            nursery.start_soon(self._enforce_timeouts, timeout)
            try:
                await self._run_relay(relay, timeout)
                await self.process.wait()
                await self._output.drain()
            finally:
                self._output.stop(-math.inf)
                self._stderr.force_eof()
        if self._undelivered_bytes:
            raise InferwireError(
                f"up to {self._undelivered_bytes:,} bytes of the runtime's output were not "
                f"delivered: reading timed out {timeout:g} s after a stop signal"
            )

    async def _run_relay(self, relay: "Relay", timeout: float) -> None:
        try:
            await relay(self)
        except LinkError:
            # A child that failed has printed its own error: return its status instead.
            exited = await wait_for_exit(self.process, timeout)
            if not (exited and (self.process.returncode or self._signalled.is_set())):
                raise

    async def _deliver_output(self) -> None:
        await self._output.run()
        await self.stdout.aclose()  # The application closed its end, so the child gets EPIPE too.

    async def _relay_stderr(self) -> None:
        # If it shared our stderr, the child would block once our logs had filled an unread pipe.
        with trio.CancelScope(shield=True):  # `force_eof` ends this task.
            async for data in self._stderr:
                get_standard_writer(2).write(data)

    async def _forward_signals(self, signals: AsyncIterator[int]) -> None:
        async for number in signals:
            if not self._signalled.is_set():
                self._signalled.set()
                await self.before_signal()
            self.process.send_signal(number)

    async def _enforce_timeouts(self, timeout: float) -> None:
        await self.process.wait()
        await trio.sleep(timeout)
        self.stdout.force_eof()  # A descendant may keep the pipe open.
        await self._signalled.wait()
        await trio.sleep(timeout)
        self._undelivered_bytes = self._output.backlog
        self._output.stop(-math.inf)


Relay = Callable[[Child], Awaitable[None]]


async def run_child(
    command: Sequence[str],
    relay: Relay,
    *,
    stop_timeout: float,
    stdout: int,
    stdin: int = subprocess.PIPE,
    environment: Mapping[str, str] | None = None,
) -> int:
    """Run `command` and `relay`, and forward stop signals to the child. POSIX only.

    `relay` reads the child's stdout and writes to the descriptor `stdout`, through the `Child`.
    Returns the child's exit status, or 128 plus the number of the signal that killed it.
    """
    options: dict[str, Any] = {"stdin": stdin, "stderr": subprocess.PIPE, "env": environment}
    with open_stop_signal_receiver() as signals:
        async with (
            open_child(command, stop_timeout=stop_timeout, **options) as process,
            open_child([*_WATCHDOG_COMMAND, str(process.pid)], stdout=subprocess.DEVNULL),
        ):
            await Child(process, stdout).supervise(relay, signals, stop_timeout)
    status = await process.wait()
    return status if status >= 0 else 128 - status
