"""The rules for forwarding a request as the runtime's own client would, with no I/O.

They say which URL, headers and proxy a request gets, which redirects are followed, how a response
is decompressed, and how a WebSocket close or a handler's exception is reported to the runtime.
"""

from .closing import TurnTracker
from .decompression import BodyDecoder
from .failures import Failure, classify_exception, redact_credentials
from .headers import build_request_headers, filter_response_headers
from .proxies import ProxySettings
from .redirects import Redirect, plan_redirect
from .urls import Origin, Url, parse_request_url, parse_url

__all__ = [
    "BodyDecoder",
    "Failure",
    "Origin",
    "ProxySettings",
    "Redirect",
    "TurnTracker",
    "Url",
    "build_request_headers",
    "classify_exception",
    "filter_response_headers",
    "parse_request_url",
    "parse_url",
    "plan_redirect",
    "redact_credentials",
]
