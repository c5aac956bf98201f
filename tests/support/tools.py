import os
import shutil

import pytest


def skip_outside_ci(reason):
    """Skip on a contributor's machine, but never in CI."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require_program(program):
    return shutil.which(program) or skip_outside_ci(f"{program} is not installed")
