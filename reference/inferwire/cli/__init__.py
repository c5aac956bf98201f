"""The command line. Each module here defines `command`, and is imported only to run it."""

import os
import pkgutil
from typing import Any

import click

from ..core import __version__
from ..errors import InferwireError

_BUILT_IN_COMMANDS = ("serve", "tap", "vectors", "vendor")


class CommandError(click.ClickException):
    exit_code = 2


def _find_entry_points() -> dict[str, str]:
    """Return the `MODULE:NAME` of each command that another package adds, by command name."""
    from importlib.metadata import entry_points  # Slow to import; built-in commands skip it.

    return {entry.name: entry.value for entry in entry_points(group="inferwire.commands")}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*_BUILT_IN_COMMANDS, *_find_entry_points()})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        target: str | None = f"{__name__}.{cmd_name}:command"
        if cmd_name not in _BUILT_IN_COMMANDS:
            target = _find_entry_points().get(cmd_name)
        command: click.Command | None = pkgutil.resolve_name(target) if target else None
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Wrap each command's first sentence. click would truncate it to one line."""
        commands = ((name, self.get_command(ctx, name)) for name in self.list_commands(ctx))
        rows = [(name, command.get_short_help_str(200)) for name, command in commands if command]
        with formatter.section("Commands"):
            formatter.write_dl(rows)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(130)  # click's default, 1, means a rule violation here.
        except BrokenPipeError:
            # The reader of stdout has closed it. Python's final flush must not fail too.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            ctx.exit(141)
        except (InferwireError, OSError) as error:
            raise CommandError(str(error)) from error


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="inferwire")
def main() -> None:
    """Serve, test and compare providers of the Copilot runtime's llmInference protocol.

    Exit status: 0 passed, 1 a rule was broken, 2 wrong usage or the check could not run.
    """
