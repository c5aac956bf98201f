"""The conformance cases, in one module per section of SPEC.md."""

from ..harness import Case
from . import (
    body,
    cancel,
    coding,
    configured,
    counts,
    credentials,
    duration,
    extend,
    failures,
    flow,
    handler,
    http,
    isolation,
    link,
    lost,
    memory,
    proxies,
    races,
    redirects,
    response,
    shutdown,
    sizes,
    start,
    tls,
    websocket,
    websocket_close,
)
from .routes import derive_route_cases

__all__ = ["Case", "get_all_cases"]

_MODULES = (
    link,
    start,
    body,
    response,
    flow,
    cancel,
    http,
    configured,
    coding,
    redirects,
    tls,
    proxies,
    failures,
    websocket,
    websocket_close,
    isolation,
    lost,
    extend,
    credentials,
    handler,
    shutdown,
    races,
    sizes,
    counts,
    memory,
    duration,
)


def get_all_cases() -> list[Case]:
    """Return every case, in the order of SPEC.md."""
    cases = [case for module in _MODULES for case in module.group.cases]
    return [*cases, *derive_route_cases(cases)]
