"""The options that `inferwire serve` and `inferwire-runtime` share."""

import contextlib
import logging
import os
import pkgutil
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import attrs
import click

from .. import Exchange, Handler, InferwireError, Limits, forward
from ..descriptors import raise_descriptor_limit
from ..drivers.async_exchange import RecorderProtocol
from ..handlers.forwarding import upstream_override

_Command = TypeVar("_Command", bound=Callable[..., Any])

_OPTIONS = (
    click.option("--handler", metavar="MODULE:NAME", help="Handler to use instead of forwarding."),
    click.option("--record", metavar="FILE", help="Write a trace. It holds prompts and answers."),
    click.option("--overwrite", is_flag=True, help="Let --record replace an existing file."),
    click.option("--replay", metavar="FILE", help="Answer from a trace, with no upstream."),
    click.option(
        "--ignore",
        metavar="REGEX",
        multiple=True,
        help="Text that --replay ignores when comparing requests. May be repeated.",
    ),
    click.option("--repeat", is_flag=True, help="Let --replay serve a response more than once."),
    click.option(
        "--on-miss",
        type=click.Choice(["refuse", "forward"], case_sensitive=False),
        default="refuse",
        show_default=True,
        help="What --replay does with a request that is not in the trace: refuse or forward.",
    ),
    click.option(
        "--run-id",
        metavar="ID",
        help="Providers with the same ID share one --record file, or one --replay.",
    ),
    click.option(
        "--limit",
        metavar="NAME=NUMBER",
        multiple=True,
        help=f"Change a limit. May be repeated. Names: {', '.join(attrs.fields_dict(Limits))}.",
    ),
    click.option(
        "--log-level",
        type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
        default="info",
        show_default=True,
        help="Log verbosity on stderr. debug logs every request.",
    ),
)


def provider_options(command: _Command) -> _Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@contextlib.contextmanager
def configure_provider(
    *,
    handler: str | None = None,
    record: str | None = None,
    overwrite: bool = False,
    replay: str | None = None,
    ignore: Sequence[str] = (),
    repeat: bool = False,
    on_miss: str = "refuse",
    run_id: str | None = None,
    limit: Sequence[str] = (),
    log_level: str = "info",
    starts_runtime: bool = False,
) -> Iterator[tuple[Handler, Limits, RecorderProtocol | None]]:
    """Turn the options into a handler, limits and a recorder.

    `starts_runtime` means that an application started this process as its runtime. The application
    then identifies the run, and `os.environ` is prepared for the real runtime.
    """
    replay_options = {"--ignore": ignore, "--repeat": repeat, "--on-miss": on_miss != "refuse"}
    for option, value in replay_options.items():
        # With --record they are allowed, so that one configuration serves both runs.
        if value and replay is None and record is None:
            raise InferwireError(f"{option} needs --replay")
    if record and replay and os.path.realpath(record) == os.path.realpath(replay):
        raise InferwireError("--record and --replay name the same file")
    logging.basicConfig(format="%(asctime)s %(name)s %(levelname)s %(message)s")
    logging.getLogger("inferwire").setLevel(log_level.upper())
    raise_descriptor_limit()
    limits = _parse_limits(limit)
    selected_handler = forward if handler is None else _load_handler(handler)
    if record is None and replay is None:
        yield selected_handler, limits, None
        return
    # Imported here, to keep the start fast without these options.
    from ..handlers import replay as replay_module
    from ..traces.recorder import Recorder

    if starts_runtime:
        run_id = run_id or _identify_application()
        with contextlib.suppress(InferwireError):  # Search results are also filtered when compared.
            os.environ.update(replay_module.make_search_exclusion(filter(None, (record, replay))))
    player = recorder = None
    if replay is not None:
        fallback = _override_upstream(forward, None) if on_miss == "forward" else None
        player = replay_module.replay(
            replay, ignore, repeat=repeat, fallback=fallback, run_id=run_id
        )
        selected_handler = _override_upstream(selected_handler, player)
    with contextlib.ExitStack() as stack:
        if record is not None:
            recorder = stack.enter_context(Recorder.open(record, overwrite, run_id=run_id))
            if handler is not None:
                recorder.note_handler()
        yield selected_handler, limits, recorder
    if player:
        player.finish()


def _override_upstream(handler: Handler, upstream: Handler | None) -> Handler:
    """Wrap `handler` so that `forward` calls `upstream`, or the real upstream if that is None."""

    async def handle(exchange: Exchange) -> None:
        token = upstream_override.set(upstream)
        try:
            await handler(exchange)
        finally:
            upstream_override.reset(token)

    return handle


def _identify_application() -> str | None:
    """Return an id of the process that started this one."""
    import psutil

    with contextlib.suppress(psutil.Error):
        arguments = sys.argv[1:]
        for process in psutil.Process().parents():
            # A wrapper script passes the application's arguments on.
            if not (arguments and process.cmdline()[-len(arguments) :] == arguments):
                return f"{process.pid} {process.create_time()}"
    return None


def _parse_limits(settings: Sequence[str]) -> Limits:
    fields = attrs.fields_dict(Limits)
    limits = Limits()
    for setting in settings:
        name, _, number = setting.partition("=")
        name = name.strip().lower().replace("-", "_")
        if name not in fields:
            raise InferwireError(f"there is no limit {name!r}: choose from {', '.join(fields)}")
        kind: Any = fields[name].type
        try:
            limits = attrs.evolve(limits, **{name: kind(number)})
        except ValueError:
            expected = "whole number" if kind is int else "number"
            raise InferwireError(f"the limit {name} must be a {expected} above zero") from None
    return limits


def _load_handler(name: str) -> Handler:
    sys.path.insert(0, os.getcwd())
    try:
        handler: Handler = pkgutil.resolve_name(name)
    except Exception as error:  # Importing runs the user's code.
        cause = f"{type(error).__name__}: {error}"
        raise InferwireError(f"cannot load the handler {name!r} ({cause})") from None
    if not callable(handler):
        raise InferwireError(f"the handler {name!r} is not a function: name one as MODULE:NAME")
    return handler
