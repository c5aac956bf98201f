"""Bounds on the memory that one link can use."""

import attrs

_KIB = 1024
_MIB = 1024 * _KIB

# Added to the size of each queued chunk, so that a flood of empty chunks also reaches a limit.
CHUNK_OVERHEAD = 64


@attrs.frozen(kw_only=True)
class Limits:
    """The limits of one link. They are this provider's choices, not rules of the protocol.

    Attributes:
        frame_bytes: The size of one JSON-RPC message from the runtime.
        json_depth: The nesting depth of one JSON-RPC message from the runtime.
        head_bytes: The size of a request's URL and headers, or of an upstream's response head.
        open_exchanges: The number of exchanges in flight.
        finished_ids: The number of finished ids remembered in order to drop their late chunks.
        early_ids: The number of ids whose chunks are waiting for their start.
        request_bytes: The unread request data of one exchange.
        total_request_bytes: The unread or kept request data of all exchanges.
        response_bytes: The queued response data at which an exchange is `full`. Also the
            maximum data in one HTTP response chunk.

    Raises:
        ValueError: A limit is not above zero.
    """

    frame_bytes: int = 128 * _MIB
    json_depth: int = 256
    head_bytes: int = 512 * _KIB
    open_exchanges: int = 10_000
    finished_ids: int = 10_000
    early_ids: int = 1_000
    request_bytes: int = 128 * _MIB
    total_request_bytes: int = 1024 * _MIB
    response_bytes: int = _MIB

    def __attrs_post_init__(self) -> None:
        for name, value in attrs.asdict(self).items():
            if not value > 0:
                raise ValueError(f"the limit {name} must be above zero")

    def format_limit_message(self, name: str) -> str:
        """Return "exceeds the limit NAME=VALUE" for the limit `name`, to end an error message."""
        return f"exceeds the limit {name}={getattr(self, name)}"
