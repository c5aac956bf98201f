"""The values that the runtime chooses anew for each run, and their substitution in text."""

import bisect
import itertools
import re
from collections.abc import Mapping, Sequence

from ...credentials import get_json_encodings

# By name, as in {"cwd": "/srv/app"}. If two names have the same value, the first is used.
RunVariables = dict[str, str]

# Only a whole path or id matches: "/app" is not in "/apple", "/app.old", "./app" or "http://app".
# An escaped "\n" ends a word, as it does in JSON. A variable, as in "⟨cwd⟩/app", does not.
_WORD_START = re.compile(r"(?<![\w.~⟩-])(?<!:/)|(?<=\\[nrt])")
_WORD_END = re.compile(r"(?![\w-]|\.\w)")


class Substitution:
    """Replaces each key of `replacements` with its value, in one pass, longest key first."""

    def __init__(self, replacements: Mapping[str, str]) -> None:
        self._replacements = replacements

    def escape_for_json(self) -> "Substitution":
        """Return the equivalent substitution for text that is itself JSON."""
        return Substitution(
            {
                encoded: get_json_encodings(new)[0]
                for old, new in self._replacements.items()
                for encoded in get_json_encodings(old)
            }
        )

    def apply(self, text: str) -> str:
        return self.apply_across([text])[0]

    def apply_across(self, fragments: Sequence[str]) -> list[str]:
        """Substitute in a streamed text. A new value goes whole to where the old one began."""
        text = "".join(fragments)
        occurrences = [
            (start, -len(old), old)
            for old in self._replacements
            if old in text
            for start in _find_whole_words(text, old)
        ]
        if not occurrences:
            return list(fragments)
        ends = list(itertools.accumulate(map(len, fragments)))
        results: list[list[str]] = [[] for _ in fragments]

        def copy_range(start: int, stop: int) -> None:
            while start < stop:
                index = bisect.bisect_right(ends, start)
                results[index].append(text[start : min(stop, ends[index])])
                start = ends[index]

        position = 0
        for start, _, old in sorted(occurrences):
            if start >= position:
                copy_range(position, start)
                results[bisect.bisect_right(ends, start)].append(self._replacements[old])
                position = start + len(old)
        copy_range(position, len(text))
        return ["".join(parts) for parts in results]


def _find_whole_words(text: str, word: str) -> list[int]:
    offsets, start = [], -1
    while (start := text.find(word, start + 1)) >= 0:
        if _WORD_START.match(text, start) and _WORD_END.match(text, start + len(word)):
            offsets.append(start)
    return offsets


def build_substitution(old: RunVariables, new: RunVariables) -> Substitution | None:
    """Return the substitution from one run's values to another's, or None if they are equal."""
    replacements = {value: new.get(name, value) for name, value in reversed(old.items())}
    return None if all(a == b for a, b in replacements.items()) else Substitution(replacements)
