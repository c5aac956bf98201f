"""Decides what the runtime is told about a handler's exception."""

import errno
from collections.abc import Iterable

import attrs

from ..core import Headers
from ..credentials import Secrets
from ..errors import BadRequest, UpstreamError


@attrs.frozen
class Failure:
    """The arguments for the core's `Exchange.finalize`."""

    message: str
    code: str | None = None
    retryable: bool = True
    unexpected: bool = False  # A bug in the handler, whose traceback belongs in the log.


def redact_credentials(text: str, requests: Iterable[tuple[str, Headers]]) -> str:
    """Return `text` without the credentials in the URL and headers of any of `requests`."""
    secrets = Secrets()
    for url, headers in requests:
        secrets.add_request_secrets(url, headers)
    return secrets.redact(text)


def classify_exception(error: BaseException, requests: Iterable[tuple[str, Headers]]) -> Failure:
    """Return the failure to report for an exception that a handler raised.

    Args:
        error: The exception.
        requests: The URL and headers of each request, whose credentials are to be redacted.
    """
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    if isinstance(error, UpstreamError):
        return Failure(redact_credentials(str(error), requests), error.code)
    if isinstance(error, BadRequest):
        return Failure(redact_credentials(str(error), requests), retryable=False)
    if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
        return Failure(f"the provider is out of file descriptors: {error.strerror}")
    # The runtime shows the message to the user, and an unknown exception's could hold anything.
    return Failure(f"the provider's handler raised {type(error).__name__}", unexpected=True)
