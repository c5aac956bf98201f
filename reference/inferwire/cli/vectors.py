"""`inferwire vectors`."""

from pathlib import Path

import click

from ..vendoring.directory import VendoredDirectory
from ..vendoring.vectors import read_vector_files
from ._copying import check_option, check_or_update, directory_argument, force_option, load_manifest


@click.command("vectors")
@directory_argument
@check_option
@force_option
def command(directory: Path, check: bool, force: bool) -> None:
    """Export the test vectors for ports of the core.

    DIR gets JSON files of inputs with the expected events, output and errors, and run.py, which
    runs them against a vendored copy: python DIR/run.py PACKAGE
    """
    recorded = load_manifest(directory, "vectors", check, force)
    copy = VendoredDirectory(directory, "vectors", read_vector_files())
    check_or_update(copy, recorded, check, force)
