"""Finds the components of a URL that can hold a credential."""

import functools
import re
from collections.abc import Callable

from ._allowlist import ALLOWLISTED_QUERY_NAMES
from ._classification import REDACTED, count_random_characters

# No userinfo, query or fragment, and no path segment long enough to be a key.
_is_plain_url = re.compile(r"[a-z]+://[^/?#@]*+(?:/[^/?#@]{0,15}+)*+").fullmatch
_HOST = r"(\[[^\]/@]*\]|[^:/?#@]*)(:\d*)?([/?#]|$)"

# The names that `replace_url_values` gives to components that have none.
USERINFO = ":password"
PATH_SEGMENT = ":path"
FRAGMENT = ":fragment"


@functools.lru_cache(maxsize=16)
def redact_url(url: str) -> str:
    """Return `url` without its userinfo, its fragment, or any value that could be a credential."""
    return replace_url_values(url, lambda name, value: REDACTED)


def replace_url_values(url: str, replace: Callable[[str, str], str]) -> str:
    """Substitute `replace(name, value)` for each value that could be a credential.

    The userinfo and the fragment are passed to `replace` too, and then removed. Values are passed
    without percent-decoding. A malformed URL raises no exception.
    """
    if _is_plain_url(url):
        return url
    scheme, slashes, rest = url.partition("//")
    if not slashes or not re.fullmatch(r"\s*([a-zA-Z][a-zA-Z0-9+.-]*:)?", scheme):
        scheme, slashes, rest = "", "", url
    # A password may contain an unescaped "/" or "?", and then the text before it is no valid host.
    if "@" in rest and not re.match(_HOST, rest):
        authority = re.split("[/?#]", rest)[0]
        userinfo = (authority if "@" in authority else rest).rpartition("@")[0]
        rest = rest[len(userinfo) + 1 :]
        replace(USERINFO, userinfo)
    rest, _, fragment = rest.partition("#")
    rest, separator, query = rest.partition("?")
    host, *segments = rest.split("/")
    segments = [replace(PATH_SEGMENT, part) if _is_key_like(part) else part for part in segments]
    items = query.split("&")
    for index, item in enumerate(items):
        name, equals, value = item.partition("=")
        if not value.strip("="):  # A value with no name, possibly with base64 padding.
            name, equals, value = "", "", item
        is_flag = re.fullmatch(r"[a-z_-]{0,15}=?", item)
        if name.lower() not in ALLOWLISTED_QUERY_NAMES and not is_flag:
            items[index] = name + equals + replace(name, value)
    for item in filter(None, fragment.split("&")):
        replace(FRAGMENT, item.rpartition("=")[2])
    return scheme + slashes + "/".join([host, *segments]) + separator + "&".join(items)


def split_url_values(url: str) -> tuple[str, list[tuple[str, str]]]:
    """Return `url` without userinfo and fragment, and the values that could be credentials."""
    values: list[tuple[str, str]] = []

    def collect_value(name: str, value: str) -> str:
        values.append((name, value))
        return value

    return replace_url_values(url, collect_value), values


def _is_key_like(segment: str) -> bool:
    # Dashes split a UUID or base64url into short runs. A model name has few random characters.
    return len(segment) >= 16 and (
        segment.startswith("sk-")
        or count_random_characters(segment, 16) > 0
        or count_random_characters(segment) >= 20
    )
