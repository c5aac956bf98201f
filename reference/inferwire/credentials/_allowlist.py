"""The header and query names whose values are never credentials."""

import functools
from collections.abc import Mapping, Sequence

_ALLOWLISTED_HEADERS = frozenset(
    {
        "accept",
        "accept-charset",
        "accept-encoding",
        "accept-language",
        "accept-ranges",
        "age",
        "allow",
        "anthropic-beta",
        "anthropic-version",
        "cache-control",
        "connection",
        "content-encoding",
        "content-language",
        "content-length",
        "content-range",
        "content-type",
        "copilot-harness-id",
        "copilot-integration-id",
        "copilot-vision-request",
        "date",
        "editor-version",
        "expires",
        "keep-alive",
        "last-modified",
        "openai-beta",
        "openai-intent",
        "openai-processing-ms",
        "openai-version",
        "pragma",
        "range",
        "request-id",
        "retry-after",
        "retry-after-ms",
        "sec-websocket-accept",
        "sec-websocket-extensions",
        "sec-websocket-version",
        "server",
        "traceparent",
        "transfer-encoding",
        "upgrade",
        "user-agent",
        "vary",
        "x-agent-task-id",
        "x-content-type-options",
        "x-github-api-version",
        "x-initiator",
        "x-interaction-id",
        "x-interaction-type",
        "x-request-id",
        "x-should-retry",
        "x-stainless-arch",
        "x-stainless-helper-method",
        "x-stainless-lang",
        "x-stainless-os",
        "x-stainless-package-version",
        "x-stainless-retry-count",
        "x-stainless-runtime",
        "x-stainless-runtime-version",
        "x-stainless-timeout",
    }
)
_ALLOWLISTED_HEADER_PREFIXES = ("x-ratelimit-", "anthropic-ratelimit-")
ALLOWLISTED_QUERY_NAMES = frozenset({"alt", "api-version", "beta", "limit", "model", "stream"})


@functools.lru_cache(maxsize=256)
def is_allowlisted_header(name: str) -> bool:
    name = name.lower()
    return name in _ALLOWLISTED_HEADERS or name.startswith(_ALLOWLISTED_HEADER_PREFIXES)


def filter_allowlisted_headers(headers: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """Return the headers that are safe to log or to send to another origin."""
    return {name: list(values) for name, values in headers.items() if is_allowlisted_header(name)}
