"""Defers the stop signals until every open link has ended its exchanges."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import AsyncIterator
from types import FrameType
from typing import Any

import trio

from .output import drain_standard_streams
from .tasks import get_stop_signals


class _Deferral:
    """The state that all `defer_stop_signals` blocks of the main thread share."""

    def __init__(self) -> None:
        self.timeouts: dict[trio.CancelScope, float] = {}  # One entry for each open block.
        self.fatal_signal: int | None = None
        self._previous_handlers: dict[int, Any] = {}
        self._ignore_until = -math.inf

    def install_handlers(self) -> None:
        self._token = trio.lowlevel.current_trio_token()
        self._ignore_until = -math.inf
        for number in get_stop_signals():
            handler = signal.getsignal(number)
            is_trio_handler = getattr(handler, "__module__", "").startswith("trio.")
            if handler == signal.SIG_DFL or (number == signal.SIGINT and is_trio_handler):
                self._previous_handlers[number] = signal.signal(number, self._handle_signal)

    def restore_handlers(self) -> None:
        for number, handler in self._previous_handlers.items():
            if signal.getsignal(number) == self._handle_signal:
                signal.signal(number, handler)

    def _handle_signal(self, number: int, frame: FrameType | None) -> None:
        if self.timeouts and time.monotonic() < self._ignore_until:
            return
        self._ignore_until = time.monotonic() + max(self.timeouts.values(), default=0)
        if callable(handler := self._previous_handlers[number]):
            handler(number, frame)  # trio raises KeyboardInterrupt, which unwinds the blocks.
        elif self.timeouts and self.fatal_signal is None:
            self.fatal_signal = number
            self._token.run_sync_soon(self._cancel_blocks)
        else:  # The first signal had no effect, so something blocks the event loop.
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    def _cancel_blocks(self) -> None:
        for scope in self.timeouts:
            scope.cancel()


_deferral = _Deferral()


@contextlib.asynccontextmanager
async def defer_stop_signals(timeout: float) -> AsyncIterator[None]:
    """Let the block clean up before a stop signal takes effect.

    A signal that would kill the process cancels every such block, and is raised again when the last
    has ended. After any stop signal, further ones are ignored for `timeout` seconds. Signals that
    the program handles itself are not affected, and neither is any thread but the main one.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    if not _deferral.timeouts:
        _deferral.install_handlers()
    scope = trio.CancelScope()
    _deferral.timeouts[scope] = timeout
    try:
        with scope:
            yield
    finally:
        del _deferral.timeouts[scope]
        if not _deferral.timeouts:
            _deferral.restore_handlers()
            if _deferral.fatal_signal is not None:
                drain_standard_streams()
                signal.raise_signal(_deferral.fatal_signal)
                raise SystemExit(128 + _deferral.fatal_signal)  # Process 1 is immune to SIG_DFL.
    if scope.cancelled_caught:
        await trio.sleep_forever()  # Until the last block ends the process.
