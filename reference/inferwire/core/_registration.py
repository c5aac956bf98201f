"""The events that report the outcome of `Connection.register`."""

from typing import Any

import attrs

from ._errors import METHOD_NOT_FOUND

# The runtime's error codes for `connect`.
_INVALID_TOKEN = -32002
_UNEXPECTED_TOKEN = -32003


@attrs.frozen
class Registered:
    """The runtime has accepted this provider, and requests may now arrive.

    Attributes:
        runtime_version: The version in the runtime's reply to `connect`, if it gave one.
    """

    runtime_version: str | None


@attrs.frozen
class RegistrationFailed:
    """The runtime has rejected this provider, which therefore gets no requests.

    Attributes:
        message: The cause and how to fix it, to show to the user.
    """

    message: str


def make_registration_failure(error: dict[str, Any]) -> RegistrationFailed:
    """Translate the JSON-RPC `error` of `connect` or `setProvider` into advice for the user."""
    error_message = str(error.get("message"))
    if error.get("code") == _INVALID_TOKEN:
        advice = (
            "the runtime requires its connection token: "
            "set COPILOT_CONNECTION_TOKEN to the value that it was started with"
        )
    elif error.get("code") == _UNEXPECTED_TOKEN:
        advice = "the runtime was started without a token: unset COPILOT_CONNECTION_TOKEN"
    elif error.get("code") == METHOD_NOT_FOUND:
        advice = "this runtime does not support model providers: upgrade it"
    # The runtime has no specific error code for the next two cases.
    elif "sessions are active" in error_message:
        advice = (
            "the runtime already has sessions: "
            "restart it, and start the provider before the first session"
        )
    elif "already the LLM inference provider" in error_message:
        advice = (
            "the runtime already has a provider, and accepts no other even after it disconnects: "
            "restart the runtime"
        )
    else:
        advice = f"the runtime refused this provider: {error_message}"
    return RegistrationFailed(advice)
