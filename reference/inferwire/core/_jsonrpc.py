"""Decodes a JSON-RPC 2.0 message, or extracts the ids from one that cannot be decoded."""

import json
import math
import re
from typing import Any

from ._codec import Codec
from ._errors import INVALID_REQUEST, PARSE_ERROR, RemoteProtocolError
from ._frames import REQUEST_CHUNK, REQUEST_START
from ._framing import Oversize
from ._limits import Limits

Message = dict[str, Any]

# Anchored at the start of the frame, so that an "id" nested in the result cannot match.
_match_reply_prefix = re.compile(
    rb'\{\s*(?:"jsonrpc":\s*"2\.0",\s*)?"id":\s*(\d{1,19}),\s*"(?:result|error)"'
).match


def decode_message(frame: bytes | Oversize, limits: Limits, codec: Codec) -> Message:
    """Return the message in `frame`. Raise RemoteProtocolError if it is invalid or too large."""
    if isinstance(frame, Oversize):
        raise RemoteProtocolError(
            f"a frame {limits.format_limit_message('frame_bytes')}", INVALID_REQUEST
        )
    try:
        message = codec.decode_json(frame)
        # Each level of nesting takes at least two bytes, so a short frame cannot be too deep.
        too_deep = (
            len(frame) > 2 * limits.json_depth and _measure_depth(message) > limits.json_depth
        )
    except RecursionError:
        too_deep = True
    except ValueError:
        raise RemoteProtocolError("a frame is not valid JSON in UTF-8", PARSE_ERROR) from None
    if too_deep:
        raise RemoteProtocolError(
            f"a frame {limits.format_limit_message('json_depth')}", PARSE_ERROR
        )
    if not _is_message(message):
        raise RemoteProtocolError("a frame is not a JSON-RPC message", INVALID_REQUEST)
    assert isinstance(message, dict)
    return message


def _is_message(message: object) -> bool:
    if not isinstance(message, dict):
        return False
    call_id = message.get("id")
    if not (call_id is None or type(call_id) in (int, str) or _is_finite_float(call_id)):
        return False
    if "method" in message:
        return isinstance(message["method"], str)
    return "result" in message or "error" in message


def _is_finite_float(value: object) -> bool:
    return isinstance(value, float) and math.isfinite(value)


def _measure_depth(value: object) -> int:
    depth = 0
    level: list[Any] = [value]
    while level := [item for item in level if type(item) in (dict, list)]:
        depth += 1
        level = [
            child for item in level for child in (item.values() if type(item) is dict else item)
        ]
    return depth


def extract_reply_id(text: bytes) -> int | None:
    """Return the call id of an undecodable frame if it is a reply, and otherwise None."""
    match = _match_reply_prefix(text)
    return int(match[1]) if match else None


def extract_request_ids(text: bytes) -> tuple[str, str, object] | None:
    """Return the method, request id and call id of an undecodable request frame, or None."""
    request_id = _extract_member(text, "requestId")
    for method in (REQUEST_START, REQUEST_CHUNK):
        if isinstance(request_id, str) and f'"{method}"'.encode() in text:
            return method, request_id, _extract_member(text, "id")
    return None


def _extract_member(text: bytes, name: str) -> object:
    # Inside a JSON string every quote is escaped, so text in a request body cannot match.
    match = re.search(rb'[{,]\s*+"%b"\s*+:\s*+(-?\d++|"(?:[^"\\]|\\.)*+")' % name.encode(), text)
    try:
        return json.loads(match[1]) if match else None
    except ValueError:
        return None
