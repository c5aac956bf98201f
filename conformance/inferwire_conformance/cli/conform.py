"""`inferwire conform`."""

from typing import Any

import click

from ..cases import get_all_cases
from ..catalog import Catalog
from ..harness import run_suite
from ._check import check_options, run_check


def make_catalog() -> Catalog:
    return Catalog("conform", get_all_cases(), lambda: run_suite)


@click.command("conform")
@check_options
def command(**options: Any) -> None:
    """Test a provider against SPEC.md.

    The provider is an official SDK, a COMMAND that connects to the HOST:PORT in
    $INFERWIRE_RUNTIME, or else the reference. A case that runs alone shows its complete trace.

    \b
    inferwire conform --sdk node --html report.html
    inferwire conform --baseline known.txt -- ./my-provider

    Exit status: 0 passed, 1 a rule was broken, 2 the suite could not run or could not tell.
    """
    run_check(make_catalog(), **options)
