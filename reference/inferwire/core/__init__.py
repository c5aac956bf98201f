"""A provider's side of the llmInference protocol, with no I/O, clock, task or thread.

`Connection` works on bytes. `Lifecycle`, beneath it, works on decoded JSON-RPC messages. Either
gives you an `Exchange` for each request.

Comments cite the rules of inferwire's SPEC.md by id, such as FLOW-1. Read in this order:

    _states           the request's and the response's state machine, as tables
    _frames           the protocol's four frames
    _exchange         one exchange: the handler's interface, cancellation and aborts
    _response_buffer  merging queued response data into frames
    _lifecycle        all exchanges of a link: routing, acknowledgements and shutdown
    _ids              chunks that arrive before their start or after their exchange
    _connection       JSON-RPC and registration, with _framing, _jsonrpc and _registration
"""

from ._codec import Codec
from ._connection import Connection, Event, Notification, Reply, Violation
from ._errors import LocalProtocolError, ProtocolError, RemoteProtocolError
from ._events import Aborted, Cause, ExchangeEvent, Opened, Readable, Writable
from ._exchange import Exchange
from ._frames import (
    REQUEST_CHUNK,
    REQUEST_START,
    RESPONSE_CHUNK,
    RESPONSE_START,
    RequestChunk,
    RequestStart,
    Transport,
)
from ._framing import FrameDecoder, FramingError, Oversize, encode_frame
from ._headers import Headers, HeadersLike, is_token, normalize_headers
from ._lifecycle import Call, Lifecycle
from ._limits import Limits
from ._registration import Registered, RegistrationFailed
from ._states import REQUEST_TRANSITIONS, RESPONSE_TRANSITIONS, Input, RequestState, ResponseState
from ._version import __version__

__all__ = [
    "REQUEST_CHUNK",
    "REQUEST_START",
    "REQUEST_TRANSITIONS",
    "RESPONSE_CHUNK",
    "RESPONSE_START",
    "RESPONSE_TRANSITIONS",
    "Aborted",
    "Call",
    "Cause",
    "Codec",
    "Connection",
    "Event",
    "Exchange",
    "ExchangeEvent",
    "FrameDecoder",
    "FramingError",
    "Headers",
    "HeadersLike",
    "Input",
    "Lifecycle",
    "Limits",
    "LocalProtocolError",
    "Notification",
    "Opened",
    "Oversize",
    "ProtocolError",
    "Readable",
    "Registered",
    "RegistrationFailed",
    "RemoteProtocolError",
    "Reply",
    "RequestChunk",
    "RequestStart",
    "RequestState",
    "ResponseState",
    "Transport",
    "Violation",
    "Writable",
    "__version__",
    "encode_frame",
    "is_token",
    "normalize_headers",
]
