"""`inferwire tap`."""

import logging
import os
import sys

import click
import trio

from ..errors import unwrap_exception_group
from ..output import unblock_standard_streams
from ..provider import split_address
from ..runtime.tap import tap_stdio, tap_tcp
from ..tasks import run_until_signal
from ..traces.recorder import Recorder


@click.command("tap", context_settings={"allow_interspersed_args": False})
@click.argument("program", metavar="[-- RUNTIME...]", nargs=-1)
@click.option(
    "--record", metavar="FILE", required=True, help="The trace to write. It holds prompts."
)
@click.option("--overwrite", is_flag=True, help="Replace FILE if it exists.")
@click.option("--connect", metavar="HOST:PORT", help="Where the runtime listens.")
@click.option("--listen", metavar="[HOST:]PORT", help="Default: a free port of 127.0.0.1.")
def command(
    program: tuple[str, ...], record: str, overwrite: bool, connect: str | None, listen: str | None
) -> None:
    """Record the traffic between a runtime and any provider, without changing it.

    With --connect, the tap prints an address to give the SDK in place of the runtime's, and runs
    until a stop signal. With RUNTIME, it runs that command, relays stdin and stdout, and
    exits with its status.

    \b
    inferwire tap --record run.jsonl --connect 127.0.0.1:4321 --listen 4322
    inferwire tap --record run.jsonl -- copilot-runtime --headless --stdio
    """
    if bool(program) == bool(connect):
        raise click.UsageError("give either --connect or a RUNTIME command")
    if program and listen:
        raise click.UsageError("--listen requires --connect")
    if program and os.name != "posix":
        raise click.UsageError("a tap on stdio needs a POSIX system: use --connect")
    addresses = (split_address(connect), _parse_listen_address(listen or "0")) if connect else None
    unblock_standard_streams()
    logging.basicConfig(format="inferwire tap: %(message)s")
    with Recorder.open(record, overwrite=overwrite) as recorder, unwrap_exception_group():
        if addresses:
            run_until_signal(lambda: tap_tcp(recorder, *addresses, _print_address))
            return
        status = trio.run(tap_stdio, recorder, program)
    sys.exit(status)


def _parse_listen_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not (port.isdecimal() and len(port) <= 5 and int(port) < 65536):
        raise click.UsageError(f"--listen needs [HOST:]PORT, not {address!r}")
    return host.strip("[]") or "127.0.0.1", int(port)


def _print_address(host: str, port: int) -> None:
    click.echo(f"Listening on {f'[{host}]' if ':' in host else host}:{port}")
