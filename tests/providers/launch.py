"""Runs a provider from this directory as `python -m MODULE NAME...`."""

import os
import subprocess
import sys

from inferwire_conformance.providers import Provider
from tests.support.docs import ROOT

_SEARCH_PATH = {"PYTHONPATH": os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])}


def make_provider(module, *names, features=("websocket",)):
    command = (sys.executable, "-m", module, *names)
    return Provider("+".join(names), command, None, _SEARCH_PATH, frozenset(features))


def run_inferwire(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "inferwire", *arguments],
        env=os.environ | _SEARCH_PATH | {"PYTHONUTF8": "1"},
        capture_output=True,
        encoding="utf-8",
    )


def run_with_provider(arguments, module, *names):
    return run_inferwire(*arguments, "--", *make_provider(module, *names).command)
