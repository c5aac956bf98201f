"""The core's limits, extended with those that need sockets or a clock."""

import attrs

from . import core


@attrs.frozen(kw_only=True)
class Limits(core.Limits):
    """The provider's size limits and timeouts. It also takes every argument of `core.Limits`.

    Args:
        message_bytes: Maximum size of one WebSocket message from an upstream.
        redirects: Maximum number of redirects per request.
        idle_connections: Maximum number of pooled HTTP connections.
        idle_seconds: Time after which a pooled connection is closed.
        notifications: Maximum number of unread notifications per reader.
        connect_seconds: Timeout for name resolution, TCP, a proxy's tunnel and TLS together.
        handshake_seconds: Timeout for a WebSocket handshake. Registration has the shorter of
            this and `connect_seconds`.
        close_seconds: Read timeout after the provider has sent a WebSocket close frame.
        shutdown_seconds: Timeout for the last acknowledgements at shutdown.

    Raises:
        ValueError: A limit is not greater than zero.
    """

    message_bytes: int = 64 * 1024 * 1024
    redirects: int = 20
    idle_connections: int = 512
    idle_seconds: float = 30
    notifications: int = 100_000
    connect_seconds: float = 30
    handshake_seconds: float = 600
    close_seconds: float = 5
    shutdown_seconds: float = 2

    def select_registration_timeout(self) -> tuple[float, str]:
        """Return the timeout for registration, and the message for its expiry."""
        name = min("handshake_seconds", "connect_seconds", key=lambda name: getattr(self, name))
        return getattr(self, name), self.format_timeout_message(name)

    def format_timeout_message(self, name: str) -> str:
        """Return the predicate of an error message about the expired timeout `name`."""
        seconds = getattr(self, name)
        return f"timed out after {seconds:g} s (limit {name}={seconds:g})"
