"""Placeholders: what a trace holds in place of a hidden value.

A placeholder identifies its value by a salted digest. A replay can therefore check a value of its
own against it, and put that value back, although the trace does not reveal it.
"""

import binascii
import collections
import contextlib
import hashlib
import os
import re
from typing import Literal, cast

import attrs

from ..credentials import REDACTED, Match, count_random_characters, encode_utf8

PLACEHOLDER = re.compile(
    REDACTED + r"~(?P<body>(?P<kind>[bsh])(?P<digest>[0-9a-f]{12})(?:\.n(?P<length>\d{1,9}))?"
    r"(?:\.r(?P<role>[0-9a-f]{6}))?(?:\.e(?P<encoding>\d))?"
    r"(?:\.f(?P<start>\d{1,9})-(?P<end>\d{1,9}))?)\.c(?P<checksum>[0-9a-f]{4})~"
)
ISSUED_ROLE = ":issued"  # Of a token that an upstream returned in a response body.

# "b": BLAKE2, for a value with too much entropy to guess.
# "s": scrypt, for a guessable value that has to be compared, such as a tenant's name.
# "h": a hint, for a guessable credential. Only the first 8 bits depend on the value, which tells
#      most credentials apart and is too little to confirm a guess.
Kind = Literal["b", "s", "h"]

_HINT_LENGTH = 2
_MIN_RANDOM_CHARACTERS = 16
_MAX_CACHED_VALUES = 20_000
# A field with more distinct values than this is an id or a counter, and scrypt would slow every
# request by 20 ms.
_MAX_SLOW_DIGESTS = 1000
_MAX_SLOW_DIGESTS_OF_NUMBERS = 4


@attrs.frozen
class Placeholder:
    kind: Kind
    digest: str
    length: int | None  # Of the whole value. Absent for kind "h".
    role: str | None  # A digest of `Match.role`.
    encoding: int
    fragment: tuple[int, int] | None


class PlaceholderCodec:
    """Makes, parses and checks the placeholders of one trace."""

    def __init__(self, salt: str) -> None:
        self._salt = hashlib.sha256(encode_utf8(salt)).digest()
        self._identities: dict[tuple[str, str | None], str] = {}
        self._slow_digests: dict[str, str] = {}
        self._slow_digest_counts: collections.Counter[str] = collections.Counter()

    def hide_match(self, match: Match) -> str:
        body = self._identify_value(match.value, match.role, "")
        if match.encoding:
            body += f".e{match.encoding}"
        if match.fragment:
            body += ".f{}-{}".format(*match.fragment)
        return self._format(body)

    def hide_value(self, name: str, value: str, is_credential: bool) -> str:
        """Return the placeholder for the whole value of the header or URL component `name`."""
        return self._format(self._identify_value(value, name if is_credential else None, name))

    def make_opaque_placeholder(self) -> str:
        """Return a placeholder that no value matches."""
        return self._format(f"b{os.urandom(6).hex()}")

    def parse(self, found: re.Match[str]) -> Placeholder | None:
        """Parse a match of PLACEHOLDER. Return None for text that only looks like one of ours."""
        if self._format(found["body"]) != found[0]:
            return None
        return Placeholder(
            cast(Kind, found["kind"]),
            found["digest"],
            int(found["length"]) if found["length"] else None,
            found["role"],
            int(found["encoding"] or 0),
            (int(found["start"]), int(found["end"])) if found["start"] else None,
        )

    def verify_value(self, placeholder: Placeholder, value: str) -> bool:
        """Return True if `value` is certainly the hidden value."""
        return placeholder.length == len(value) and self.may_be_value(placeholder, value)

    def may_be_value(self, placeholder: Placeholder, value: str) -> bool:
        """Like `verify_value`, but a hint is enough."""
        return placeholder.digest.startswith(self._compute_digest(placeholder.kind, value))

    def hash_role(self, role: str) -> str:
        return self._hash_text(f"role {role}", 3)

    def _identify_value(self, value: str, role: str | None, name: str) -> str:
        if (identity := self._identities.get((value, role))) is None:
            kind = self._choose_kind(value, role, name)
            identity = kind + self._compute_digest(kind, value)
            identity += os.urandom(5).hex() if kind == "h" else f".n{len(value)}"
            identity += f".r{self.hash_role(role)}" if role else ""
            if len(self._identities) >= _MAX_CACHED_VALUES:
                self._identities.clear()
            self._identities[value, role] = identity
        return identity

    def _choose_kind(self, value: str, role: str | None, name: str) -> Kind:
        if not _is_guessable(value):
            return "b"
        if role:
            return "h"
        self._slow_digest_counts[name] += 1
        is_number = re.fullmatch(r"[\d.:TZ+-]+", value)
        limit = _MAX_SLOW_DIGESTS_OF_NUMBERS if is_number else _MAX_SLOW_DIGESTS
        return "s" if self._slow_digest_counts[name] <= limit else "b"

    def _compute_digest(self, kind: Kind, value: str) -> str:
        if kind != "s":
            return self._hash_text(f"{kind} {value}", 6)[: _HINT_LENGTH if kind == "h" else None]
        if value not in self._slow_digests:
            digest = hashlib.scrypt(encode_utf8(value), salt=self._salt, n=1 << 13, r=8, p=1)
            self._slow_digests[value] = digest[:6].hex()
        return self._slow_digests[value]

    def _format(self, body: str) -> str:
        return f"{REDACTED}~{body}.c{self._hash_text(body, 2)}~"

    def _hash_text(self, text: str, byte_count: int) -> str:
        return hashlib.blake2s(
            encode_utf8(text), digest_size=byte_count, key=self._salt
        ).hexdigest()


def _is_guessable(value: str) -> bool:
    with contextlib.suppress(ValueError):
        # Basic authentication looks random, whatever the password is.
        decoded = binascii.a2b_base64(value.rpartition(" ")[2], strict_mode=True).decode()
        if ":" in decoded and decoded.isprintable():
            value = decoded.partition(":")[2] or decoded
    return count_random_characters(value) < _MIN_RANDOM_CHARACTERS or len(set(value)) < 8
