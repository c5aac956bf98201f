"""Runs pytest in a subprocess, with pytest-asyncio, the Python SDK and the real runtime."""

import subprocess
import sys
from pathlib import Path

import pytest

from inferwire_conformance.adapters import prepare_provider
from tests.support.docs import read_code_blocks
from tests.support.model import Model, make_tool_prompt
from tests.support.runtime import TIMEOUT, environment, get_installed_runtime

[EXAMPLE] = read_code_blocks("docs/pytest.md", "python")
RECORDING = "recordings/test_agent/test_greeting.jsonl"
SEND_AGAIN = '        await session.send_and_wait("And again")\n'
CAUGHT_MISS = """\
        with pytest.raises(Exception):
            await session.send_and_wait("Something else")
"""


@pytest.fixture
def run_pytest(tmp_path):
    (project := tmp_path / "project").mkdir()
    runtime_path = str(get_installed_runtime().binary)

    def run(source, *arguments):
        if "import copilot" in source:
            venv = Path(prepare_provider("python").command[0]).parents[1]
            [packages] = map(str, venv.glob("lib/*/site-packages"))
            (project / "conftest.py").write_text(f"import sys; sys.path.append({packages!r})")
        (project / "test_agent.py").write_text(source)
        plugins = ["-p", "no:trio", "-p", "no:hypothesispytest", "-p", "no:anyio"]
        result = subprocess.run(
            [sys.executable, "-B", "-m", "pytest", "-q", "--strict-markers", *plugins, *arguments],
            cwd=project,
            env=environment(tmp_path / "home", INFERWIRE_RUNTIME_PATH=runtime_path),
            capture_output=True,
            text=True,
            timeout=TIMEOUT * 2,
        )
        print(result.stdout, result.stderr)  # Shown if the test fails.
        return result.stdout

    run.project = project
    return run


def make_example(model, extra_lines="", marker=""):
    source = EXAMPLE.replace("http://localhost:11434/v1", model.url)
    return source.replace("async def", marker + "async def") + extra_lines


def test_the_docs_example_records_and_then_replays(run_pytest):
    assert len(EXAMPLE.splitlines()) <= 10
    with Model() as model:
        assert "\n1 passed in" in run_pytest(make_example(model))
    assert len(model.requests) == 1
    recorded = (run_pytest.project / RECORDING).read_bytes()
    assert "\n1 passed in" in run_pytest(make_example(model))
    assert (run_pytest.project / RECORDING).read_bytes() == recorded


@pytest.mark.slow
def test_a_miss_fails_even_if_caught_unless_it_is_ignored(run_pytest):
    with Model() as model:
        assert "1 failed" in run_pytest(make_example(model, "        assert False\n"))
        assert not (run_pytest.project / RECORDING).exists()
        assert "\n1 passed in" in run_pytest(make_example(model))
    output = run_pytest(make_example(model, CAUGHT_MISS))
    assert "1 request(s) were not in the recording" in output
    assert "\n1 failed in" in output
    source = make_example(model, marker="@pytest.mark.inferwire(ignore='Say (hello|hi)')\n")
    assert "\n1 passed in" in run_pytest(source.replace("Say hello", "Say hi"))


@pytest.mark.slow
def test_unused_answers_and_recording_again(run_pytest):
    with Model() as model:
        assert "\n1 passed in" in run_pytest(make_example(model, SEND_AGAIN))
        output = run_pytest(make_example(model))
        assert "1 recorded answer(s) were never requested" in output
        assert "1 error" in output
        marker = "@pytest.mark.inferwire(allow_unused=True)\n"
        assert "\n1 passed in" in run_pytest(make_example(model, marker=marker))
        assert len(model.requests) == 2
        assert "\n1 passed in" in run_pytest(make_example(model), "--inferwire-record-mode=all")
        assert len(model.requests) == 3
    assert b"And again" not in (run_pytest.project / RECORDING).read_bytes()


@pytest.mark.slow
def test_new_episodes_forwards_only_the_new_request(run_pytest):
    with Model() as model:
        assert "\n1 passed in" in run_pytest(make_example(model))
        source = make_example(model, SEND_AGAIN)
        assert "\n1 passed in" in run_pytest(source, "--inferwire-record-mode=new_episodes")
    assert len(model.requests) == 2
    assert "\n1 passed in" in run_pytest(source, "--inferwire-record-mode=none")


SETTINGS_TESTS = """
import os, pytest

@pytest.mark.inferwire(record_mode="none")
def test_missing(): pass

@pytest.mark.inferwire(mode="all")
def test_unknown_argument(): pass

@pytest.mark.inferwire
def test_no_runtime(): assert os.environ["COPILOT_CLI_PATH"].endswith("inferwire-runtime")

def test_environment_is_restored(): assert "INFERWIRE_RECORD" not in os.environ

class TestNames:
    @pytest.mark.parametrize("value", ["a", "A", "../a", ".._a", "x" * 300])
    def test_name(self, inferwire_runtime, value):
        open(inferwire_runtime.env["INFERWIRE_RECORD"], "x").close()
"""


def test_settings_errors_and_recording_names(run_pytest):
    output = run_pytest(SETTINGS_TESTS)
    assert "7 passed, 3 errors" in output
    assert "test_missing.jsonl does not exist, and the record mode is none" in output
    assert "takes only the keyword arguments record_mode, path" in output
    assert "the test did not start inferwire-runtime" in output
    names = {path.name.lower() for path in (run_pytest.project / "recordings/test_agent").iterdir()}
    assert len(names) == 5
    assert "testnames.test_name[a].jsonl" in names


def test_an_unrelated_test_run_imports_nothing_else(run_pytest):
    source = """
import sys

def test_modules():
    assert sorted(name for name in sys.modules if name.startswith(("inferwire", "trio"))) == [
        "inferwire_conformance", "inferwire_conformance.pytest_plugin"
    ]
"""
    assert "\n1 passed in" in run_pytest(source)


@pytest.mark.slow
def test_the_recording_does_not_change_what_the_agents_tools_see(run_pytest):
    prompt = "\n".join(
        [make_tool_prompt("glob", pattern="**/*.*"), make_tool_prompt("grep", pattern="greeting")]
    )
    approve = "on_permission_request=copilot.PermissionHandler.approve_all"
    with Model() as model:
        source = make_example(model).replace("streaming=True", f"streaming=True, {approve}")
        source = source.replace('"Say hello"', repr(prompt)).replace('"hello"', '"test_agent.py"')
        assert "\n1 passed in" in run_pytest(source, "-p", "no:cacheprovider")
    assert "\n1 passed in" in run_pytest(source, "-p", "no:cacheprovider")
