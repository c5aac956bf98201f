"""Generates valid conversations, runs them against a provider, and shrinks those that fail."""

from .generator import generate_conversation
from .search import Explorer, Failure, SearchResult
from .steps import Conversation, format_steps, parse_steps

__all__ = [
    "Conversation",
    "Explorer",
    "Failure",
    "SearchResult",
    "format_steps",
    "generate_conversation",
    "parse_steps",
]
