"""The set of credentials seen in traffic, and the search for them in text."""

import re
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import attrs

from ._candidates import Candidate, iter_candidates, iter_sensitive_fields
from ._classification import (
    PLAIN_WORD,
    REDACTED,
    WORD_START,
    count_random_characters,
    is_high_confidence,
    iter_well_known_keys,
)
from ._encodings import NEVER_ESCAPED, get_encoded_forms
from ._search import (
    MIN_TOKEN_LENGTH,
    AnchorIndex,
    count_common_prefix,
    count_common_suffix,
    extract_long_tokens,
)

_MAX_TOTAL_LENGTH = 16 << 20
_MAX_REMEMBERED_PROMPT_LENGTH = 8 << 20
_OVERLAP = 4096  # Longer than any well-known key.
_MIN_ERROR_FRAGMENT_LENGTH = 8
_FRAGMENT_ANCHOR_LENGTH = 7
_ESCAPE = r"\\(?:u[0-9A-Fa-f]{4}|[bfnrt])"
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"


@attrs.frozen
class Match:
    """An occurrence of the secret `value` at `text[start:end]`."""

    start: int
    end: int
    value: str = attrs.field(repr=False)
    role: str | None  # Where a request had it, if it is certainly a credential.
    encoding: int = 0  # See `encode_value`.
    fragment: tuple[int, int] | None = None  # For a partial match, the slice of `value`.


@attrs.define(eq=False)
class _Secret:
    value: str
    role: str | None
    high_confidence: bool
    forms: dict[str, int]
    anchor: str  # A substring of every form.
    fragment_anchors: set[str]  # Every fragment of useful length contains one of these.
    is_discovered: bool = False  # Found by its format, and possibly only the start of a key.


class Secrets:
    """The values that requests have carried. It keeps the `capacity` most recently used ones."""

    def __init__(self, capacity: int = 10_000) -> None:
        self.credential_count = 0  # How many high-confidence values were added, other than ids.
        self.discovered_count = 0  # How many were found in a text by their format.
        self.max_length = 0  # Of any encoded form.
        self._capacity = capacity
        self._clean_prompt = ""
        self._clean_prompt_count = 0  # `credential_count` when it was searched.
        self._total_length = 0
        self._secrets: OrderedDict[str, _Secret] = OrderedDict()
        self._public_values: OrderedDict[str, None] = OrderedDict()
        self._parse_cache: dict[tuple[str, str], list[Candidate]] = {}
        self._indexes = (
            AnchorIndex[_Secret]("Q"),
            AnchorIndex[_Secret]("I"),
            AnchorIndex[_Secret]("B"),
        )
        self._used_indexes: set[AnchorIndex[_Secret]] = set()
        # An anchor that many keys share is their common prefix, and identifies none of them.
        self._fragment_index = AnchorIndex[_Secret]("I", max_values=8)

    def add_request_secrets(self, url: str, headers: Mapping[str, Sequence[str]]) -> None:
        """Add each value of a request that could be a credential."""
        for name, value in iter_sensitive_fields(url, headers):
            self.add_header_secrets(name, value)

    def add_header_secrets(self, name: str, value: str) -> None:
        """Add each word of one header that could be a credential."""
        if (candidates := self._parse_cache.get((name, value))) is None:
            candidates = list(filter(self._is_searchable, iter_candidates(name.lower(), value)))
            if len(self._parse_cache) >= 256:
                self._parse_cache.clear()
            if len(value) <= 4096:
                self._parse_cache[name, value] = candidates
        for word, role in candidates:
            self.add_value(word, role)

    def add_value(self, value: str, role: str | None, *, is_discovered: bool = False) -> None:
        """Add one value. It has a `role` if it is certainly a credential."""
        if known := self._secrets.get(value):
            if known.role or not role:
                self._secrets.move_to_end(value)
                return
            self._remove(known)
        high_confidence = is_discovered or is_high_confidence(value, role is not None)
        is_key = high_confidence and bool(role or not re.fullmatch(_UUID, value))
        self.credential_count += is_key and not is_discovered
        self.discovered_count += is_discovered
        forms = get_encoded_forms(value)
        secret = self._secrets[value] = _Secret(
            value,
            role,
            high_confidence,
            forms,
            max(re.findall(NEVER_ESCAPED, value), key=len, default=value),
            _make_fragment_anchors(value) if is_key else set(),
            is_discovered,
        )
        self._get_index(secret).add(secret.anchor, secret)
        self._used_indexes.add(self._get_index(secret))
        for anchor in secret.fragment_anchors:
            self._fragment_index.add(anchor, secret)
        self.max_length = max(self.max_length, *map(len, forms))
        self._total_length += len(value)
        while len(self._secrets) > self._capacity or (
            self._total_length > _MAX_TOTAL_LENGTH and len(self._secrets) > 1
        ):
            self._remove(next(iter(self._secrets.values())))

    def add_public_values(self, values: Iterable[str]) -> None:
        """Exempt values that look like keys and are not, such as a session id."""
        for value in values:
            self._public_values[value] = None
            self._public_values.move_to_end(value)
        while len(self._public_values) > self._capacity:
            self._public_values.popitem(last=False)

    def redact(
        self,
        text: str,
        *,
        content: bool = False,
        replace: Callable[[Match], str] = lambda match: REDACTED,
    ) -> str:
        """Return `text` with `replace(match)` in place of each result of `find_matches`."""
        parts: list[str] = []
        position = 0
        for match in self.find_matches(text, content=content):
            parts += text[position : match.start], replace(match)
            position = match.end
        return "".join([*parts, text[position:]]) if parts else text

    def find_matches(self, text: str, *, content: bool = False) -> list[Match]:
        """Return the credentials in `text`, in order and without overlaps.

        These are the known values, long fragments of them, and keys of a well-known format, which
        become known values. By default `text` is an error or a log line. With `content=True` it is
        a prompt or an answer, where a value such as the key "ollama" may be a coincidence and does
        not match.
        """
        tokens = extract_long_tokens(text)
        if tokens:
            for key in iter_well_known_keys(text, tokens):
                if key not in self._secrets and not self._overlaps_known_value(key):
                    self.add_value(key, None, is_discovered=True)
        matches: list[Match] = []
        for index in self._used_indexes:
            for offset, _, secret in index.search(text):
                if secret.high_confidence or not content:
                    matches += _find_whole_value(text, secret, offset)
        if not content or (tokens and self._fragment_index.search(tokens)):
            is_matched = bytearray(len(text))
            for match in matches:
                is_matched[match.start : match.end] = b"\1" * (match.end - match.start)
            occurrences: dict[_Secret, list[tuple[int, str]]] = {}
            for offset, anchor, secret in self._fragment_index.search(text):
                if 0 in is_matched[offset : offset + len(anchor)]:
                    occurrences.setdefault(secret, []).append((offset, anchor))
            for secret in occurrences:
                matches += _find_fragments(text, secret, sorted(occurrences[secret]), content)
        return _remove_overlaps(matches) if matches else matches

    def is_prompt_clean(self, text: str) -> bool:
        """Return True if `text` certainly has no match. This test is fast for a typical prompt.

        A prompt repeats most of an earlier one. Where that had no key or fragment, only whole
        values are searched for again.
        """
        if self.may_contain_value(text) or "-----BEGIN" in text:
            return False
        previous = self._clean_prompt if self._clean_prompt_count == self.credential_count else ""
        start = count_common_prefix(text, previous)
        end = len(text) - count_common_suffix(text, previous, min(len(text), len(previous)) - start)
        if self.find_matches(text[max(0, start - _OVERLAP) : end + _OVERLAP], content=True):
            return False
        if len(text) <= _MAX_REMEMBERED_PROMPT_LENGTH:
            self._clean_prompt, self._clean_prompt_count = text, self.credential_count
        return True

    def may_contain_value(self, text: str) -> bool:
        """Return False if `text` has no whole high-confidence value. This test is fast."""
        for index in self._used_indexes:
            for _, _, secret in index.search(text):
                if secret.high_confidence:
                    return True
        return False

    def _overlaps_known_value(self, key: str) -> bool:
        """Return True if `key` is a fragment of a known value, or one with a word attached."""
        return any(
            key in secret.value
            or not (secret.is_discovered or count_random_characters(key.replace(secret.value, "")))
            for _, _, secret in self._fragment_index.search(key)
        )

    def _is_searchable(self, candidate: Candidate) -> bool:
        value, role = candidate
        return (
            len(value) >= (4 if role else 6)
            and value != REDACTED
            and re.search(NEVER_ESCAPED, value) is not None
            and bool(role or not (value in self._public_values or re.fullmatch(PLAIN_WORD, value)))
        )

    def _get_index(self, secret: _Secret) -> AnchorIndex[_Secret]:
        return next(i for i in self._indexes if len(secret.anchor) >= i.min_anchor_length)

    def _remove(self, secret: _Secret) -> None:
        del self._secrets[secret.value]
        self._total_length -= len(secret.value)
        self._get_index(secret).remove(secret.anchor, secret)
        for anchor in secret.fragment_anchors:
            self._fragment_index.remove(anchor, secret)


def _make_fragment_anchors(value: str) -> set[str]:
    step = max(4, len(value) // 256)
    return {
        run[start : start + _FRAGMENT_ANCHOR_LENGTH]
        for run in re.findall(NEVER_ESCAPED, value)
        if (last := len(run) - _FRAGMENT_ANCHOR_LENGTH) >= 0
        for start in (*range(0, last, step), last)
    }


def _find_whole_value(text: str, secret: _Secret, anchor_offset: int) -> Iterator[Match]:
    for form, encoding in secret.forms.items():
        start = anchor_offset - form.find(secret.anchor)
        end = start + len(form)
        if start >= 0 and text.startswith(form, start):
            is_word = (
                re.compile(WORD_START).match(text, start) and not text[end : end + 1].isalnum()
            )
            if secret.high_confidence or is_word:
                yield Match(start, end, secret.value, secret.role, encoding)


def _find_fragments(
    text: str, secret: _Secret, occurrences: list[tuple[int, str]], content: bool
) -> Iterator[Match]:
    min_length, min_random = (MIN_TOKEN_LENGTH, 8) if content else (_MIN_ERROR_FRAGMENT_LENGTH, 4)
    for form in secret.forms:
        end = 0
        for position, anchor in occurrences:
            if position < end:
                continue
            # Extend the anchor in both directions for as long as the text matches the form.
            offset = form.find(anchor)
            before = text[max(0, position - offset) : position]
            start = position - count_common_prefix(before[::-1], form[:offset][::-1])
            after = text[position : position + len(form) - offset]
            end = position + count_common_prefix(after, form[offset:])
            if escape := re.compile(_ESCAPE).search(text, max(0, start - 5), start + 5):
                start = escape.end() if escape.start() < start < escape.end() else start
            fragment = text[start:end]
            if fragment == form or len(fragment) < min_length:
                continue
            # A common word is not a fragment, even if the key contains it.
            is_most = len(fragment) >= max(16, 0.6 * len(form))
            if is_most or count_random_characters(fragment) >= min_random:
                yield from _split_at_escapes(text, start, end, secret)


def _split_at_escapes(text: str, start: int, end: int, secret: _Secret) -> Iterator[Match]:
    """Yield `text[start:end]` as slices of the value. Escape sequences in it are left out."""
    spans = [(start, end)]
    if text[start:end] not in secret.value:
        runs = re.compile(rf"\\+u\w{{0,4}}|%\w{{0,2}}|({NEVER_ESCAPED})").finditer(text, start, end)
        spans = [run.span() for run in runs if run[1]]
    for start, end in spans:
        if (first := secret.value.find(text[start:end])) >= 0:
            yield Match(start, end, secret.value, secret.role, 0, (first, first + end - start))


def _remove_overlaps(matches: list[Match]) -> list[Match]:
    """Of overlapping matches keep the first, and of those with one start the longest."""
    kept: list[Match] = []
    for match in sorted(matches, key=lambda m: (m.start, -m.end, m.fragment is not None)):
        if not kept or match.start >= kept[-1].end:
            kept.append(match)
        elif match.end > kept[-1].end:
            # The remainder is a fragment of its own.
            last = match.fragment[1] if match.fragment else len(match.value)
            first = max(0, last - (match.end - kept[-1].end))
            kept.append(attrs.evolve(match, start=kept[-1].end, encoding=0, fragment=(first, last)))
    return kept
