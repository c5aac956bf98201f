"""Providers with one fault each, in a module for each part of SPEC.md. To try one:

inferwire conform -- python -m tests.providers.broken DropsEmptyMessages
"""

from . import failures, http, isolation, link, requests, responses, routing, scale, websocket
from .registry import BROKEN

__all__ = [
    "BROKEN",
    "failures",
    "http",
    "isolation",
    "link",
    "requests",
    "responses",
    "routing",
    "scale",
    "websocket",
]
