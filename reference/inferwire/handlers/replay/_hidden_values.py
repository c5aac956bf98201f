"""Checks this run's values against a recording's placeholders, and puts them back."""

import hashlib
import re
from collections.abc import Iterable, Iterator

import attrs

from ...credentials import REDACTED, Secrets, encode_utf8, encode_value, get_json_encodings
from ...traces.files import Header
from ...traces.placeholders import ISSUED_ROLE, PLACEHOLDER, Placeholder, PlaceholderCodec

Bindings = dict[str, str]  # The value that a request had for each placeholder, by digest.

# The key in Bindings of a version 1 placeholder that matched a value which may be no credential.
UNVERIFIED = "unverified"

_PLACEHOLDER_BYTES = re.compile(PLACEHOLDER.pattern.encode())


class UnresolvedPlaceholder(Exception):
    """A response holds a placeholder for which this run has no value."""


class HiddenValues:
    """The placeholders of one recording. In version 1, every hidden value reads REDACTED."""

    def __init__(self, header: Header) -> None:
        self.is_version_1 = header.version == 1
        self.codec = PlaceholderCodec(header.salt or "")
        self.verified: Bindings = {}  # The values that any request has shown.

    def split_template(self, text: str) -> list[str | Placeholder | None]:
        """Return literal texts and placeholders in alternation. None stands for REDACTED."""
        parts: list[str | Placeholder | None] = []
        position = 0
        if REDACTED in text:
            for found in re.finditer(REDACTED if self.is_version_1 else PLACEHOLDER, text):
                placeholder = None if self.is_version_1 else self.codec.parse(found)
                if placeholder or self.is_version_1:
                    parts += text[position : found.start()], placeholder
                    position = found.end()
        return [*parts, text[position:]]


@attrs.define
class Resolver:
    """Resolves placeholders for one live request."""

    hidden: HiddenValues
    secrets: Secrets  # Of the live run, to keep them out of messages.
    candidates: list[tuple[str, str | None]]  # The request's possible credentials, with roles.

    def match_template(self, template: str, text: str, bindings: Bindings) -> Bindings | None:
        """If `text` is `template` with acceptable values, return `bindings` with those added."""
        head, *parts = self.hidden.split_template(template)
        assert isinstance(head, str)
        if not text.startswith(head):
            return None
        position = len(head)
        for placeholder, literal in zip(parts[::2], parts[1::2], strict=True):
            assert not isinstance(placeholder, str)
            assert isinstance(literal, str)
            if placeholder and placeholder.length and not placeholder.fragment:
                self._verify_values(placeholder, [text[position : position + placeholder.length]])
            for key, value, form in self._iter_forms(placeholder, bindings):
                if text.startswith(form + literal, position):
                    position += len(form) + len(literal)
                    bindings = {**bindings, key: value}
                    break
            else:
                return None
        return bindings if position == len(text) else None

    def render_template(self, template: str, bindings: Bindings) -> str:
        """Return `template` with this run's values, and with ⟨hidden⟩ where it has none."""
        return "".join(
            part
            if isinstance(part, str)
            else next((form for _, _, form in self._iter_forms(part, bindings)), "⟨hidden⟩")
            for part in self.hidden.split_template(template)
        )

    def restore_values(self, data: bytes, bindings: Bindings) -> bytes:
        """Return a response with this run's values. Raises UnresolvedPlaceholder."""
        if REDACTED.encode() not in data:
            return data
        if self.hidden.is_version_1:
            raise UnresolvedPlaceholder(
                "the recording has format version 1, which cannot restore it"
            )

        def restore(found: re.Match[bytes]) -> bytes:
            [_, placeholder, *_] = *self.hidden.split_template(found[0].decode()), None
            if isinstance(placeholder, Placeholder):
                for _, _, form in self._iter_forms(placeholder, bindings):
                    # How many times it would have to be JSON-escaped is not known.
                    if get_json_encodings(form)[0] != form:
                        raise UnresolvedPlaceholder("this run's value has a quote or a backslash")
                    return encode_utf8(form)
            raise UnresolvedPlaceholder("no request of this run has that value")

        return _PLACEHOLDER_BYTES.sub(restore, data)

    def _iter_forms(
        self, placeholder: Placeholder | None, bindings: Bindings
    ) -> Iterator[tuple[str, str, str]]:
        """Yield (key in Bindings, value, the value as it would be written), the best first."""
        if placeholder is None:
            for value, role in (*self.candidates, (REDACTED, REDACTED)):
                yield REDACTED if role else UNVERIFIED, value, value
            return
        for value in self._iter_values(placeholder, bindings):
            part = value[slice(*placeholder.fragment)] if placeholder.fragment else value
            form = encode_value(part, placeholder.encoding)
            for escaped in dict.fromkeys([form, *get_json_encodings(form)]):
                yield placeholder.digest, value, escaped

    def _iter_values(self, placeholder: Placeholder, bindings: Bindings) -> Iterator[str]:
        codec, digest = self.hidden.codec, placeholder.digest
        if digest in bindings:
            yield bindings[digest]
        if placeholder.role == codec.hash_role(ISSUED_ROLE):
            # The client only sends such a token back, so any stable value will do.
            yield f"replayed-{hashlib.sha256(digest.encode()).hexdigest()[:32]}"
        for value, role in self.candidates:
            if role and codec.hash_role(role) == placeholder.role:
                yield value
        self._verify_values(placeholder, (value for value, _ in self.candidates))
        if digest in self.hidden.verified:
            yield self.hidden.verified[digest]

    def _verify_values(self, placeholder: Placeholder, values: Iterable[str]) -> None:
        if placeholder.digest not in self.hidden.verified:
            for value in values:
                if self.hidden.codec.verify_value(placeholder, value):
                    self.hidden.verified[placeholder.digest] = value
