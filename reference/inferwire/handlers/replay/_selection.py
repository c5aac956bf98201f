"""Chooses among the recorded responses to requests that have the same body."""

import bisect
import collections
import functools
import logging
import re
from collections.abc import Collection

import attrs

from ...credentials import REDACTED, count_common_prefix, is_credential_name
from ...text import escape_unprintable
from ._difference import describe_body_difference, format_differences
from ._heads import Head
from ._hidden_values import UNVERIFIED, Bindings, Resolver
from ._index import Context
from ._ledger import Ledger
from ._normalization import NormalizedRequest
from ._recording import Recording
from ._responses import RecordedResponse

_MAX_TRACKED_ATTEMPTS = 10_000

_logger = logging.getLogger("inferwire")


class Miss(Exception):
    """No recorded response can be served. The message says why."""


@attrs.frozen
class Candidate:
    context: Context
    responses: list[RecordedResponse]
    bindings: Bindings

    def has_response(self, response: RecordedResponse) -> bool:
        position = bisect.bisect_left(self.responses, response.index, key=_get_index)
        return response in self.responses[position : position + 1]


class Selector:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._reported_values: set[str] = set()
        self._find_corresponding_directories = functools.lru_cache(1024)(
            functools.partial(_find_most_similar_paths, recording.working_directories)
        )

    def find_candidates(
        self, request: NormalizedRequest, head: Head, session_id: str | None, resolver: Resolver
    ) -> list[Candidate]:
        """Return the equally good matches for a live request, or raise Miss."""
        recording, comparer = self._recording, self._recording.comparer
        candidates = [
            Candidate(context, responses, bindings)
            for node, bindings in recording.index.find_matches(request, resolver)
            for context, responses in node.responses.items()
        ]
        if not candidates:
            raise Miss(describe_body_difference(recording.index, request, resolver))
        cwd = request.variables.get("cwd")
        differences = []
        for candidate in candidates:
            context = candidate.context
            found = list(
                comparer.iter_differences(context.head, head, (context.session_id, session_id))
            )
            if cwd and context.cwd and context.cwd not in self._find_corresponding_directories(cwd):
                found.append(("the working directory", context.cwd, cwd))
            differences.append(found)
        if all(differences):
            raise Miss(format_differences(min(differences, key=len)))
        candidates = [c for c, found in zip(candidates, differences, strict=True) if not found]
        if len(candidates) > 1:
            # Credentials and session ids need not be equal, but equal ones identify the requester.
            same_key = [
                c for c in candidates if comparer.has_same_credentials(c.context.head, head)
            ]
            candidates = same_key or candidates
            candidates = [c for c in candidates if c.context.session_id == session_id] or candidates
            candidates = _resolve_directory_tie(candidates, cwd)
        if recording.hidden.is_version_1:
            self._check_unverified_values(candidates)
        return candidates

    def _check_unverified_values(self, candidates: list[Candidate]) -> None:
        """Version 1 does not tell hidden values apart, so it may have merged different requests."""
        values = {value for c in candidates for value in _describe_unverified_values(c)}
        if values and len({r.exchange.session_id for c in candidates for r in c.responses}) > 1:
            raise Miss(
                "several sessions made this request, with a hidden value that format version 1"
                " cannot compare: record again"
            )
        for value in sorted(values - self._reported_values):
            self._reported_values.add(value)
            _logger.warning(
                "inferwire replay: format version 1 does not store the value of %s, so any value"
                " matches and the response may be for another one: record again",
                escape_unprintable(value),
            )


class Dispenser:
    """Hands out each response once, in recorded order, or with `repeat` over and over."""

    def __init__(self, ledger: Ledger, repeat: bool) -> None:
        self._ledger = ledger
        self._repeat = repeat
        # By the index of the first response of each candidate.
        self._next_positions: collections.Counter[int] = collections.Counter()
        self._repeat_counts: collections.Counter[int] = collections.Counter()
        self._last_served: collections.OrderedDict[tuple[int, str], RecordedResponse] = (
            collections.OrderedDict()
        )
        self.recorded_runtimes: set[int] = set()  # Those whose responses were served here.

    def claim_response(
        self, candidates: list[Candidate], invocation_id: str | None
    ) -> tuple[RecordedResponse, bool]:
        """Return the next response, and whether this is a retry of a request that it failed."""
        group = candidates[0].responses[0].index
        attempt = (group, invocation_id or "")
        if invocation_id and (previous := self._last_served.get(attempt)) and previous.has_failed:
            return previous, True
        with self._ledger.synchronize():
            unused = filter(None, map(self._find_unused_response, candidates))
            if response := min(unused, key=_get_index, default=None):
                self._ledger.add_entry(served=response.index)
        if response is None:
            responses = sorted((r for c in candidates for r in c.responses), key=_get_index)
            if not (self._repeat or responses[0].is_catalog):
                raise Miss(
                    "no recorded request matches this one: it was recorded"
                    f" {len(responses)} time(s), and each response has been served."
                    " To serve them again, use --repeat (INFERWIRE_REPEAT=1)"
                )
            response = responses[self._repeat_counts[group] % len(responses)]
            self._repeat_counts[group] += 1
        self._last_served[attempt] = response
        if len(self._last_served) > _MAX_TRACKED_ATTEMPTS:
            self._last_served.popitem(last=False)
        if not response.is_catalog:  # Any runtime's copy of it may be served.
            self.recorded_runtimes.add(response.exchange.runtime)
        return response, False

    def _find_unused_response(self, candidate: Candidate) -> RecordedResponse | None:
        responses, group = candidate.responses, candidate.responses[0].index
        while (position := self._next_positions[group]) < len(responses):
            if responses[position].index not in self._ledger.served:
                return responses[position]
            self._next_positions[group] += 1
        return None


def _get_index(response: RecordedResponse) -> int:
    return response.index


def _split_path(path: str) -> list[str]:
    """Return the components of `path`, the last first."""
    return re.split(r"[/\\]", path)[::-1]


def _find_most_similar_paths(paths: Collection[str], path: str) -> set[str]:
    """Return those of `paths` that share the most trailing components with `path`."""
    components = _split_path(path)
    lengths = {p: count_common_prefix(components, _split_path(p)) for p in paths}
    longest = max(lengths.values(), default=0)
    return {p for p in paths if lengths[p] == longest}


def _resolve_directory_tie(candidates: list[Candidate], cwd: str | None) -> list[Candidate]:
    """Temporary directories are interchangeable, and directories with meaningful names are not."""
    directories = {c.context.cwd for c in candidates if c.context.cwd}
    paths = [_split_path(directory) for directory in directories]
    depth = min((count_common_prefix(paths[0], path) for path in paths), default=0)
    if len(paths) < 2 or not all(
        re.fullmatch(r"(?!te?mp)[a-z_-]+", "".join(p[depth : depth + 1])) for p in paths
    ):
        return candidates
    # A project's root may be renamed. Its subdirectories would have kept their names.
    root = min(directories, key=len)
    if all(re.match(rf"{re.escape(root)}([/\\]|$)", directory) for directory in directories):
        return [c for c in candidates if c.context.cwd == root]
    raise Miss(
        f"this request was recorded in {' and '.join(sorted(directories))}, and the working"
        f" directory {cwd} corresponds to neither"
    )


def _describe_unverified_values(candidate: Candidate) -> set[str]:
    """Name the values, other than credentials, for which a version 1 trace has only REDACTED."""
    head = candidate.context.head
    names = re.findall(rf"([^/?&=]*)=?{REDACTED}", head.url)
    names += [name for name, values in head.headers if REDACTED in values]
    descriptions = {name or "a URL component" for name in names if not is_credential_name(name)}
    return descriptions | ({"a part of the body"} if UNVERIFIED in candidate.bindings else set())
