"""Writes and reads a benchmark result as JSON."""

from pathlib import Path

import attrs

from ..reports import stored
from .results import BenchResult

FORMAT = "inferwire-bench"
VERSION = 1


def render_result(result: BenchResult) -> str:
    return stored.dump_result(FORMAT, VERSION, attrs.asdict(result))


def read_result(path: Path) -> BenchResult:
    return stored.load_result(path, {FORMAT: BenchResult}, VERSION)
