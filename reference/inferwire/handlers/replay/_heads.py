"""Compares the method, the URL and the headers of a live request with recorded ones."""

import re
from collections.abc import Iterator, Mapping, Sequence

import attrs

from ...credentials import (
    PATH_SEGMENT,
    REDACTED,
    is_credential,
    is_credential_name,
    split_url_values,
)
from ...traces.placeholders import Placeholder
from ._hidden_values import HiddenValues
from ._segments import SegmentBuilder
from ._variations import is_varying_header

Difference = tuple[str, str | None, str | None]  # The path, the recorded text and the live text.


@attrs.frozen
class Head:
    """What is compared of a request, apart from its body."""

    method: str
    url: str
    headers: tuple[tuple[str, tuple[str, ...]], ...]

    @classmethod
    def from_request(cls, method: str, url: str, headers: Mapping[str, Sequence[str]]) -> "Head":
        # The runtime may move a session from its WebSocket to HTTP at any point.
        method, url = ("POST", f"http{url[2:]}") if url.startswith("ws") else (method, url)
        compared = sorted((n, tuple(v)) for n, v in headers.items() if not is_varying_header(n))
        return cls(method, url, tuple(compared))


@attrs.frozen
class HeadComparer:
    hidden: HiddenValues
    builder: SegmentBuilder

    def iter_differences(
        self, recorded: Head, live: Head, session_ids: tuple[str | None, str | None]
    ) -> Iterator[Difference]:
        """`session_ids` are the recorded and the live one, which a header may repeat."""
        if difference := self.compare_urls(recorded, live):
            yield difference
        old_headers, new_headers = dict(recorded.headers), dict(live.headers)
        for name in old_headers | new_headers:
            old, new = old_headers.get(name, ()), new_headers.get(name, ())
            if self._is_header_compared(name, old, new):
                expected = [session_ids[0] or x if x == session_ids[1] else x for x in new]
                if not any(
                    len(old) == len(v) and all(map(self._is_value, old, v)) for v in (new, expected)
                ):
                    yield f"the header {name}", ", ".join(old) or None, ", ".join(new) or None

    def compare_urls(self, recorded: Head, live: Head) -> Difference | None:
        new, live_values = split_url_values(live.url)

        def restore_value(name: str, text: str) -> str:
            """Return the live value that is equivalent to the recorded `text`, if there is one."""
            for live_name, value in live_values:
                if live_name == name and (self._is_credential(text) or self._is_value(text, value)):
                    live_values.remove((name, value))
                    return value
            return text

        # Version 1 has REDACTED for a path segment, which is too short to be taken for a key.
        old = re.sub(
            rf"(?<=/)({REDACTED}[^/?]*)|(?<=[?&])(?:([^=&]*)=)?({REDACTED}[^&]*)",
            lambda m: (
                m[0].removesuffix(m[1] or m[3])
                + restore_value(PATH_SEGMENT if m[1] else m[2] or "", m[1] or m[3])
            ),
            recorded.url,
        )
        old, new = (
            self.builder.remove_ignored(x)
            for x in (f"{recorded.method} {old}", f"{live.method} {new}")
        )
        return None if old == new else ("the URL", old, new)

    def has_same_credentials(self, recorded: Head, live: Head) -> bool:
        live_values = [value for _, values in live.headers for value in values]
        live_values += [value for _, value in split_url_values(live.url)[1]]
        texts = [recorded.url, *(value for _, values in recorded.headers for value in values)]
        return all(
            any(self.hidden.codec.may_be_value(part, value) for value in live_values)
            for text in texts
            for part in self.hidden.split_template(text)
            if isinstance(part, Placeholder) and part.role
        )

    def has_header_value(self, recorded: Head, value: str) -> bool:
        return not self.hidden.is_version_1 and any(
            self._is_value(text, value) for _, texts in recorded.headers for text in texts
        )

    def _is_header_compared(self, name: str, old: Sequence[str], new: Sequence[str]) -> bool:
        return not (
            is_credential_name(name)
            or any(map(self._is_credential, old))
            or (not old and any(is_credential(name, value) for value in new))
            or any(
                re.fullmatch(p.pattern, name, p.flags | re.IGNORECASE) for p in self.builder.ignore
            )
        )

    def _parse_placeholder(self, text: str) -> Placeholder | None:
        match self.hidden.split_template(text):
            case ["", Placeholder() as placeholder, ""]:
                return placeholder
        return None

    def _is_credential(self, text: str) -> bool:
        return bool((placeholder := self._parse_placeholder(text)) and placeholder.role)

    def _is_value(self, text: str, value: str) -> bool:
        if self.hidden.is_version_1 and REDACTED in text:  # It has no digest to compare with.
            return True
        placeholder = self._parse_placeholder(text)
        return self.hidden.codec.verify_value(placeholder, value) if placeholder else text == value
