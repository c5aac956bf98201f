"""Explains the two ways of mixing asyncio with this library, which runs on trio."""

import traceback

import trio

from ..errors import InferwireError

ASYNCIO_IN_HANDLER = (
    "the handler used asyncio, but handlers run on trio: use trio or a library that supports it, "
    "such as httpx, or use `await trio.to_thread.run_sync(asyncio.run, coroutine)`"
)
_EVENT_LOOP_FUNCTIONS = {"get_running_loop", "get_event_loop"}


def require_trio() -> None:
    """Raise InferwireError unless the caller is a trio task."""
    if not trio.lowlevel.in_trio_task():
        raise InferwireError(
            "inferwire runs on trio, not asyncio: call it under trio.run, in a thread if need be. "
            "For an asyncio provider, see `inferwire vendor --with asyncio`"
        )


def is_caused_by_asyncio(error: BaseException) -> bool:
    """Return True if `error` was raised inside asyncio, or by a function that needs its loop."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if not isinstance(error, RuntimeError | TypeError) or error.__traceback__ is None:
        return False
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    in_asyncio = frame.f_globals.get("__name__", "").startswith("asyncio.")
    return in_asyncio or not _EVENT_LOOP_FUNCTIONS.isdisjoint(frame.f_code.co_names)
