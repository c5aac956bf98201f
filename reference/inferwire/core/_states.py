"""The state machines of an exchange: one for the request, and one for the response.

They advance independently, since a response may start or end before its request is complete. They
are linked in one place: when the response becomes ENDED or ABANDONED, the request gets ABORT.

These states say what the handler may do next. They do not say what has been sent: an ENDED
response can still have frames in its `ResponseBuffer`. SPEC.md's diagrams are generated from the
two tables below.
"""

import enum


class RequestState(enum.StrEnum):
    """The state of the request body, or of the runtime's side of a WebSocket.

    Attributes:
        OPEN: More chunks may arrive.
        COMPLETE: A chunk with `end` and without `cancel` has arrived (BODY-2, CANCEL-1).
        ABORTED: The response is finished, even cleanly, so unread and later chunks are discarded.
    """

    OPEN = "open"
    COMPLETE = "complete"
    ABORTED = "aborted"


class ResponseState(enum.StrEnum):
    """The state of the response, as the handler sees it.

    Attributes:
        WAITING: The handler has not called `start`.
        STREAMING: The handler has called `start`, and may call `send`.
        ENDED: The handler has ended the response. Its last frames may still be queued.
        ABANDONED: The core aborted the exchange first. The handler's writes are ignored.
    """

    WAITING = "waiting"
    STREAMING = "streaming"
    ENDED = "ended"
    ABANDONED = "abandoned"


class Input(enum.StrEnum):
    """The inputs of the transition tables.

    Attributes:
        HEAD: The handler starts the response.
        DATA: A request chunk without `end` arrives, or the handler sends data.
        END: A request chunk with `end` arrives, or the handler ends or fails the response.
        ABORT: The core stops the exchange, for any `Cause`.
    """

    HEAD = "head"
    DATA = "data"
    END = "end"
    ABORT = "abort"


# State -> input -> next state. A missing input raises RemoteProtocolError.
REQUEST_TRANSITIONS = {
    RequestState.OPEN: {
        Input.DATA: RequestState.OPEN,
        Input.END: RequestState.COMPLETE,
        Input.ABORT: RequestState.ABORTED,
    },
    # Only a cancel may follow `end` (RUNTIME-4), and most cancels do.
    RequestState.COMPLETE: {
        Input.ABORT: RequestState.ABORTED,
    },
    # The runtime may have sent more chunks before it saw our terminal frame. That is no error.
    RequestState.ABORTED: {
        Input.DATA: RequestState.ABORTED,
        Input.END: RequestState.ABORTED,
        Input.ABORT: RequestState.ABORTED,
    },
}

# State -> input -> next state. A missing input raises LocalProtocolError.
RESPONSE_TRANSITIONS = {
    ResponseState.WAITING: {
        Input.HEAD: ResponseState.STREAMING,
        Input.ABORT: ResponseState.ABANDONED,
    },
    ResponseState.STREAMING: {
        Input.DATA: ResponseState.STREAMING,
        Input.END: ResponseState.ENDED,
        Input.ABORT: ResponseState.ABANDONED,
    },
    # The handler finished before the abort, so a further write is still a bug in the handler.
    ResponseState.ENDED: {
        Input.ABORT: ResponseState.ENDED,
    },
    # The handler learns of an abort asynchronously, so its late writes are ignored, not errors.
    ResponseState.ABANDONED: {
        Input.HEAD: ResponseState.ABANDONED,
        Input.DATA: ResponseState.ABANDONED,
        Input.END: ResponseState.ABANDONED,
        Input.ABORT: ResponseState.ABANDONED,
    },
}
