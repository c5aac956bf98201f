import importlib.util
import re
import subprocess
import sys

import pytest

from tests.support.docs import ROOT
from tests.support.tools import skip_outside_ci


@pytest.mark.skipif(
    sys.platform != "linux" or sys.version_info >= (3, 14), reason="Atheris has no wheel here"
)
@pytest.mark.parametrize("target", ["framing", "frames"])
def test_a_short_seeded_run_finds_nothing(target, tmp_path):
    if not importlib.util.find_spec("atheris"):
        skip_outside_ci("Atheris is not installed")
    options = ["-seed=1", "-runs=1000", f"-artifact_prefix={tmp_path}/"]
    command = [sys.executable, "-m", "tests.core.fuzz", target, *options]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, errors="replace")
    assert run.returncode == 0, run.stdout + run.stderr
    [covered] = re.findall(r"DONE +cov: (\d+)", run.stderr)
    assert int(covered) > 100, "the fuzzer does not see the core"
