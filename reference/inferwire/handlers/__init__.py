"""Handlers: async functions that take an exchange and send its response."""

from .compose import answer, match, observe, refuse, rewrite, route
from .forwarding import forward

__all__ = ["answer", "forward", "match", "observe", "refuse", "rewrite", "route"]
