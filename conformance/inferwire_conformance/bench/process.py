"""Starts child processes for the benchmark, which runs on asyncio and cannot use trio's."""

import contextlib
import socket
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ..processes import ProcessTree, format_exit_status
from .watchdog import ProviderFailure


class ChildProcess(ProcessTree):
    def __init__(self, popen: "subprocess.Popen[bytes]", log_path: Path) -> None:
        super().__init__(popen.pid)
        self._popen = popen
        self._log_path = log_path

    def read_output_tail(self) -> str:
        """Return the last 4096 bytes of the process's stdout and stderr."""
        with self._log_path.open("rb") as log:
            log.seek(max(0, self._log_path.stat().st_size - 4096))
            return log.read().decode(errors="replace")

    def check_running(self) -> None:
        """Raise `ProviderFailure`, with the last line of output, if the process has exited."""
        if (status := self._popen.poll()) is not None:
            last_line = self.read_output_tail().strip().rpartition("\n")[2][-200:]
            raise ProviderFailure(
                format_exit_status(status) + (f": {last_line}" if last_line else "")
            )


@contextlib.contextmanager
def start_process(
    command: Sequence[str],
    environment: Mapping[str, str],
    log_path: Path,
    cwd: Path | None = None,
    stdio: socket.socket | None = None,
) -> Iterator[ChildProcess]:
    """Start `command`, and kill it and its descendants when the block exits.

    Its output goes to `log_path`, except that `stdio`, if given, is its stdin and stdout.
    """
    with log_path.open("wb") as log:
        try:
            # stdin stays open, because some providers exit at its EOF.
            stdin, stdout = (stdio.fileno(),) * 2 if stdio else (subprocess.PIPE, log.fileno())
            popen = subprocess.Popen(
                command, env=environment, cwd=cwd, stdin=stdin, stdout=stdout, stderr=log
            )
        except OSError as error:
            raise ProviderFailure(f"could not be started: {error}") from None
    with popen:
        child = ChildProcess(popen, log_path)
        try:
            yield child
        finally:
            child.kill()
