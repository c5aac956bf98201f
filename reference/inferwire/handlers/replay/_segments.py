"""Segments: the canonical text of one history item, or of a request's other fields."""

import contextlib
import json
import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import attrs

from ...traces.files import decode_json
from ._variables import RunVariables, Substitution

_SEPARATOR = "\0"


@attrs.define(eq=False)
class Segment:
    """A link in a chain that runs from the first history item to the request's other fields.

    Consecutive requests of a conversation share the segments of their common history.
    """

    parent: "Segment | None"
    path: str  # Such as "messages[2]". It is empty for the other fields.
    text: str  # JSON paths and values in alternation, with variables in place of their values.
    key: str  # `text` without the ignored patterns.
    cache: Any = None  # The result of inserting or looking up the chain up to this segment.

    def get_uncached_chain(self) -> tuple[Any, list["Segment"]]:
        """Return the nearest ancestor's cache, if any, and the segments after it."""
        chain, segment = [], self
        while segment is not None and segment.cache is None:
            chain.append(segment)
            segment = segment.parent  # type: ignore[assignment]
        return segment and segment.cache, chain[::-1]


@attrs.frozen
class SegmentBuilder:
    ignore: Sequence[re.Pattern[str]]

    def build_segment(
        self, parent: Segment | None, path: str, flattened: str, variables: RunVariables
    ) -> Segment:
        text = sys.intern(make_abstraction(variables).apply(flattened))
        return Segment(parent, path, text, self.make_key(text))

    def make_key(self, text: str) -> str:
        if not self.ignore:
            return text
        fields = text.split(_SEPARATOR)
        fields[1::2] = map(self.remove_ignored, fields[1::2])
        return sys.intern(_SEPARATOR.join(fields))

    def remove_ignored(self, text: str) -> str:
        for pattern in self.ignore:
            text = pattern.sub("", text)
        return text


def make_abstraction(variables: RunVariables) -> Substitution:
    """Return the substitution of each variable's value by its name, such as ⟨cwd⟩."""
    return Substitution({escape_markers(v): f"⟨{name}⟩" for name, v in reversed(variables.items())})


def escape_markers(text: str) -> str:
    """Make it impossible for `text` to be read as a variable, a number or a separator."""
    return text.replace("⟨", "⟨⟨").replace(_SEPARATOR, "⟨NUL⟩")


def flatten_json(value: object, path: str = "") -> str:
    """Return a text that is equal for two JSON values only if they are equal."""
    return "".join([f"{p}{_SEPARATOR}{text}{_SEPARATOR}" for p, text in _iter_leaves(value, path)])


def parse_fields(path: str, text: str) -> dict[str, str]:
    """Return the values in the `text` of the segment at `path`, by their path in the request."""
    fields = text.split(_SEPARATOR)
    return {
        (path + p).removeprefix("."): v for p, v in zip(fields[::2], fields[1::2], strict=False)
    }


def _iter_leaves(value: object, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, str) and path.endswith(".arguments"):
        with contextlib.suppress(ValueError):  # JSON in JSON, where a path has several encodings.
            value, path = decode_json(value.encode()), f"{path}()"
    if isinstance(value, str):
        yield path, escape_markers(value)
    elif isinstance(value, dict) and value:
        for key in sorted(value):
            step = f".{key}" if key.isidentifier() else f"[{key!r}]"
            yield from _iter_leaves(value[key], path + step)
    elif isinstance(value, list) and value:
        for index, item in enumerate(value):
            yield from _iter_leaves(item, f"{path}[{index}]")
    else:
        yield path, f"⟨{json.dumps(value)}⟩"
