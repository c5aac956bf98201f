"""The events with which `Lifecycle` tells its caller what to do about an exchange."""

import enum
from typing import TYPE_CHECKING

import attrs

if TYPE_CHECKING:
    from ._exchange import Exchange


class Cause(enum.StrEnum):
    """Why the core aborted an exchange.

    Attributes:
        CANCELLED: The runtime sent a chunk with `cancel`.
        DECLINED: The runtime replied `accepted: false`. That is normal after the last event of
            an event stream (FLOW-3).
        FAULT: A request frame was invalid or exceeded a limit, or the runtime replied to a
            response frame with a JSON-RPC error.
        SHUTDOWN: The caller called `shut_down`.
        LINK_LOST: The caller called `close`, or the link's framing broke.
    """

    CANCELLED = "cancelled"
    DECLINED = "declined"
    FAULT = "fault"
    SHUTDOWN = "shutdown"
    LINK_LOST = "link lost"


@attrs.frozen
class Opened:
    """A request has started: run a handler for `exchange`. This is an exchange's first event."""

    exchange: "Exchange"


@attrs.frozen
class Readable:
    """`exchange.read()` returned OPEN, and something has changed since: call it again."""

    exchange: "Exchange"


@attrs.frozen
class Writable:
    """`exchange.full` has changed from True to False: resume sending."""

    exchange: "Exchange"


@attrs.frozen
class Aborted:
    """Cancel the exchange's handler and close its upstream. The core sends any frame still due.

    An exchange gets this at most once, and never after its handler has ended the response.

    Attributes:
        exchange: The exchange, whose response is now ABANDONED.
        cause: Why it was aborted.
        reason: The runtime's `cancelReason`, or the message of the error, if there is one.
    """

    exchange: "Exchange"
    cause: Cause
    reason: str | None = None


ExchangeEvent = Opened | Readable | Writable | Aborted
