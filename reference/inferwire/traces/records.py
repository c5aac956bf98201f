"""The record type of a trace, and the protocol's method names."""

from typing import Any, Literal

import attrs

Party = Literal["runtime", "provider", "upstream"]

REQUEST_START = "llmInference.httpRequestStart"
REQUEST_CHUNK = "llmInference.httpRequestChunk"
RESPONSE_START = "llmInference.httpResponseStart"
RESPONSE_CHUNK = "llmInference.httpResponseChunk"
IDENTITY = ("sessionId", "agentId", "parentAgentId", "agentInvocationId", "interactionType")
UNREADABLE = "Unreadable: "  # Prefix of a note about bytes that could not be decoded.


@attrs.frozen
class Record:
    """One transmission from `sender` to `receiver`.

    Between the runtime and the provider it is usually a JSON-RPC `message`. Anything else, such
    as an HTTP request or a closed connection, is described in a `note`.
    """

    time: float  # Seconds since the trace began.
    sender: Party
    receiver: Party
    message: dict[str, Any] | None = None
    note: str | None = None
    runtime: int = 1  # Which of the trace's runtimes. Ids are unique only within one.
    metadata: dict[str, Any] | None = None  # Facts about the run, which a replay needs.
