"""Runs the scenarios of app.mjs through inferwire-runtime."""

import contextlib
import itertools
import json
import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from tests.runtime.applications import PROGRAM, write_node_application
from tests.support.model import Call, get_text, respond_to_prompt
from tests.support.runtime import API_KEY, environment, get_installed_runtime
from tests.support.vendors import VendorModel


def make_script():
    """Return a model script with the additional prompts that the scenarios use."""
    counter = itertools.count(1)

    def respond(history):
        prompt = get_text(history[-1])
        if prompt == "count":
            return [f"Count {next(counter)}"]
        if call := re.fullmatch(r"use (demo-echo) (.*)", prompt):
            return [Call(*call.groups())]
        if "slow turn" in str(history):
            time.sleep(
                1.2 if re.fullmatch(r"slow turn \d", prompt) else 3
            )  # A turn, or a compaction.
        return respond_to_prompt(history)

    return respond


@contextlib.contextmanager
def open_model(wire_format):
    """Yield a model server, and a function after which it serves only the account endpoint.

    The runtime requests /copilot_internal/user itself, without the provider.
    """
    with VendorModel(wire_format, make_script()) as model:

        def stop_model():
            path = "/copilot_internal/user"
            model.get_document = {path: model.get_document(path)}.get
            model.make_events = lambda request: pytest.fail("a request reached the upstream")

        yield model, stop_model


def run_application(directory, model, scenarios, key=API_KEY, **variables):
    """Run `scenarios` with a project and a home under `directory`.

    Return their results, in which `directory` reads "ROOT", and the application's stderr.
    """
    project, source = directory / "project", directory / "source"
    shutil.copytree(Path(__file__).parent, source)
    node, _ = write_node_application(source, model.url)
    shutil.copy(Path(__file__).with_name("app.mjs"), source)
    project.mkdir(exist_ok=True)
    for name in "ab":
        (project / f"{name}.txt").write_text(f"note {name} é😀\n", encoding="utf-8")
    variables |= model.make_environment()
    variables["COPILOT_CLI_PATH"] = PROGRAM
    variables["INFERWIRE_RUNTIME_PATH"] = get_installed_runtime().binary
    process = subprocess.run(
        [node, source / "app.mjs", json.dumps(model.make_session_settings(key)), *scenarios],
        cwd=project,
        env=environment(directory / "home", **{k: str(v) for k, v in variables.items()}),
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout.replace(str(directory), "ROOT")), process.stderr
