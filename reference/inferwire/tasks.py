"""Background tasks, and cancellation by a signal."""

import contextlib
import signal
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from types import FrameType
from typing import Any

import trio

from .errors import unwrap_exception_group

_BLOCKED_SECONDS = 2


@contextlib.asynccontextmanager
async def open_background_nursery() -> AsyncIterator[trio.Nursery]:
    """Open a nursery that cancels its tasks when the block ends. A single error is not grouped."""
    with unwrap_exception_group():
        async with trio.open_nursery() as nursery:
            yield nursery
            nursery.cancel_scope.cancel()


def get_stop_signals() -> list[signal.Signals]:
    """Return SIGINT, SIGTERM and, unless it is ignored (as under `nohup`), SIGHUP."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    return numbers


@contextlib.contextmanager
def open_stop_signal_receiver() -> Iterator[AsyncIterator[int]]:
    """Receive the stop signals during the block. Those that are still unread are discarded."""
    # trio raises unread signals again when the receiver closes, under the previous handlers.
    with _ignore_stop_signals() as handlers, trio.open_signal_receiver(*handlers) as signals:
        yield signals


@contextlib.contextmanager
def _ignore_stop_signals() -> Iterator[dict[signal.Signals, Any]]:
    """Yield the previous handlers, which are restored after the block."""
    # A child process would inherit SIG_IGN.
    handlers = {number: signal.signal(number, lambda *_: None) for number in get_stop_signals()}
    try:
        yield handlers
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


@contextlib.asynccontextmanager
async def cancel_on_signal() -> AsyncIterator[list[int]]:
    """Cancel the block on the first stop signal, and ignore further ones while it cleans up.

    Yields a list, to which the number of that signal is appended. If the event loop is blocked and
    has not reacted after two seconds, a further signal kills the process.
    """
    received: list[int] = []
    arrival_times: list[float] = []

    async def wait_for_signal() -> None:
        received.append(await anext(signals))
        nursery.cancel_scope.cancel()

    def handle_signal(number: int, frame: FrameType | None) -> None:
        arrival_times.append(time.monotonic())
        if not received and arrival_times[-1] - arrival_times[0] > _BLOCKED_SECONDS:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        trio_handlers[number](number, frame)

    with open_stop_signal_receiver() as signals:
        trio_handlers: dict[int, Any] = {}
        for number in get_stop_signals():
            trio_handlers[number] = signal.signal(number, handle_signal)
        async with open_background_nursery() as nursery:
            nursery.start_soon(wait_for_signal)
            yield received


def run_until_signal(function: Callable[[], Awaitable[object]]) -> None:
    """Run a command's main `function` until it returns or a stop signal cancels it.

    After a signal, stop signals stay ignored, so that a repeated one cannot interrupt the exit.
    """

    async def run() -> None:
        async with cancel_on_signal() as received:
            await function()
        if received:
            handlers.update(dict.fromkeys(handlers, signal.SIG_IGN))

    with _ignore_stop_signals() as handlers:
        trio.run(run)
