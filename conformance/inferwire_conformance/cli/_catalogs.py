"""The catalogs of the commands that test a provider."""

from .. import parity
from ..catalog import Catalog
from ..reports.terminal import Terminal
from . import conform


def make_catalogs() -> list[Catalog]:
    """Return the catalog of `conform`, and then that of `parity`."""
    return [conform.make_catalog(), parity.make_catalog(progress=Terminal(stderr=True).print_line)]
