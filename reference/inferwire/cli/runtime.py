"""`inferwire-runtime`: the executable that an application configures as its runtime."""

import os
import re
import shutil
import sys
from typing import Any

import click
import trio

from ..core import __version__
from ..errors import InferwireError
from ..output import unblock_standard_streams
from ..runtime.proxy import RuntimeProxy, is_server_mode
from . import CommandError
from ._provider_options import configure_provider, provider_options

_PREFIX = "INFERWIRE"
_RUNTIME_PATH = f"{_PREFIX}_RUNTIME_PATH"
_OWN_ARGUMENTS = ("-h", "--help", "--version")


class _EnvironmentCommand(click.Command):
    """Reads each option from an environment variable, since the arguments are the runtime's."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.obj = list(args)
        # The cached runtime has neither option, so it is never downloaded just to reject them.
        own_arguments = [argument for argument in args if argument in _OWN_ARGUMENTS]
        if len(args) > 1 and _RUNTIME_PATH in os.environ:
            own_arguments = []
        try:
            return super().parse_args(ctx, own_arguments)
        except click.UsageError as error:
            raise CommandError(self._replace_option_names(error.format_message())) from None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (InferwireError, OSError) as error:
            raise CommandError(self._replace_option_names(str(error))) from None

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows = [(_RUNTIME_PATH, "The real runtime. Default: the version in inferwire's cache.")]
        for option in self.params:
            if isinstance(option, click.Option) and option.expose_value:
                text = (option.help or "").replace(" May be repeated.", " One per line.")
                rows.append(
                    (self._replace_option_names(option.opts[0]), self._replace_option_names(text))
                )
        with formatter.section("Environment"):
            formatter.write_dl(rows)

    def _replace_option_names(self, text: str) -> str:
        for option in filter(lambda option: option.expose_value, self.params):
            text = re.sub(
                rf"(?<![\w/-]){option.opts[0]}\b", f"{_PREFIX}_{option.name}".upper(), text
            )
        return text


def _find_runtime() -> str:
    name = os.environ.get(_RUNTIME_PATH)
    if not name:
        from ..runtime.install import install_runtime

        return str(install_runtime(progress=lambda line: click.echo(line, err=True)).binary)
    path = shutil.which(name)
    if path is None:
        raise InferwireError(f"{_RUNTIME_PATH} is {name!r}, which is not an executable file")
    if os.path.realpath(path) == os.path.realpath(sys.argv[0]):
        raise InferwireError(f"{_RUNTIME_PATH} must name the real runtime, not inferwire-runtime")
    return path


def _take_standard_streams() -> tuple[int, int]:
    """Return private copies of stdin and stdout, so that `print` cannot corrupt the link."""
    streams = os.dup(0), os.dup(1)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    unblock_standard_streams()
    sys.stdout = sys.stderr
    return streams


@click.command(
    cls=_EnvironmentCommand,
    options_metavar="[THE RUNTIME'S ARGUMENTS]...",
    context_settings={"auto_envvar_prefix": _PREFIX, "default_map": {"log_level": "warning"}},
)
@click.help_option("-h", "--help", allow_from_autoenv=False)
@click.version_option(__version__, prog_name="inferwire-runtime", allow_from_autoenv=False)
@provider_options
@click.pass_obj
def command(arguments: list[str], /, **options: Any) -> None:
    """Run the Copilot runtime, and serve its model requests.

    Configure this program as an SDK's runtime path. It starts the real runtime with the same
    arguments, relays all other messages, and exits with the runtime's status.
    """
    if os.name != "posix":
        raise InferwireError("inferwire-runtime needs a POSIX system: use `inferwire serve`")
    setting_names = {f"{_PREFIX}_{name}".upper() for name in options}
    for name in sorted({_RUNTIME_PATH, *setting_names} & os.environ.keys()):
        if not os.environ[name].strip():  # click would treat it as unset.
            raise InferwireError(f"{name} is empty: give it a value, or unset it")
    # click would split a pattern at each space.
    options["ignore"] = list(filter(None, os.environ.get(f"{_PREFIX}_IGNORE", "").splitlines()))
    required = [name for name in ("handler", "record", "replay") if options[name]]
    if required and not is_server_mode(arguments):
        raise InferwireError(
            f"--{required[0]} is set, but these arguments do not start the runtime as a server, "
            "so no provider can register: use --headless with --stdio or --port, and no prompt"
        )
    streams = _take_standard_streams()
    runtime_command = [_find_runtime(), *arguments]
    with configure_provider(**options, starts_runtime=True) as (handler, limits, recorder):
        # Tools inherit the runtime's environment, and a nested agent must not reuse these settings.
        environment = {name: os.environ[name] for name in os.environ.keys() - setting_names}
        proxy = RuntimeProxy(
            runtime_command, environment, *streams, handler, limits, recorder, bool(required)
        )
        status = trio.run(proxy.run)
    sys.exit(status)
