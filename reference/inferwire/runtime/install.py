"""Installs the real runtime, which npm ships as the Node SDK's platform package."""

import json
import os
import re
import shutil
from pathlib import Path

import attrs

from ..errors import InferwireError
from . import toolchain as tools
from .cache import Progress, ensure_installed, ignore_progress

RUNTIME_VERSION = "1.0.112"
_SDK_VERSIONS = {RUNTIME_VERSION: "1.0.34", "1.0.100-1": "1.0.23-preview.5", "1.0.89": "1.0.15"}
_BINARY_PATTERN = "node_modules/@github/copilot-sdk-*/prebuilds/*/copilot-runtime" + (
    ".exe" if os.name == "nt" else ""
)
OFFLINE_ARGUMENTS = ("--headless", "--no-auto-update", "--no-auto-login", "--log-level", "error")


@attrs.frozen
class InstalledRuntime:
    binary: Path
    schema: Path  # It exists only if `binary` is inside its npm package.
    version: str | None = RUNTIME_VERSION  # None if `binary` is outside its npm package.

    def make_offline_command(self, *arguments: str) -> list[str]:
        """Return its command line. `arguments` select the transport: `--stdio` or `--port N`."""
        return [str(self.binary), *OFFLINE_ARGUMENTS, *arguments]

    @staticmethod
    def make_offline_environment(home: Path) -> dict[str, str]:
        """Return a complete environment in which it needs no account and uses only loopback."""
        return {
            **{name: os.environ[name] for name in ("PATH", "SYSTEMROOT") if name in os.environ},
            "HOME": str(home),
            "COPILOT_HOME": str(home),
            "COPILOT_OFFLINE": "true",
            "COPILOT_TELEMETRY_DISABLED": "true",
            "COPILOT_DISABLE_KEYTAR": "1",
        }


def install_runtime(
    version: str = RUNTIME_VERSION, *, progress: Progress = ignore_progress
) -> InstalledRuntime:
    """Return a runtime in the cache directory. The first call for `version` downloads it with npm.

    npm has no package for the runtime alone. So `version` is either a runtime version whose SDK is
    known, or the version of the Node SDK that ships the runtime, or `latest`.
    """
    sdk_version = _SDK_VERSIONS.get(version, version)
    name = f"runtime {version}" if version in _SDK_VERSIONS else f"runtime of SDK {version}"

    def install(directory: Path) -> None:
        npm = tools.find_program("npm", needed_by="The real runtime", install="install Node.js")
        progress(f"Installing the Copilot {name} (200 MB, once)")
        package = f"@github/copilot-sdk@{sdk_version}"
        try:
            tools.run_npm_install(npm, directory, "--include=optional", package)
        except InferwireError as error:
            if version in _SDK_VERSIONS:
                raise
            raise InferwireError(
                f"{version} is none of the runtime versions {', '.join(_SDK_VERSIONS)}, "
                f"and {package} could not be installed: {error}"
            ) from None
        # npm reports no error when an optional package fails to download.
        if not any(directory.glob(_BINARY_PATTERN)):
            raise InferwireError(f"npm installed no runtime for this platform with {package}")

    stamp = None if version == "latest" else "done"
    key = name.replace(" ", "-")
    directory = ensure_installed(key, install, progress, stamp=stamp, required=_BINARY_PATTERN)
    return _describe_runtime(next(directory.glob(_BINARY_PATTERN)))


def resolve_runtime(
    path_or_version: str, *, progress: Progress = ignore_progress
) -> InstalledRuntime:
    """Return the runtime that `path_or_version` names: a version to install, or an executable."""
    if re.fullmatch(r"latest|\d+\.\d+\.\d+(-[\w.-]+)?", path_or_version):
        return install_runtime(path_or_version, progress=progress)
    path = shutil.which(path_or_version) or shutil.which(os.path.abspath(path_or_version))
    if path is None:
        raise InferwireError(f"{path_or_version!r} is neither a version nor an executable file")
    return _describe_runtime(Path(path).absolute())


def _describe_runtime(binary: Path) -> InstalledRuntime:
    package = binary.resolve().parent.parent.parent
    try:
        manifest = json.loads((package.parent / "copilot-sdk" / "package.json").read_bytes())
    except (OSError, ValueError):
        manifest = {}
    schema = package / "schemas" / "api.schema.json"
    return InstalledRuntime(binary, schema, manifest.get("copilotCliVersion"))
