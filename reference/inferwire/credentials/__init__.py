"""Finds credentials, to keep them out of other origins, logs and traces.

Vendors name their key headers freely, so a value is shown only if its name is on an allowlist.
"""

from ._allowlist import filter_allowlisted_headers, is_allowlisted_header
from ._candidates import iter_request_candidates
from ._classification import (
    MIN_CONTENT_MATCH_LENGTH,
    REDACTED,
    count_random_characters,
    is_credential,
    is_credential_name,
)
from ._encodings import encode_utf8, encode_value, get_json_encodings
from ._search import count_common_prefix, count_common_suffix
from ._secrets import Match, Secrets
from ._urls import PATH_SEGMENT, redact_url, replace_url_values, split_url_values

__all__ = [
    "MIN_CONTENT_MATCH_LENGTH",
    "PATH_SEGMENT",
    "REDACTED",
    "Match",
    "Secrets",
    "count_common_prefix",
    "count_common_suffix",
    "count_random_characters",
    "encode_utf8",
    "encode_value",
    "filter_allowlisted_headers",
    "get_json_encodings",
    "is_allowlisted_header",
    "is_credential",
    "is_credential_name",
    "iter_request_candidates",
    "redact_url",
    "replace_url_values",
    "split_url_values",
]
