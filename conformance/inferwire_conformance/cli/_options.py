"""The options that the commands of the suite share."""

import shlex
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import attrs
import click

from .. import adapters
from ..harness import DEFAULT_JOBS
from ..providers import FEATURES

T = TypeVar("T", bound=attrs.AttrsInstance)
F = TypeVar("F", bound=Callable[..., Any])


def combine_options(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def add_options(function: F) -> F:
        for option in reversed(options):
            function = option(function)
        return function

    return add_options


def pop_fields(cls: type[T], options: dict[str, Any]) -> T:
    """Remove the fields of the attrs class `cls` from `options`, and return an instance of it."""
    return cls(**{field.name: options.pop(field.name) for field in attrs.fields(cls)})


run_options = combine_options(
    click.option(
        "--attach",
        type=click.Choice(["tcp", "stdio"]),
        default="tcp",
        show_default=True,
        help="A COMMAND connects to $INFERWIRE_RUNTIME, or spawns $INFERWIRE_RUNTIME_PATH.",
    ),
    click.option(
        "--with",
        "with_features",
        type=click.Choice(FEATURES),
        multiple=True,
        help="Declare that COMMAND has this feature.",
    ),
    click.option(
        "--without",
        "without_features",
        type=click.Choice(FEATURES),
        multiple=True,
        help="Skip this feature's cases.",
    ),
    click.option(
        "-j",
        "--jobs",
        type=click.IntRange(1, 64),
        metavar="N",
        default=DEFAULT_JOBS,
        show_default=True,
        help="Cases to run at once.",
    ),
    click.option(
        "--time-scale",
        type=click.FloatRange(0, 1000, min_open=True),
        metavar="FACTOR",
        default=1.0,
        show_default=True,
        help="Multiply every timeout, for a slow machine or provider.",
    ),
)

selection_options = combine_options(
    click.option(
        "--case",
        "cases",
        metavar="PATTERN",
        multiple=True,
        help="Run the cases with this id, in which * and ? match anything. Repeatable.",
    ),
    click.option(
        "--rule",
        "rules",
        metavar="PATTERN",
        multiple=True,
        help="Run the cases that check this rule. Repeatable.",
    ),
    click.option(
        "--exclude",
        metavar="PATTERN",
        multiple=True,
        help="Exclude the matching cases. Repeatable.",
    ),
    click.option("--spec", metavar="VERSION", help="Ignore cases and rules added after it."),
    click.option("--long", is_flag=True, help="Add the cases that need minutes or much memory."),
)


def parse_named_commands(texts: Iterable[str]) -> dict[str, list[str]]:
    """Return the argument list of each `--command NAME=COMMAND`, by name."""
    commands = {}
    for text in texts:
        name, _, line = text.partition("=")
        try:
            words = shlex.split(line)
        except ValueError as error:
            raise click.UsageError(f"--command {text!r}: {error}") from None
        if not (name and words):
            raise click.UsageError(f"--command takes NAME=COMMAND, not {text!r}")
        if name in commands or name in adapters.NAMES:
            raise click.UsageError(f"--command needs a unique name, and {name!r} is taken")
        commands[name] = words
    return commands
