"""`inferwire vendor`."""

from pathlib import Path

import click

from ..vendoring.directory import VendoredDirectory
from ..vendoring.parts import PART_PATTERNS, describe_dependencies, read_core_files
from ._copying import check_option, check_or_update, directory_argument, force_option, load_manifest

_PART = click.Choice(list(PART_PATTERNS), case_sensitive=False)


@click.command("vendor")
@directory_argument
@click.option(
    "--with",
    "added",
    type=_PART,
    multiple=True,
    help="Add the asyncio driver, or the sans-IO forwarding rules. Repeat it for both.",
)
@click.option("--without", "removed", type=_PART, multiple=True, help="Remove a part.")
@check_option
@force_option
def command(
    directory: Path, added: tuple[str, ...], removed: tuple[str, ...], check: bool, force: bool
) -> None:
    """Copy the sans-IO core into your project.

    DIR becomes a package that imports under any name, and needs only attrs. Run this again to
    update it: it keeps its parts, and local edits and files of your own are never overwritten
    without --force.
    """
    if both := set(added) & set(removed):
        raise click.UsageError(f"--with and --without both name {min(both)}")
    recorded = load_manifest(directory, "core", check, force)
    parts = sorted({*(recorded.parts if recorded else ()), *added} - set(removed))
    copy = VendoredDirectory(directory, "core", read_core_files(parts), parts)
    check_or_update(copy, recorded, check, force)
    if not check:
        click.echo(describe_dependencies(parts))
