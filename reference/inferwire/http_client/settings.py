"""The runtime's network settings: its variables and its settings file."""

import contextlib
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

from .tls import CA_VARIABLES

_PROXY_VARIABLES = ("http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY")


def merge_child_environment(
    child: Mapping[str, str] | None, cwd: str | os.PathLike[str] | None
) -> dict[str, str]:
    """Return the variables for forwarding the requests of a runtime with the environment `child`.

    Its proxy settings apply as a whole, and so do its CA settings, with paths relative to `cwd`.
    Where it has none, this process's apply.
    """
    child = dict(os.environ if child is None else child)
    for name in filter(child.get, (*CA_VARIABLES, "COPILOT_HOME")):
        paths = child[name].split(os.pathsep) if name == "SSL_CERT_DIR" else [child[name]]
        child[name] = os.pathsep.join(os.path.join(cwd or "", path) for path in paths if path)
    inherited: list[str] = []
    if not (any(map(child.get, _PROXY_VARIABLES)) or read_configured_proxy(child)):
        inherited += [*_PROXY_VARIABLES, "no_proxy", "NO_PROXY"]
    if not any(map(child.get, CA_VARIABLES)):
        inherited += CA_VARIABLES
    return {name: os.environ[name] for name in inherited if name in os.environ} | child


def read_configured_proxy(environment: Mapping[str, str]) -> str:
    """Return `proxyUrl` from the runtime's settings.json, or "" if there is none."""
    home = environment.get("HOME") or environment.get("USERPROFILE") or os.path.expanduser("~")
    path = Path(environment.get("COPILOT_HOME") or Path(home, ".copilot"), "settings.json")
    try:
        text = path.read_text("utf-8-sig")
    except (OSError, UnicodeError):
        return ""
    # The runtime allows comments and trailing commas, so the file is scanned and not parsed.
    tokens = re.findall(r'(?s)//[^\n]*|/\*.*?\*/|("(?:[^"\\]|\\.)*"|[][{}:,])', text)
    tokens, depth = [token for token in tokens if token], 0
    for index, token in enumerate(tokens):
        depth += (token in "[{") - (token in "]}")
        if depth == 1 and tokens[index - 2 : index] == ['"proxyUrl"', ":"] and token[0] == '"':
            with contextlib.suppress(ValueError):
                return str(json.loads(token))
    return ""
