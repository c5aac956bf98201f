"""Decides whether a response is a redirect to follow, and what the next request is."""

from urllib.parse import urljoin

import attrs

from ..core import Headers
from ..errors import BadRequest, UpstreamError
from .urls import parse_url

_STATUSES = (301, 302, 303, 307, 308)
_BODY_HEADERS = ("content-encoding", "content-language", "content-location", "content-type")


@attrs.frozen
class Redirect:
    """The request that follows a redirect.

    Attributes:
        url: Its URL. The scheme is http or https, for a WebSocket handshake too.
        method: Its method.
        header_changes: Headers to set, or to remove where the value is None.
        keeps_body: False if it has no body.
    """

    url: str = attrs.field(repr=False)
    method: str
    header_changes: dict[str, str | None] = attrs.field(repr=False)
    keeps_body: bool = True


def plan_redirect(method: str, url: str, status: int, headers: Headers) -> Redirect | None:
    """Return the next request, or None if the response is to be relayed to the runtime.

    As in the runtime, a redirect is followed only within the origin, so that no other origin gets
    the prompt or a key.

    Args:
        method: The method of the request.
        url: The URL of the request.
        status: The status of the response.
        headers: The headers of the response.

    Raises:
        UpstreamError: The location is not a valid URL.
    """
    if status not in _STATUSES or "location" not in headers:
        return None
    location, previous = headers["location"][0], parse_url(url)
    if not location.isascii():
        return None
    try:
        next_url = urljoin(previous.http_url, location)
        if not next_url.lower().startswith(("http:", "https:")):
            return None
        following = parse_url(next_url)
    except (ValueError, BadRequest):
        raise UpstreamError("the upstream redirected to an invalid URL") from None
    if following.origin != previous.origin:
        return None
    # The original URL's credentials still apply, and the location's own are ignored.
    next_url = following.http_url.replace("://", f"://{previous.userinfo}", 1)
    changes: dict[str, str | None] = {"referer": previous.http_url}
    if (status in (301, 302) and method == "POST") or status == 303:
        changes |= dict.fromkeys(_BODY_HEADERS)
        return Redirect(next_url, "HEAD" if method == "HEAD" else "GET", changes, keeps_body=False)
    return Redirect(next_url, method, changes)
