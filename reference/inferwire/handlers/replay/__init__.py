"""Answers requests from a recording."""

import re
from collections.abc import Iterable

from ...drivers.exchange import Handler
from ...errors import InferwireError
from ...files import StrPath
from ._handler import Replay, ReplayReport
from ._ledger import Ledger, get_ledger_path, remove_expired_ledgers
from ._recording import Recording
from ._search_exclusion import make_search_exclusion

__all__ = [
    "Replay",
    "ReplayReport",
    "finish_replay",
    "make_search_exclusion",
    "read_replay_report",
    "replay",
]


def replay(
    path: StrPath,
    ignore: Iterable[str | re.Pattern[str]] = (),
    *,
    repeat: bool = False,
    fallback: Handler | None = None,
    run_id: str | None = None,
) -> Replay:
    """Return a handler that serves the trace at `path`, and refuses every other request.

    Args:
        path: The recording.
        ignore: Regular expressions for text, or whole header names, that are not compared.
        repeat: Serve a request's responses again once all of them have been served.
        fallback: The handler for an HTTP request that is not in the recording. WebSockets are
            then refused, which makes the runtime use HTTP.
        run_id: Replays with the same id, in any process, serve each response once between them.

    Raises:
        InferwireError: The trace cannot be read, or a pattern is invalid.
    """
    patterns = []
    for pattern in [ignore] if isinstance(ignore, str | re.Pattern) else ignore:
        try:
            patterns.append(re.compile(pattern))
        except re.error as error:
            raise InferwireError(f"cannot ignore {pattern!r}: {error}") from None
    recording, ledger_path = Recording(path, patterns), None
    if run_id:
        remove_expired_ledgers()
        ledger_path = get_ledger_path(path, recording.header, run_id)
    return Replay(recording, Ledger(ledger_path), repeat, fallback)


def read_replay_report(path: StrPath, run_id: str) -> ReplayReport:
    """Return the outcome so far of the replays of `path` with this `run_id`, in any process."""
    return replay(path, run_id=run_id).get_report()


def finish_replay(path: StrPath, run_id: str) -> ReplayReport:
    """Like `read_replay_report`, and then delete the run's shared state."""
    handler = replay(path, run_id=run_id)
    try:
        return handler.get_report()
    finally:
        handler.delete_shared_state()
