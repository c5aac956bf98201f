"""The command group."""

import os
import subprocess
import sys

from click.testing import CliRunner

from inferwire.cli import main


def test_the_help_truncates_no_summary():
    summaries = CliRunner().invoke(main, ["--help"]).output.partition("Commands:")[2]
    assert "without changing it." in " ".join(summaries.split())
    assert "..." not in summaries


def test_a_closed_stdout_is_not_reported_as_a_violation():
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    with open(write_fd, "wb") as stdout:
        command = [sys.executable, "-m", "inferwire", "serve", "--help"]
        result = subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (141, b"")
