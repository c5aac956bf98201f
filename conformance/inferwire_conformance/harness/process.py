"""The process of the provider under test."""

import contextlib
import shlex
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import trio

from inferwire.tasks import open_background_nursery

from ..processes import ProcessTree, format_exit_status, make_direct_environment, open_process_tree
from ..providers import Provider
from .deadline import TICK_SECONDS

_MAX_OUTPUT_BYTES = 32 * 1024
_EXIT_TIMEOUT = 0.5
_CPU_SAMPLE_SECONDS = 0.5


class ProviderProcess:
    def __init__(self, process: trio.Process, tree: ProcessTree) -> None:
        self.tree = tree
        self._process = process
        self._output = bytearray()
        self._output_ended = trio.Event()
        self._cpu_seconds = 0.0

    @property
    def output(self) -> str:
        """The last 32 KiB of its combined standard output and standard error."""
        return self._output.decode(errors="replace")

    @property
    def returncode(self) -> int | None:
        return self._process.returncode

    def terminate(self) -> None:
        self._process.terminate()

    def clear_output(self) -> None:
        self._output.clear()

    @property
    def exit_description(self) -> str | None:
        """For example "exited with status 3", or None while it runs."""
        returncode = self._process.returncode
        return None if returncode is None else format_exit_status(returncode)

    async def wait_for_final_output(self) -> None:
        """Wait briefly for the process to exit and for its output to end."""
        with trio.move_on_after(_EXIT_TIMEOUT):
            await self._process.wait()
            await self._output_ended.wait()

    def is_busy(self) -> bool:
        """Return True if it is runnable, or has used significant CPU time since the last call."""
        previous, self._cpu_seconds = self._cpu_seconds, sum(self.tree.get_cpu_seconds().values())
        return self._cpu_seconds - previous > TICK_SECONDS / 4 or self.tree.is_runnable()

    async def is_starved(self) -> bool:
        """Return True if it is runnable, but gets less than a quarter of one CPU."""
        before = sum(self.tree.get_cpu_seconds().values())
        await trio.sleep(_CPU_SAMPLE_SECONDS)
        used = sum(self.tree.get_cpu_seconds().values()) - before
        return used < _CPU_SAMPLE_SECONDS / 4 and self.tree.is_runnable()

    async def read_output(self) -> None:
        assert self._process.stdout is not None
        async for data in self._process.stdout:
            self._output += data
            del self._output[:-_MAX_OUTPUT_BYTES]
        self._output_ended.set()


@contextlib.asynccontextmanager
async def spawn_provider(provider: Provider, port: int) -> AsyncIterator[ProviderProcess]:
    """Run `provider` against the scripted runtime on `port`. No descendant outlives the block."""
    with _make_attach_environment(provider.attach, port) as attach_environment:
        # Standard input is an open pipe, for providers that exit at EOF.
        async with (
            open_process_tree(
                provider.command,
                stop_timeout=_EXIT_TIMEOUT,  # Lets a wrapper such as `docker run` forward SIGTERM.
                stderr=subprocess.STDOUT,
                env={**make_direct_environment(), **provider.environment, **attach_environment},
            ) as (child, tree),
            open_background_nursery() as nursery,
        ):
            process = ProviderProcess(child, tree)
            nursery.start_soon(process.read_output)
            yield process


@contextlib.contextmanager
def _make_attach_environment(attach: str, port: int) -> Iterator[dict[str, str]]:
    if attach == "tcp":
        yield {"INFERWIRE_RUNTIME": f"127.0.0.1:{port}"}
        return
    relay = [sys.executable, "-I", "-S", str(Path(__file__).with_name("relay.py")), str(port)]
    if sys.platform == "win32":
        name, script = "runtime.cmd", f"@{subprocess.list2cmdline(relay)}\n"
    else:
        name, script = "runtime", f"#!/bin/sh\nexec {shlex.join(relay)}\n"
    with TemporaryDirectory(prefix="inferwire-") as directory:
        program = Path(directory, name)
        program.write_text(script, encoding="utf-8")
        program.chmod(0o700)
        yield {"INFERWIRE_RUNTIME_PATH": str(program)}
