"""Reads the source files of a local checkout, and never writes to it."""

import fnmatch
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from inferwire.errors import InferwireError
from inferwire.runtime.toolchain import run_tool

_GENERATED = (".git", "target", "node_modules", "__pycache__", "*venv", ".*_cache", "*.egg-info")


def _find_generated(names: list[str]) -> set[str]:
    return {name for pattern in _GENERATED for name in fnmatch.filter(names, pattern)}


def iterate_contents(checkout: Path) -> Iterator[bytes]:
    """Yield the path and the content of each source file, in a stable order."""
    for directory, subdirectories, names in os.walk(checkout):
        subdirectories[:] = sorted({*subdirectories} - _find_generated(subdirectories))
        for path in (Path(directory, name) for name in sorted(names)):
            if path.is_file():
                yield bytes(path)
                yield path.read_bytes()


def copy_sources(checkout: Path, target: Path) -> None:
    """Replace `target` with a copy of `checkout` that has no build output."""
    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(
        checkout,
        target,
        ignore=lambda _, names: _find_generated(names),
        ignore_dangling_symlinks=True,
    )
    shutil.rmtree(target / "build", ignore_errors=True)  # setuptools reuses it by timestamp.


def describe_checkout(checkout: Path) -> str:
    """Return a version label such as "checkout of v1.0.34", or "checkout" outside git."""
    try:
        revision = run_tool("git", "describe", "--tags", "--always", cwd=checkout)
    except (InferwireError, OSError):
        return "checkout"
    return f"checkout of {revision.split()[-1].rpartition('/')[2]}"
