"""The fast JSON and base64 functions that the link gives to the core."""

import functools

import msgspec.json
import pybase64

from ..core import Codec

FAST_CODEC = Codec(
    loads=msgspec.json.Decoder().decode,
    dumps=msgspec.json.Encoder().encode,
    b64decode=functools.partial(pybase64.b64decode, validate=True),
    b64encode=pybase64.b64encode_as_string,
)
