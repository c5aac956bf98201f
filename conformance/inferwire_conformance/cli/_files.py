"""The files that the commands of the suite read and write."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import click

from inferwire.errors import InferwireError
from inferwire.files import check_writable, replace_file

from ..reports.terminal import Terminal, discard_output

STDOUT = Path("-")
INPUT = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT = click.Path(dir_okay=False, readable=False, writable=True, allow_dash=True, path_type=Path)


def validate_output_paths(
    paths: Iterable[Path | None], *, inputs: Iterable[Path | None] = ()
) -> None:
    """Create the parent directories of `paths`, and check that each file can be replaced.

    Raises UsageError if a file is in `paths` twice, or is also in `inputs`.
    """
    seen = [path for path in inputs if path]
    for path in filter(None, paths):
        if any(_is_same_file(path, other) for other in seen):
            raise click.UsageError(f"{path} is named twice, so one use would overwrite the other")
        seen.append(path)
        if path != STDOUT:
            with contextlib.suppress(OSError):  # check_writable reports it.
                path.parent.mkdir(parents=True, exist_ok=True)
            check_writable(path)


def _is_same_file(first: Path, second: Path) -> bool:
    if first.exists() and second.exists():
        return first.samefile(second) and not first.is_char_device()
    return os.path.realpath(first) == os.path.realpath(second)


def open_terminal(output_paths: Iterable[Path | None]) -> Terminal:
    """Return a terminal on stdout, or on stderr if one of `output_paths` is stdout."""
    return Terminal(stderr=bool({STDOUT, Path("/dev/stdout")}.intersection(output_paths)))


def write_outputs(*outputs: tuple[Path | None, Callable[[], str]]) -> None:
    """Atomically replace each path, if given, with the result of its function.

    If one cannot be written, the others still are, and then InferwireError is raised.
    """
    messages = []
    for path, render in outputs:
        try:
            with contextlib.suppress(BrokenPipeError):
                if path == STDOUT:
                    _write_stdout(render())
                elif path:
                    replace_file(path, render())
        except InferwireError as error:
            messages.append(str(error))
    if messages:
        raise InferwireError("; ".join(messages))


def _write_stdout(text: str) -> None:
    try:
        click.echo(text.encode(), nl=False)
    except OSError as error:
        discard_output(sys.stdout)
        if not isinstance(error, BrokenPipeError):
            raise InferwireError(f"cannot write to stdout: {error.strerror}") from None
