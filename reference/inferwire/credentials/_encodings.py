"""The escaped forms in which a server or a model may repeat a value."""

import json
import re
from urllib.parse import quote

NEVER_ESCAPED = r"[A-Za-z0-9_.-]+"
# Encoding 0 is the value itself. The others are percent-encodings: (safe characters, lowercase).
_PERCENT_ENCODINGS = {1: ("", False), 2: ("/", False), 3: ("", True), 4: ("/", True)}


def encode_utf8(text: str) -> bytes:
    """Encode `text` even if it has lone surrogates."""
    return text.encode("utf-8", "surrogatepass")


def encode_value(value: str, encoding: int) -> str:
    """Return `value` in the given `Match.encoding`."""
    if encoding not in _PERCENT_ENCODINGS:
        return value
    safe, lowercase = _PERCENT_ENCODINGS[encoding]
    quoted = quote(encode_utf8(value), safe=safe)
    return re.sub("%..", lambda match: match[0].lower(), quoted) if lowercase else quoted


def get_json_encodings(text: str) -> list[str]:
    """Return the common ways to write `text` inside a JSON string, the least escaped first."""
    forms = [json.dumps(text, ensure_ascii=escape)[1:-1] for escape in (False, True)]
    # Go, Gson and .NET each escape more than JSON requires.
    extras = (("<>&", "\\u%04x"), ("<>&='", "\\u%04x"), ("<>&+'`", "\\u%04X"))
    return [
        *forms,
        *(form.replace("/", "\\/") for form in forms),
        *(forms[1].translate({ord(c): escape % ord(c) for c in extra}) for extra, escape in extras),
    ]


def get_encoded_forms(value: str) -> dict[str, int]:
    """Map each form of `value` to its encoding. JSON escaping does not count as an encoding."""
    if re.fullmatch(NEVER_ESCAPED, value):
        return {value: 0}
    data = encode_utf8(value)
    forms = {encode_value(value, encoding): encoding for encoding in _PERCENT_ENCODINGS}
    forms |= dict.fromkeys((value, repr(data)[2:-1], data.decode("latin-1")), 0)
    forms |= dict.fromkeys(get_json_encodings(value), 0)
    # JSON inside a JSON string, as in a tool call's arguments.
    return {
        escaped: encoding
        for form, encoding in forms.items()
        for escaped in get_json_encodings(form)[:3]
    } | forms
