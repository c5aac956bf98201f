"""`inferwire serve`."""

from functools import partial
from typing import Any

import click

from .. import serve
from ..output import unblock_standard_streams
from ..tasks import run_until_signal
from ._provider_options import configure_provider, provider_options


@click.command()
@click.option(
    "--connect",
    "address",
    metavar="HOST:PORT",
    envvar="INFERWIRE_RUNTIME",
    show_envvar=True,
    required=True,
    help="Where the runtime listens.",
)
@provider_options
def command(address: str, **options: Any) -> None:
    """Serve a runtime's model requests with the reference provider.

    Start it before the runtime's first session. If the runtime has a connection token, set
    COPILOT_CONNECTION_TOKEN. It runs until the runtime disconnects, Ctrl-C, SIGTERM or SIGHUP.
    """
    unblock_standard_streams()
    with configure_provider(**options) as (handler, limits, recorder):
        run_until_signal(partial(serve, address, handler, limits=limits, recorder=recorder))
