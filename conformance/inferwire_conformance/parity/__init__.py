"""A differential test: the real runtime alone, against the same runtime with a provider."""

import functools

from inferwire.runtime.cache import Progress, ignore_progress
from inferwire.runtime.install import RUNTIME_VERSION, resolve_runtime

from ..catalog import Catalog, Runner
from .runner import run_scenarios
from .scenarios import SCENARIOS

__all__ = ["SCENARIOS", "make_catalog"]


def make_catalog(runtime: str | None = None, progress: Progress = ignore_progress) -> Catalog:
    """Return the scenarios, to run on `runtime`: a version, a path, or None for SPEC.md's."""

    def prepare_runner() -> Runner:
        installed = resolve_runtime(runtime or RUNTIME_VERSION, progress=progress)
        return functools.partial(run_scenarios, installed)

    return Catalog("parity", SCENARIOS, prepare_runner, ("--runtime", runtime) if runtime else ())
