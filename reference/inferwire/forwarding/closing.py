"""Maps the close of an upstream's WebSocket to the end of its exchange."""

import json
import re

from ..errors import UpstreamError
from .urls import Origin

_NORMAL_CLOSURE = 1000
_NO_STATUS_RECEIVED = 1005
# Events of the Responses API, the only one that the runtime uses over WebSocket.
_TURN_END_TYPES = ("response.completed", "response.failed", "response.incomplete", "error")
# A quote inside a JSON string is escaped, so the text of a prompt or an answer cannot match.
_find_turn_start = re.compile(r'"response\.create"').search
_find_turn_end = re.compile(r'"(?:response\.(?:completed|failed|incomplete)|error)"').search


class TurnTracker:
    """Follows the messages of one WebSocket, to know whether a close interrupts a turn.

    With no provider, the runtime reconnects silently after any close between turns, and reports a
    failed call for any close during one. A provider gets the first with a clean end, and the
    second with an error.
    """

    def __init__(self, origin: Origin) -> None:
        self._origin = origin
        self._in_turn: bool | None = None  # None while the messages are not those of a known API.

    def observe_sent(self, message: bytes | str) -> None:
        """Call with each message that is sent to the upstream."""
        self._in_turn = True if _find_turn_start(_decode_message(message)) else None

    def observe_received(self, message: bytes | str) -> None:
        """Call with each message that is received from the upstream."""
        if self._in_turn is not False and _is_turn_end(_decode_message(message)):
            self._in_turn = False

    def make_close_error(self, code: int, reason: str | None) -> UpstreamError | None:
        """Return the error to report for a close, or None if the response should end cleanly.

        Args:
            code: The close code: 1005 if the frame had none, 1006 if there was no close frame.
            reason: The reason in the close frame.
        """
        is_normal = code in (_NORMAL_CLOSURE, _NO_STATUS_RECEIVED)
        if self._in_turn is False or (self._in_turn is None and is_normal):
            return None
        cause = f"the WebSocket closed with code {code:d}" + (f": {reason}" if reason else "")
        return UpstreamError(f"the upstream {self._origin.address} failed: {cause}", f"{code:d}")


def _is_turn_end(message: str) -> bool:
    # The search spares most messages the parse, which tells the event's type from an item's.
    try:
        return bool(_find_turn_end(message)) and json.loads(message)["type"] in _TURN_END_TYPES
    except (ValueError, LookupError, TypeError, RecursionError):
        return False


def _decode_message(message: bytes | str) -> str:
    return message if isinstance(message, str) else message.decode("latin-1")
