"""Headers as the protocol carries them: a lower-case name to a list of values."""

import re
from collections.abc import Iterable, Mapping, Sequence

Headers = dict[str, list[str]]
HeadersLike = Mapping[str, str | Sequence[str]] | Iterable[tuple[str, str]]

# Returns a match if its argument is a valid method or header name (RFC 9110, section 5.6.2).
is_token = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+").fullmatch
_find_forbidden_character = re.compile(r"[\0\n-\r\ud800-\udfff]").search


def normalize_headers(headers: HeadersLike) -> Headers:
    """Convert headers to the protocol's form.

    Args:
        headers: A mapping of names to a value or a list of values, or (name, value) pairs.

    Returns:
        A new dict from each lower-case name to its values, in their original order.

    Raises:
        ValueError: A name is not an HTTP token, or a value is not a `str` or has a line break, a
            null character or an unpaired surrogate (FAIL-5). The message quotes no value.
    """
    result: Headers = {}
    for name, values in headers.items() if isinstance(headers, Mapping) else headers:
        if not is_token(name):
            # The message omits the name, which could be a whole "authorization: Bearer ..." line.
            raise ValueError("a header name is not an HTTP token")
        name = name.lower()
        for value in (values,) if isinstance(values, str) else values:
            if not isinstance(value, str):
                raise ValueError(f"a value of the header {name} is not a string")
            if not value.isprintable() and _find_forbidden_character(value):
                raise ValueError(f"the header {name} has a character that HTTP forbids")
            result.setdefault(name, []).append(value)
    return result
