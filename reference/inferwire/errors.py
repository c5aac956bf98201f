"""The exceptions that inferwire raises, and functions that format and unwrap exceptions."""

import contextlib
from collections.abc import Iterator
from typing import Any


class InferwireError(Exception):
    """The base class of inferwire's errors. The message names the cause and has no credential."""


class UpstreamError(InferwireError):
    """The upstream was unreachable, or its response failed.

    If a handler does not catch it, the exchange ends with an error frame, which the runtime
    retries.

    Args:
        message: The `message` of the error frame.
        code: The `code` of the error frame, such as a WebSocket close code.
    """

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code


class BadRequest(InferwireError):
    """The request is invalid, so a retry would fail too.

    If a handler does not catch it, the runtime gets status 400 with the message.
    """


class LinkError(InferwireError):
    """The runtime was unreachable, rejected the registration, or closed the link."""


class CallError(InferwireError):
    """The runtime replied to a call with a JSON-RPC error.

    Args:
        error: The JSON-RPC error object. Its `code` and `data` become attributes.
    """

    def __init__(self, error: dict[str, Any]) -> None:
        super().__init__(str(error.get("message")))
        self.code = error.get("code")
        self.data = error.get("data")


def format_root_cause(error: BaseException) -> str:
    """Return the message of the innermost cause of `error`. trio's wrappers have little text."""
    if isinstance(error, BaseExceptionGroup):
        return format_root_cause(error.exceptions[0])
    if error.__cause__ is not None:
        return format_root_cause(error.__cause__)
    return str(error) or type(error).__name__


@contextlib.contextmanager
def unwrap_exception_group() -> Iterator[None]:
    """Replace a group of one exception with that exception, to hide an internal nursery."""
    try:
        yield
    except BaseExceptionGroup as group:
        if len(group.exceptions) > 1:
            raise
        error = group.exceptions[0]
    else:
        return
    raise error from error.__cause__
