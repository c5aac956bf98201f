"""Renders a summary as a self-contained HTML page, with a bar for each attempt."""

import bisect
import re
from collections.abc import Iterator

from ..reports.pages import render_template
from . import formatting
from .content import ContentStore, Json
from .model import Attempt, Node
from .summary import Summary

# The total width of the shortened pauses, as a fraction of the time with a request open.
_MAX_PAUSE_FRACTION = 0.25


# Untrusted text is HTML-escaped, so it cannot match this.
_CONTENT_MARKER = re.compile(r"<!--content (\d+)-->")


def _render_call(call: Json) -> str:
    return render_template("timeline_content.html", call=call, formatting=formatting)


def render_timeline(summary: Summary, store: ContentStore | None) -> Iterator[str]:
    sessions = [(session, TimeAxis(session)) for session in summary.sessions]
    page = render_template(
        "timeline.html", summary=summary, sessions=sessions, store=store, formatting=formatting
    )
    yield from store.expand_markers(page, _CONTENT_MARKER, _render_call) if store else [page]


class TimeAxis:
    """Maps a session's times to horizontal positions from 0 to 100.

    Idle time between turns can be far longer than the turns, so long pauses are shortened.
    """

    def __init__(self, session: Node) -> None:
        intervals: list[list[float]] = []
        for start, end in sorted(
            (a.started, a.started + a.seconds) for a in _iter_attempts(session)
        ):
            if intervals and start <= intervals[-1][1]:
                intervals[-1][1] = max(intervals[-1][1], end)
            else:
                intervals.append([start, end])
        active_seconds = max(sum(end - start for start, end in intervals), 0.001)
        max_pause = active_seconds * _MAX_PAUSE_FRACTION / max(len(intervals) - 1, 4)

        self._starts = [start for start, _ in intervals]
        self._positions: list[float] = []
        self._shortened: list[tuple[float, float]] = []
        position, previous_end = 0.0, intervals[0][0]
        for start, end in intervals:
            pause = start - previous_end
            if pause > max(max_pause, 1.0):
                self._shortened.append((previous_end, start))
                pause = max_pause
            self._positions.append(position + pause)
            position, previous_end = position + pause + end - start, end
        self._length = max(position, 0.001)

    def get_position(self, time: float) -> float:
        """Return the position of `time`, at which a request must have been open."""
        index = max(bisect.bisect_right(self._starts, time) - 1, 0)
        position = self._positions[index] + time - self._starts[index]
        return min(100.0, 100 * position / self._length)

    def format_span(self, start: float, seconds: float) -> str:
        left = self.get_position(start)
        return f"left:{left:.2f}%;width:{self.get_position(start + seconds) - left:.2f}%"

    def iter_pauses(self) -> Iterator[tuple[str, float]]:
        """Yield the CSS position and the real duration of each shortened pause."""
        for start, end in self._shortened:
            yield (
                f"left:{self.get_position(start):.2f}%;right:{100 - self.get_position(end):.2f}%",
                end - start,
            )


def _iter_attempts(node: Node) -> Iterator[Attempt]:
    yield from node.attempts
    for child in node.children:
        yield from _iter_attempts(child)
