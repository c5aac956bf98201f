"""`inferwire parity`."""

from typing import Any

import click

from ..parity import make_catalog
from ._check import check_options, run_check


@click.command("parity")
@click.option(
    "--runtime",
    metavar="PATH_OR_VERSION",
    help="The runtime: an executable, a version, or latest. Default: the version in SPEC.md.",
)
@check_options
def command(runtime: str | None, **options: Any) -> None:
    """Compare a provider with the real runtime's own HTTP client.

    Each scenario runs twice on the real runtime, offline: alone, and through the provider. The
    provider is an official SDK, a COMMAND that connects to the HOST:PORT in $INFERWIRE_RUNTIME, or
    else the reference. The first run downloads the runtime with npm.

    \b
    inferwire parity --sdk node --html report.html
    inferwire parity --runtime latest

    Exit status: 0 passed, 1 a rule was broken, 2 could not run, or the runtime has drifted.
    """
    run_check(make_catalog(runtime, lambda line: click.echo(line, err=True)), **options)
