"""Process trees: their members, CPU time, peak memory and termination."""

import contextlib
import ctypes
import os
import re
import signal
import sys
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from pathlib import Path
from typing import Any

import psutil
import trio

from inferwire.processes import open_child

_RUNTIME_VARIABLES = ("INFERWIRE_RUNTIME", "INFERWIRE_RUNTIME_PATH", "COPILOT_CONNECTION_TOKEN")
_RUNNABLE_STATES = (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)

_libc = ctypes.CDLL(None) if sys.platform == "linux" else None


def make_direct_environment() -> dict[str, str]:
    """Return `os.environ` without proxy variables and those that select another runtime."""
    return {
        name: value
        for name, value in os.environ.items()
        if name not in _RUNTIME_VARIABLES and not name.lower().endswith("_proxy")
    }


def format_exit_status(returncode: int) -> str:
    if returncode < 0:
        return f"was killed by signal {-returncode}"
    return f"exited with status {returncode}"


class ProcessTree:
    """A process and the descendants that `refresh` has found. Queries skip exited members."""

    def __init__(self, pid: int) -> None:
        self.members: set[psutil.Process] = set()
        with contextlib.suppress(psutil.Error):
            self.members.add(psutil.Process(pid))
        self._roots = tuple(self.members)

    def refresh(self) -> None:
        """Add the current descendants, which cannot be found after their parent exits. Slow."""
        for root in self._roots:
            with contextlib.suppress(psutil.Error):
                self.members.update(root.children(recursive=True))

    def get_cpu_seconds(self) -> dict[int, float]:
        """Return the user and system CPU time of each member, by process id."""
        seconds = {}
        for member in self.members:
            with contextlib.suppress(psutil.Error, OSError):
                seconds[member.pid] = _get_cpu_seconds(member)
        return seconds

    def get_peak_resident_bytes(self) -> int:
        """Return the sum of the members' peak resident set sizes."""
        total = 0
        for member in self.members:
            with contextlib.suppress(psutil.Error, OSError):
                total += _get_peak_resident_bytes(member)
        return total

    def is_runnable(self) -> bool:
        """Return True if any thread is running, or is waiting for a CPU or the disk."""
        for member in self.members:
            with contextlib.suppress(psutil.Error):
                if any(task.status() in _RUNNABLE_STATES for task in _iterate_tasks(member)):
                    return True
        return False

    def kill(self) -> None:
        """Send SIGKILL to every member, after a `refresh`."""
        self.refresh()
        for member in self.members:
            with contextlib.suppress(psutil.Error):
                member.kill()


@contextlib.asynccontextmanager
async def open_process_tree(
    command: Sequence[str], **options: Any
) -> AsyncIterator[tuple[trio.Process, ProcessTree]]:
    """Like `open_child`, but in a new session, and no descendant outlives the block."""
    with contextlib.ExitStack() as after_exit:
        async with open_child(command, start_new_session=True, **options) as process:
            tree = ProcessTree(process.pid)
            after_exit.callback(tree.kill)
            after_exit.callback(_kill_process_group, process.pid)
            try:
                yield process, tree
            finally:
                tree.refresh()


def _kill_process_group(pid: int) -> None:
    if sys.platform != "win32":
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)


def _get_cpu_seconds(process: psutil.Process) -> float:
    # psutil's resolution is 10 ms, which is more than some benchmark samples use in total.
    clock = ctypes.c_int()
    if _libc and _libc.clock_getcpuclockid(process.pid, ctypes.byref(clock)) == 0:
        return time.clock_gettime(clock.value)
    times = process.cpu_times()
    return times.user + times.system


def _get_peak_resident_bytes(process: psutil.Process) -> int:
    if sys.platform != "linux":
        memory = process.memory_info()
        return getattr(memory, "peak_wset", memory.rss)
    match = re.search(rb"VmHWM:\s*(\d+) kB", Path(f"/proc/{process.pid}/status").read_bytes())
    return int(match[1]) * 1024 if match else 0


def _iterate_tasks(process: psutil.Process) -> Iterator[psutil.Process]:
    yield process
    # On Linux, a process's status is that of its main thread, which in a JVM always sleeps.
    if sys.platform == "linux":
        yield from (psutil.Process(thread.id) for thread in process.threads())
