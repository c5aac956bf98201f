"""Finds and runs the package managers and compilers that an install needs."""

import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

import click

from ..errors import InferwireError
from ..text import escape_unprintable

_MAX_OUTPUT_LINES = 12


class MissingToolchain(InferwireError):
    """A program is not installed, or is too old. The message says what to install."""


def find_program(program: str, *, needed_by: str, install: str) -> str:
    path = shutil.which(program)
    if path is None:
        raise MissingToolchain(f"{needed_by} needs {program}, which is not on PATH: {install}")
    return path


def run_tool(
    *command: str | Path, cwd: Path | None = None, environment: Mapping[str, str] | None = None
) -> str:
    """Run `command` and return its output. On failure, raise InferwireError with its last lines."""
    done = subprocess.run(
        command,
        cwd=cwd,
        env={**os.environ, **(environment or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode:
        lines = click.unstyle(done.stdout).strip().splitlines()[-_MAX_OUTPUT_LINES:]
        summary = f"{Path(command[0]).name} exited with status {done.returncode}."
        raise InferwireError("\n  ".join([summary, *map(escape_unprintable, lines)]))
    return done.stdout


def run_npm_install(npm: str, directory: Path, *arguments: str) -> None:
    # Without a manifest here, npm would install into whichever parent directory has one.
    (directory / "package.json").write_text('{"private": true}', encoding="utf-8")
    run_tool(
        npm, "install", "--ignore-scripts", "--no-audit", "--no-fund", *arguments, cwd=directory
    )
