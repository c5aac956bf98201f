"""JSON and base64, with hooks for faster implementations."""

import binascii
import json
from collections.abc import Callable
from typing import Any, NoReturn

import attrs


def _reject_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


_decoder = json.JSONDecoder(parse_constant=_reject_constant)
_encoder = json.JSONEncoder(separators=(",", ":"), allow_nan=False)


def _load_json(text: bytes) -> Any:
    return _decoder.decode(text.decode())


def _dump_json(value: Any) -> bytes:
    return _encoder.encode(value).encode()


def _decode_base64(text: str) -> bytes:
    return binascii.a2b_base64(text, strict_mode=True)


def _encode_base64(data: bytes) -> str:
    return binascii.b2a_base64(data, newline=False).decode()


@attrs.frozen(kw_only=True)
class Codec:
    """The JSON and base64 functions of a link. The defaults use the standard library.

    Fast JSON libraries reject some valid JSON, such as an unpaired surrogate. So when `loads` or
    `dumps` raises, the standard library is tried next, and the choice of codec changes no result.

    Attributes:
        loads: Parses UTF-8 JSON. It must raise ValueError for invalid input.
        dumps: Serializes a value as UTF-8 JSON.
        b64decode: Decodes base64. It must raise ValueError for a character outside the alphabet.
        b64encode: Encodes base64, with padding and without line breaks.
    """

    loads: Callable[[bytes], Any] = _load_json
    dumps: Callable[[Any], bytes] = _dump_json
    b64decode: Callable[[str], bytes] = _decode_base64
    b64encode: Callable[[bytes], str] = _encode_base64

    def decode_json(self, text: bytes) -> Any:
        """Parse `text`. Raise ValueError if it is invalid, or RecursionError if too deep."""
        try:
            return self.loads(text)
        except (ValueError, RecursionError):
            return _load_json(text)

    def encode_json(self, value: Any) -> bytes:
        """Serialize `value`. Raise ValueError or TypeError if JSON cannot represent it."""
        try:
            return self.dumps(value)
        except (ValueError, TypeError):
            return _dump_json(value)

    def decode_base64(self, text: str) -> bytes:
        """Decode `text`. Raise ValueError unless it is base64 with exactly the right padding."""
        data = self.b64decode(text)
        # Decoders disagree about excess padding, so the length is checked here.
        if len(text) != (len(data) + 2) // 3 * 4:
            raise ValueError("wrong padding")
        return data
