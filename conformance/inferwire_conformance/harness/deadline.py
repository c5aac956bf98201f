"""The harness's timeouts. `time_scale` multiplies all of them except TICK_SECONDS."""

from collections.abc import Callable

import trio

WAIT_SECONDS = 3.0  # For an event, while the provider is idle.
BUSY_WAIT_SECONDS = 20.0  # The same, while it is running or waiting for a CPU.
START_SECONDS = 5.0
BUSY_START_SECONDS = 60.0
CASE_SECONDS = 120.0
LONG_CASE_SECONDS = 900.0
GRACE_SECONDS = 0.05  # Extra wait before a check that something did not happen.
TICK_SECONDS = 0.1


class Deadline:
    """A timeout of `seconds` that counts only the ticks in which the provider is idle.

    Load on the machine therefore extends it, up to `busy_seconds`. Time in which the harness
    itself is blocked counts toward neither limit.
    """

    def __init__(self, seconds: float, busy_seconds: float, is_busy: Callable[[], bool]) -> None:
        self.next_tick = trio.current_time() + TICK_SECONDS
        self._seconds, self._busy_seconds = seconds, busy_seconds
        self._remaining_seconds = seconds
        self._remaining_busy_seconds = busy_seconds
        self._is_busy = is_busy

    def has_expired(self) -> bool:
        now = trio.current_time()
        if now < self.next_tick:
            return False
        self.next_tick = now + TICK_SECONDS
        self._remaining_busy_seconds -= TICK_SECONDS
        if not self._is_busy():
            self._remaining_seconds -= TICK_SECONDS
        return self._remaining_seconds <= 0 or self._remaining_busy_seconds <= 0

    @property
    def expired_while_idle(self) -> bool:
        return self._remaining_seconds <= 0

    def format_timeout(self) -> str:
        """Describe the expired deadline."""
        if self.expired_while_idle:
            return f"timed out after {self._seconds:g} s"
        return (
            f"timed out after {self._busy_seconds:g} s, with the provider busy"
            " (if it is only slow, raise --time-scale)"
        )
