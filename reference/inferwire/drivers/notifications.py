"""A bounded queue of the runtime's notifications, for one reader."""

import logging

import trio

from ..core import Notification
from ..limits import Limits

_logger = logging.getLogger("inferwire")


class NotificationQueue:
    """When it is full, the oldest is dropped: the link never waits for a slow reader."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._dropped_count = 0
        self.sender, self.receiver = trio.open_memory_channel[Notification](limits.notifications)

    def add_notification(self, notification: Notification) -> None:
        try:
            self.sender.send_nowait(notification)
        except trio.BrokenResourceError:
            pass  # The reader has closed its channel.
        except trio.WouldBlock:
            if not self._dropped_count:
                limit = self._limits.format_limit_message("notifications")
                _logger.warning("dropping the oldest notifications: the unread count %s", limit)
            self._dropped_count += 1
            self.receiver.receive_nowait()
            self.sender.send_nowait(notification)

    def log_dropped_count(self) -> None:
        if self._dropped_count:
            _logger.warning("dropped %d unread notifications", self._dropped_count)
