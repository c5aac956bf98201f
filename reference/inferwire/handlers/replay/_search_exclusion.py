"""Keeps the agent's search tool from reading a recording in its own directory."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterable

from ...files import StrPath, replace_file
from ._ledger import get_state_directory

_VARIABLE = "RIPGREP_CONFIG_PATH"


def make_search_exclusion(paths: Iterable[StrPath]) -> dict[str, str]:
    """Return environment variables with which the runtime's ripgrep skips files of these names.

    Otherwise a search would match the recording, which grows in one run and is whole in the next.
    """
    config = b""
    with contextlib.suppress(KeyError, OSError), open(os.environ[_VARIABLE], "rb") as file:
        config = file.read() + b"\n"
    for path in paths:
        name = re.sub(r"[*?\[\]{}\\]", r"\\\g<0>", os.path.basename(path)).replace("\n", "?")
        config += os.fsencode(f"--glob=!{name}\n")
    path = os.path.join(get_state_directory(), f"{hashlib.sha256(config).hexdigest()[:32]}.conf")
    if not os.path.exists(path):
        replace_file(path, config, mode=0o600)
    return {_VARIABLE: path}
