"""Runs one handler, so that its failure affects only its own exchange, and logs the outcome."""

import logging
import traceback

from ..core import Aborted, Cause
from ..credentials import redact_url
from ..forwarding import Failure, classify_exception
from ..text import escape_unprintable
from .async_exchange import AsyncExchange
from .body import RequestBody
from .exchange import Exchange, Handler
from .relay import Relay
from .trio_only import ASYNCIO_IN_HANDLER, is_caused_by_asyncio

logger = logging.getLogger("inferwire")

_ABORT_LEVELS = {Cause.DECLINED: logging.DEBUG, Cause.FAULT: logging.WARNING}


async def run_handler(handler: Handler, driver: AsyncExchange) -> None:
    request = driver.core.request
    body = RequestBody(driver)
    exchange = Exchange(Relay(driver), body, body, request.method, request.url, request.headers)
    _log_event(logging.DEBUG, driver, "started")
    try:
        with driver.cancel_scope:
            await handler(exchange)
    except (Exception, SystemExit) as error:
        failure = classify_exception(error, driver.requests)
        if failure.unexpected:
            if is_caused_by_asyncio(error):
                failure = Failure(ASYNCIO_IN_HANDLER, retryable=False)
            details = "".join(traceback.format_exception(error))
            _log_event(logging.ERROR, driver, failure.message, details)
        else:
            _log_event(logging.WARNING, driver, failure.message)
        driver.core.finalize(failure.message, failure.code, retryable=failure.retryable)
    else:
        if driver.core.finished:
            return
        _log_event(logging.WARNING, driver, "the handler did not end the response")
        driver.core.finalize()
    driver.flush()


def log_abort(driver: AsyncExchange, event: Aborted) -> None:
    text = f"{event.cause}: {event.reason}" if event.reason else event.cause
    _log_event(_ABORT_LEVELS.get(event.cause, logging.INFO), driver, text)


def _log_event(level: int, driver: AsyncExchange, text: str, details: str = "") -> None:
    if not logger.isEnabledFor(level):
        return
    request = driver.core.request
    identity = {
        "request": request.request_id,
        "session": request.session_id,
        "agent": request.agent_id,
        "parent": request.parent_agent_id,
        "invocation": request.agent_invocation_id,
        "interaction": request.interaction_type,
    }
    labels = " ".join(f"{name}={value}" for name, value in identity.items() if value is not None)
    line = escape_unprintable(
        f"{request.method} {redact_url(request.url)} [{labels}] {driver.redact(text)}"
    )
    if details:
        line += "\n" + escape_unprintable(driver.redact(details.rstrip()), keep="\n")
    logger.log(level, "%s", line)
