"""The model APIs that the runtime speaks, one module each. Nothing here does I/O.

All input is untrusted: a field of an unexpected type is treated as absent.
"""

from ._dispatch import is_final_event, iter_deltas, parse_request
from ._reader import ResponseReader
from ._types import Delta, Message, ModelRequest, Part, Usage

__all__ = [
    "Delta",
    "Message",
    "ModelRequest",
    "Part",
    "ResponseReader",
    "Usage",
    "is_final_event",
    "iter_deltas",
    "parse_request",
]
