"""`inferwire trace`."""

import contextlib
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

import click

from inferwire.files import open_replacement

from ..reports.terminal import ignore_broken_pipe
from ..timeline.content import ContentStore
from ..timeline.page import render_timeline
from ..timeline.summary import render_json, summarize_trace
from ..timeline.terminal import render_lines
from ._files import OUTPUT, STDOUT, validate_output_paths


@click.command("trace")
@click.argument("path", metavar="FILE", type=click.Path(path_type=Path))
@click.option(
    "--content",
    is_flag=True,
    help="Show each call's new messages, tool calls and answer, and where its prefix changed.",
)
@click.option("--strict", is_flag=True, help="Exit with status 1 on a broken SHOULD too.")
@click.option("--json", "json_path", type=OUTPUT, help="Write the summary as JSON; - is stdout.")
@click.option("--html", "html_path", type=OUTPUT, help="Write an HTML page with a timeline.")
@click.option("-q", "--quiet", is_flag=True, help="Print only the broken rules and the totals.")
def command(
    path: Path,
    content: bool,
    strict: bool,
    json_path: Path | None,
    html_path: Path | None,
    quiet: bool,
) -> None:
    """Check a trace against SPEC.md, and show each model call with its timing and token usage.

    FILE comes from `tap`, `serve --record` or `conform --trace`.

    Exit status: 0 passed, 1 the runtime or the provider broke a MUST, 2 FILE could not be read.
    """
    validate_output_paths([json_path, html_path], inputs=[path])
    is_stdout_taken = not {STDOUT, Path("/dev/stdout")}.isdisjoint((json_path, html_path))
    terminal = sys.stderr if is_stdout_taken else sys.stdout
    with contextlib.ExitStack() as stack:
        store = ContentStore(stack.enter_context(tempfile.TemporaryFile())) if content else None
        summary = summarize_trace(path, store)
        for output_path, render in ((json_path, render_json), (html_path, render_timeline)):
            if output_path:
                _write_report(output_path, render(summary, store), is_private=content)
        with ignore_broken_pipe(terminal):
            for line in render_lines(summary, store, tree=not (quiet or is_stdout_taken)):
                encoded = line.encode(terminal.encoding, "backslashreplace")
                click.echo(encoded.decode(terminal.encoding), err=is_stdout_taken)
    sys.exit(1 if summary.has_failed(strict=strict) else 0)


def _write_report(path: Path, parts: Iterable[str], *, is_private: bool) -> None:
    """Write `parts` one at a time. Like a trace, a new private file is for its owner only."""
    if path == STDOUT:
        with ignore_broken_pipe(sys.stdout):
            for part in parts:
                click.echo(part.encode(), nl=False)
        return
    mode = 0o600 if is_private else 0o666
    with contextlib.suppress(BrokenPipeError), open_replacement(path, mode=mode) as file:
        file.writelines(part.encode() for part in parts)
