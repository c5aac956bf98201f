import os
import shlex
import subprocess
import sys

import pytest
import yaml

from tests.support.cli import BOTH_CASES, FAILING_CASE, FAULTY_HANDLER, write_provider
from tests.support.docs import ROOT, read_code_blocks
from tests.support.tools import require_program

ACTION = yaml.safe_load((ROOT / "action.yml").read_text(encoding="utf-8"))
STEPS = ACTION["runs"]["steps"]


def test_actionlint_accepts_the_action_its_steps_and_its_example(tmp_path):
    (tmp_path / ".git").mkdir()
    (tmp_path / "action.yml").write_bytes((ROOT / "action.yml").read_bytes())
    workflows = tmp_path / ".github/workflows"
    workflows.mkdir(parents=True)
    [example] = read_code_blocks("docs/conformance.md", "yaml")
    (workflows / "example.yml").write_text(example.replace("OWNER/inferwire@main", "./"))
    # actionlint reads only the metadata of an action, so its steps go into a workflow.
    steps = {
        "on": {
            "workflow_call": {"inputs": {name: {"type": "string"} for name in ACTION["inputs"]}}
        },
        "jobs": {"job": {"runs-on": "ubuntu-latest", "steps": STEPS}},
    }
    (workflows / "steps.yml").write_text(yaml.safe_dump(steps))
    completed = subprocess.run(
        [require_program("actionlint")], cwd=tmp_path, capture_output=True, text=True
    )
    assert completed.returncode == 0, completed.stdout + completed.stderr


def test_nothing_is_interpolated_into_a_script():
    assert not [step for step in STEPS if "${{" in step.get("run", "")]


@pytest.fixture
def run_action(tmp_path):
    """Run the last step as a runner would, with the inferwire under test as the installed one."""
    program = tmp_path / "runner/inferwire/bin/inferwire"
    program.parent.mkdir(parents=True)
    program.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -P -m inferwire "$@"\n')
    program.chmod(0o755)

    def run_action(**overrides):
        inputs = {
            name: each.get("default", "") for name, each in ACTION["inputs"].items()
        } | overrides
        values = {f"${{{{ inputs.{name} }}}}": value for name, value in inputs.items()}
        env = {name: values[expression] for name, expression in STEPS[-1]["env"].items()}
        env |= {
            "RUNNER_TEMP": str(program.parents[2]),
            "GITHUB_STEP_SUMMARY": str(tmp_path / "summary"),
        }
        words = [sys.executable, "-c", STEPS[-1]["run"]]
        env = os.environ | env
        return subprocess.run(words, env=env, cwd=tmp_path, capture_output=True, text=True)

    return run_action


def test_a_failure_fails_the_step_and_leaves_reports(run_action, tmp_path):
    command = shlex.join(write_provider(tmp_path, FAULTY_HANDLER)) + " $(touch ran) ; touch ran"
    completed = run_action(
        command=command, options="\n".join(BOTH_CASES), strict="True", reports="my reports"
    )
    assert completed.returncode == 1, completed.stderr
    first, *_, last = completed.stdout.splitlines()
    assert last == first.replace("::stop-commands", "") + "::"
    assert FAILING_CASE in (tmp_path / "summary").read_text(encoding="utf-8")
    assert len(list((tmp_path / "my reports").iterdir())) == 3
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("overrides", [{}, {"sdk": "node", "strict": "yes"}, {"command": "'"}])
def test_invalid_inputs_exit_2(run_action, overrides):
    completed = run_action(**overrides)
    assert (completed.returncode, completed.stdout[:9]) == (2, "::error::")
