import os
import subprocess
import sys
from typing import IO, Any

import click
import trio

from .link import SoakFailure, require_descriptors
from .run import Settings, Soak


@click.command(context_settings={"show_default": True})
@click.option("--exchanges", type=click.IntRange(1, 10_000_000), default=200_000)
@click.option("--at-once", "concurrency", type=click.IntRange(1, 5_000), default=2_000)
@click.option(
    "--rounds", type=click.IntRange(2), default=10, help="The gauges are read after each."
)
@click.option("--seed", default=1)
@click.option("--handler", metavar="MODULE:NAME", default="inferwire:forward")
@click.option("--log", type=click.File("wb"), default=os.devnull, help="The provider's stderr.")
@click.option("--unread-stderr", is_flag=True, help="Make it a pipe that nobody reads, instead.")
@click.option("--record", metavar="FILE", help="Let the provider write a trace.")
def main(log: IO[bytes], unread_stderr: bool, **settings: Any) -> None:
    """Soak the reference provider on loopback. Exits with 1 at its first fault."""
    require_descriptors(
        3 * settings["concurrency"] + 1024
    )  # A connection may outlast its exchange.
    try:
        trio.run(
            Soak(Settings(**settings), click.echo).run, subprocess.PIPE if unread_stderr else log
        )
    except* SoakFailure as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        click.echo(f"failed: {error}", err=True)
        sys.exit(1)


main()
