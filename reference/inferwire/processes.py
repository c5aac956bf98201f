"""Starts and stops child processes."""

import contextlib
import os
import subprocess
from collections.abc import AsyncIterator, Sequence
from typing import Any

import trio

from .errors import LinkError


@contextlib.asynccontextmanager
async def open_child(
    command: Sequence[str | os.PathLike[str]], *, stop_timeout: float = 0, **options: Any
) -> AsyncIterator[trio.Process]:
    """Run `command` for the duration of the block. Raise LinkError if it cannot be started.

    `options` are those of `subprocess.Popen`; `stdin` and `stdout` default to pipes. When the block
    ends, the child gets SIGTERM, then SIGKILL after `stop_timeout` seconds, and its pipes close.
    """
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, **options}
    try:
        process: trio.Process = await trio.lowlevel.open_process(command, **options)
    except OSError as error:
        raise LinkError(f"cannot run {error.filename or command[0]}: {error.strerror}") from None
    try:
        yield process
    finally:
        with trio.CancelScope(shield=True):
            process.terminate()
            if not await wait_for_exit(process, stop_timeout):
                process.kill()
            await process.wait()
            for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
                await pipe.aclose()


async def wait_for_exit(process: trio.Process, timeout: float) -> bool:
    """Wait up to `timeout` seconds, shielded from cancellation. Return True if `process` exited."""
    with trio.move_on_after(timeout, shield=True):
        await process.wait()
    return process.returncode is not None
