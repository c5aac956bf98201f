"""How to start a provider under test."""

from collections.abc import Mapping

import attrs

DEFAULT_FEATURES = ("websocket", "ca-file")  # These need no custom handler.
FEATURES = (
    *DEFAULT_FEATURES,
    "identity",
    "message-identity",
    "cancel-reason",
    "handler-error",
)


@attrs.frozen
class Provider:
    name: str
    command: tuple[str, ...]
    version: str | None = None
    environment: Mapping[str, str] = attrs.field(factory=dict)
    # A subset of FEATURES. docs/conformance.md defines each.
    features: frozenset[str] = frozenset(DEFAULT_FEATURES)
    # With "tcp" it connects to $INFERWIRE_RUNTIME. With "stdio" it spawns $INFERWIRE_RUNTIME_PATH.
    attach: str = "tcp"
    # A command that replaces the runtime executable and shares the application's link, if any.
    runtime_program: tuple[str, ...] = ()
