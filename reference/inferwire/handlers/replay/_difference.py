"""Describes how a request differs from the most similar recorded one."""

import json
import re
from collections.abc import Iterator, Sequence

from ...credentials import REDACTED, count_common_prefix, count_common_suffix
from ...traces.placeholders import PLACEHOLDER
from ._heads import Difference
from ._hidden_values import Resolver
from ._index import Node, RequestIndex
from ._normalization import NormalizedRequest
from ._segments import Segment, make_abstraction, parse_fields

_MAX_FIELDS_SHOWN = 3
_CONTEXT_LENGTH = 40
_EXCERPT_LENGTH = 200
_HIDDEN = "⟨hidden⟩"
_LONG_WORD = re.compile(r"[\w+/.~-]{8,}")


def describe_body_difference(
    index: RequestIndex, request: NormalizedRequest, resolver: Resolver
) -> str:
    if not index.root.children:
        return "the recording has no request"
    differences = [
        # Redacted before an excerpt is cut, which could leave a fragment too short to recognize.
        (path, old and resolver.secrets.redact(old), new and resolver.secrets.redact(new))
        for path, old, new in _iter_body_differences(index, request, resolver)
    ]
    return format_differences(differences)


def format_differences(differences: Sequence[Difference]) -> str:
    lines = ["no recorded request matches this one. It differs from the nearest in"]
    for path, old, new in differences[:_MAX_FIELDS_SHOWN]:
        old = old and PLACEHOLDER.sub(_HIDDEN, old)
        if old and new and (_HIDDEN in old or REDACTED in old):
            new = _withhold_new_words(new, old)
        start = max(0, count_common_prefix(old or "", new or "") - _CONTEXT_LENGTH)
        lines += [
            f"{path}:",
            f"  recorded: {_format_excerpt(old, start)}",
            f"  now:      {_format_excerpt(new, start)}",
        ]
    if len(differences) > _MAX_FIELDS_SHOWN:
        lines.append(f"and {len(differences) - _MAX_FIELDS_SHOWN} more")
    return "\n".join(lines)


def _iter_body_differences(
    index: RequestIndex, request: NormalizedRequest, resolver: Resolver
) -> Iterator[Difference]:
    """Descend the index, choosing the most similar child at each level."""
    segments: list[Segment] = [request.last_segment]
    while parent := segments[-1].parent:
        segments.append(parent)
    abstraction = make_abstraction(request.variables)

    def render(child: Node) -> str:
        return index.builder.make_key(resolver.render_template(abstraction.apply(child.text), {}))

    node = index.root
    while segments:
        segment = segments[-1]
        if exact := node.children.get((segment.path, segment.key)):
            node = exact
            segments.pop()
        elif siblings := [child for child in node.children.values() if child.path == segment.path]:
            node = min(siblings, key=lambda child: _count_changes(render(child), segment.key))
            if resolver.match_template(node.text, segments.pop().text, {}) is None:
                yield from _compare_fields(segment.path, render(node), segment.key)
        elif segment.path:  # The recorded history is shorter.
            yield from _compare_fields(segment.path, "", segments.pop().key)
        else:
            node = next(iter(node.children.values()))
            yield from _compare_fields(node.path, render(node), "")


def _compare_fields(path: str, old_text: str, new_text: str) -> Iterator[Difference]:
    old, new = parse_fields(path, old_text), parse_fields(path, new_text)
    return ((p, old.get(p), new.get(p)) for p in new | old if old.get(p) != new.get(p))


def _withhold_new_words(new: str, old: str) -> str:
    """The recorded text has a credential, and this run may not know that its counterpart is one."""
    known = {REDACTED, *_LONG_WORD.findall(old)}
    return _LONG_WORD.sub(lambda word: word[0] if word[0] in known else "(withheld)", new)


def _count_changes(old: str, new: str) -> int:
    prefix = count_common_prefix(old, new)
    suffix = count_common_suffix(old, new, min(len(old), len(new)) - prefix)
    return len(old) + len(new) - 2 * (prefix + suffix)


def _format_excerpt(text: str | None, start: int) -> str:
    if text is None:
        return "(absent)"
    stop = start + _EXCERPT_LENGTH
    excerpt = json.dumps(text[start:stop], ensure_ascii=False)
    return "…" * (start > 0) + excerpt + "…" * (stop < len(text))
