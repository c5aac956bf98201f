"""Installs and describes the providers that `--sdk` names: the reference and the official SDKs."""

import hashlib
import itertools
import os
import re
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from inferwire.core import __version__
from inferwire.errors import InferwireError
from inferwire.runtime.cache import Progress, ensure_installed, ignore_progress
from inferwire.runtime.toolchain import MissingToolchain

from ..providers import DEFAULT_FEATURES, FEATURES, Provider
from .checkout import describe_checkout, iterate_contents
from .sdks import SDKS, Python, Sdk, Source

__all__ = ["NAMES", "MissingToolchain", "get_toolchain", "prepare_provider"]

NAMES = ("reference", *SDKS)

_PROGRAMS = Path(__file__).parent / "programs"
_HANDLERS = Path(__file__).parent / "handlers"
_HANDLER_FEATURES = ("identity", "message-identity", "handler-error")
_NO_HANDLER_MARKER = "built-without-handler"
_RUN_RUNTIME_PROGRAM = "from inferwire.cli.runtime import command; command()"


def prepare_provider(
    spec: str, *, progress: Progress = ignore_progress, plain: bool = False
) -> Provider:
    """Return the provider for `NAME`, `NAME@VERSION` or `NAME@DIRECTORY`, installing it first.

    With `plain`, the provider uses its default handler and only forwards.
    Raises MissingToolchain, or InferwireError if `spec` is invalid or the install fails.
    """
    name, at, requested = spec.partition("@")
    if name not in NAMES:
        raise InferwireError(f"There is no SDK named {name!r}. Choose from {', '.join(NAMES)}")
    if at and not requested:
        raise InferwireError(f"Give a version or a directory after {spec!r}")
    if name == "reference":
        return _prepare_reference(requested, plain)
    sdk = SDKS[name]
    source = _resolve_source(sdk, requested or sdk.pinned_version)
    directory = _install_sdk(sdk, source, progress)
    limitation = sdk.get_websocket_limitation()
    if limitation:
        progress(f"Leaving out WebSocket for the {name} SDK, because {limitation}")
    has_handler = not plain and not (directory / _NO_HANDLER_MARKER).exists()
    features = frozenset(DEFAULT_FEATURES + (_HANDLER_FEATURES if has_handler else ()))
    return Provider(
        name,
        sdk.get_command(directory),
        version=describe_checkout(source) if isinstance(source, Path) else source,
        environment={"INFERWIRE_TEST_HANDLER": "1"} if has_handler else {},
        features=features - {"websocket"} if limitation else features,
    )


def get_toolchain(name: str) -> str:
    """Return the name and version of the toolchain of provider `name`, such as "Node 26.1.0"."""
    return SDKS.get(name, Python()).get_toolchain()


def _prepare_reference(checkout: str, plain: bool) -> Provider:
    environment, version, features = {}, __version__, frozenset(FEATURES)
    if checkout:
        root = _find_manifest_directory(("reference/inferwire",), checkout).parent
        environment["PYTHONPATH"] = f"{root / 'reference'}{os.pathsep}{root / 'conformance'}"
        environment["PYTHONDONTWRITEBYTECODE"] = "1"
        version = describe_checkout(root)
        # The checkout's own echo handler runs, and it gained these features with `handlers/`.
        if not (root / "conformance/inferwire_conformance/adapters/handlers").is_dir():
            features -= {"message-identity", "handler-error"}
    return Provider(
        "reference",
        # -P: files in the working directory must not shadow inferwire's modules.
        (sys.executable, "-P", "-m", "inferwire", "serve")
        + (() if plain else ("--handler", f"{__name__}.echo:handler")),
        version=version,
        environment=environment,
        runtime_program=(sys.executable, "-P", "-c", _RUN_RUNTIME_PROGRAM),
        features=frozenset(DEFAULT_FEATURES) if plain else features,
    )


def _resolve_source(sdk: Sdk, requested: str) -> Source:
    if re.fullmatch(r"v?\d+\.\d+\.\d[\w.+-]*", requested):
        return requested.removeprefix("v")
    return _find_manifest_directory(sdk.manifests, requested)


def _find_manifest_directory(manifests: tuple[str, ...], checkout: str) -> Path:
    root = Path(os.path.expanduser(checkout)).resolve()
    for manifest in manifests:
        if (root / manifest).exists():
            return (root / manifest).parent
    raise InferwireError(
        f"{checkout!r} is neither a published version nor a checkout that has {manifests[0]}"
    )


def _install_sdk(sdk: Sdk, source: Source, progress: Progress) -> Path:
    toolchain = sdk.get_toolchain()
    directories = _PROGRAMS / sdk.name, _HANDLERS / sdk.name
    files = sorted(file for each in directories for file in each.iterdir() if file.is_file())

    def install(directory: Path) -> None:
        progress(f"Installing the {sdk.name} SDK ({source}) with {toolchain} in {directory}")
        for file in files:
            shutil.copyfile(file, directory / file.name)
        try:
            sdk.install(directory, source)
            _build_program(sdk, directory, progress)
        except InferwireError as error:
            raise type(error)(f"Could not install the {sdk.name} SDK ({source}): {error}") from None

    contents: Iterable[bytes] = [file.read_bytes() for file in files]
    origin = source
    if isinstance(source, Path):
        origin = f"checkout-{_compute_digest([bytes(source)])}"
        contents = itertools.chain(contents, iterate_contents(source))
    # A build made by one toolchain may not run under another, so the key names it.
    key = f"{sdk.name}-{origin}-{toolchain.split()[-1]}"
    return ensure_installed(key, install, progress, stamp=_compute_digest(contents))


def _build_program(sdk: Sdk, directory: Path, progress: Progress) -> None:
    marker = directory / _NO_HANDLER_MARKER
    try:
        sdk.build_program(directory, with_handler=True)
        marker.unlink(missing_ok=True)
    except InferwireError:
        sdk.build_program(directory, with_handler=False)
        marker.touch()
        progress(f"This version lacks hooks for the features {', '.join(_HANDLER_FEATURES)}")


def _compute_digest(parts: Iterable[bytes]) -> str:
    digests = (hashlib.sha256(part).digest() for part in parts)
    return hashlib.sha256(b"".join(digests)).hexdigest()[:12]
