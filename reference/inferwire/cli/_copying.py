"""The implementation that the `vendor` and `vectors` commands share."""

from pathlib import Path

import click

from ..errors import InferwireError
from ..vendoring.directory import Manifest, VendoredDirectory, read_manifest

directory_argument = click.argument(
    "directory", metavar="DIR", type=click.Path(file_okay=False, path_type=Path)
)
check_option = click.option(
    "--check", is_flag=True, help="Write nothing. Exit with 1 if DIR is out of date or edited."
)
force_option = click.option(
    "--force", is_flag=True, help="Overwrite local edits and files in the way."
)


def load_manifest(directory: Path, contents: str, check: bool, force: bool) -> Manifest | None:
    """Return the manifest of `directory`. With `force`, an unusable one counts as absent."""
    if check and force:
        raise click.UsageError("--check writes nothing, so it does not go with --force")
    try:
        return read_manifest(directory, contents)
    except InferwireError:
        if force:
            return None
        raise


def check_or_update(
    copy: VendoredDirectory, recorded: Manifest | None, check: bool, force: bool
) -> None:
    """Update `copy` or, with `check`, exit with 1 unless it is current. Print the outcome."""
    directory, manifest = copy.directory, copy.shipped
    shipped = f"inferwire {manifest.version} (checksum {manifest.checksum[:12]})"
    if manifest.parts:
        shipped += f" with {' and '.join(manifest.parts)}"
    if not check:
        copy.update(recorded, force=force)
        click.echo(f"{directory} now holds the {manifest.contents} of {shipped}")
        return
    status = copy.get_status(recorded)
    if status.edits:
        click.echo(f"{directory} has local edits: {', '.join(status.edits)}")
    if not status.current:
        click.echo(
            f"{directory} is not current: it is from {status.version}, and this is {shipped}"
        )
    if status.edits or not status.current:
        raise SystemExit(1)
    click.echo(f"{directory} is current, and has no local edits: {shipped}")
