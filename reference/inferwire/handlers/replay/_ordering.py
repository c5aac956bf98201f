"""Keeps the recorded order of the concurrent requests and responses within a session.

What the runtime asks next depends on whether background work, such as a compaction, has finished.
A response is therefore held until everything that happened while it was pending in the recording
has happened again. A response that overlapped nothing is served at once.
"""

import bisect
import collections
from collections.abc import Sequence

import attrs
import trio

from ._responses import RecordedResponse

GRACE_SECONDS = 5  # How much later than in the recording an expected event may come.
# The runtime needs time to act on one event before the next. It writes files after a compaction.
_MAX_GAP_SECONDS = 0.25
_MAX_GAP_AFTER_COMPACTION_SECONDS = 1


@attrs.frozen
class _Event:
    time: float
    response: RecordedResponse
    is_end: bool
    has_happened: trio.Event = attrs.Factory(trio.Event)


class Scheduler:
    def __init__(self, responses: Sequence[RecordedResponse]) -> None:
        self._events = {
            response: (
                _Event(response.start_time, response, False),
                _Event(response.end_time, response, True),
            )
            for response in responses
        }
        self._timelines: collections.defaultdict[object, list[_Event]] = collections.defaultdict(
            list
        )
        for response, events in self._events.items():
            if response.exchange.session_id:
                self._timelines[_get_session(response)] += events
        for timeline in self._timelines.values():
            timeline.sort(key=_get_time)

    async def wait_for_turn(self, response: RecordedResponse) -> None:
        """Mark the request as made, and wait until `response` is due."""
        start, end = self._events[response]
        if start.has_happened.is_set():  # A retry or a repeat.
            return
        start.has_happened.set()
        timeline = self._timelines.get(_get_session(response), [])
        first = bisect.bisect_right(timeline, start.time, key=_get_time)
        if earlier := timeline[first : bisect.bisect_left(timeline, end.time, key=_get_time)]:
            for event in earlier:
                with trio.move_on_after(end.time - start.time + GRACE_SECONDS):
                    await event.has_happened.wait()
                if not event.has_happened.is_set():  # This run does something else.
                    return
            last = earlier[-1]
            is_compaction = last.is_end and "compaction" in str(
                last.response.exchange.interaction_type
            )
            max_gap = _MAX_GAP_AFTER_COMPACTION_SECONDS if is_compaction else _MAX_GAP_SECONDS
            await trio.sleep(min(end.time - last.time, max_gap))

    def mark_finished(self, response: RecordedResponse) -> None:
        self._events[response][1].has_happened.set()


def _get_session(response: RecordedResponse) -> object:
    return response.exchange.runtime, response.exchange.session_id


def _get_time(event: _Event) -> float:
    return event.time
