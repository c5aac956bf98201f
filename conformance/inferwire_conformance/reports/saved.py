"""The JSON that `conform`, `parity` and `compare` write."""

from collections.abc import Iterable
from pathlib import Path

import msgspec

from inferwire.errors import InferwireError

from ..catalog import Selectable
from ..rules import SPEC_VERSION
from ..selection import is_long
from . import stored
from .matrix import Comparison
from .model import Report

VERSION = 1
_TYPES_BY_FORMAT: dict[str, type[Report | Comparison]] = {
    "inferwire-conform": Report,
    "inferwire-parity": Report,
    "inferwire-compare": Comparison,
}


def render_result(result: Report | Comparison) -> str:
    fields = msgspec.to_builtins(result)
    if isinstance(result, Comparison):
        command = "compare"
    elif result.cases:
        command = "conform"
        del fields["scenarios"], fields["parity_arguments"]
    else:
        command = "parity"
        del fields["cases"]
    return stored.dump_result(f"inferwire-{command}", VERSION, fields)


def render_case_list(command: str, cases: Iterable[Selectable]) -> str:
    """Return the JSON of `--list` for `command`, which is "conform" or "parity"."""
    entries = [
        {
            "id": case.id,
            "title": case.title,
            "rules": case.rules,
            "since": case.since,
            "needs": sorted(case.needs),
            "long": is_long(case),
        }
        for case in cases
    ]
    key = "cases" if command == "conform" else "scenarios"
    fields = {"spec_version": SPEC_VERSION, key: entries}
    return stored.dump_result(f"inferwire-{command}-list", VERSION, fields)


def read_comparison(path: Path) -> Comparison:
    """Read any of the formats. A single report becomes a comparison with one provider."""
    result = stored.load_result(path, _TYPES_BY_FORMAT, VERSION)
    comparison = Comparison((result,)) if isinstance(result, Report) else result
    if not (comparison.providers and all(report.outcomes for report in comparison.providers)):
        raise InferwireError(f"{path} is damaged: it has no provider, or one without cases")
    return comparison
