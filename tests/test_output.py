import re
import subprocess
import sys

import pytest

from tests.support.runtime import TIMEOUT

LINE = "x" * 9999
PROGRAM = f"""
import logging, os, sys
from inferwire import output
%s
for _ in range(1000):
    logging.getLogger("inferwire").warning({LINE!r})
os.write(1, b"done\\n")
sys.stdin.read()
"""
parametrize_setup = pytest.mark.parametrize(
    "setup",
    [
        "output.install_default_log_handler()",
        "output.install_default_log_handler(); output.unblock_standard_streams();"
        "logging.basicConfig(format='%(message)s')",
    ],
    ids=["library", "command"],
)


def start_program(setup):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-c", PROGRAM % setup], text=True, **pipes)


@parametrize_setup
def test_every_log_line_is_delivered_once_or_counted(setup):
    with start_program(setup) as process:
        assert process.stdout.readline() == "done\n"
        *lines, notice = iter_until_notice(process.stderr)
    dropped = re.fullmatch(r"inferwire: dropped (\S+) bytes because stderr was not .*\n", notice)
    assert set(lines) == {LINE + "\n"}
    assert len("".join(lines)) + int(dropped[1].replace(",", "")) == 10**7


def iter_until_notice(lines):
    for line in lines:
        yield line
        if line.startswith("inferwire:"):
            return


@parametrize_setup
def test_an_unread_stderr_does_not_prevent_exit(setup):
    with start_program(setup) as process:
        process.stdin.close()
        assert process.wait(TIMEOUT) == 0


def test_a_partial_line_and_output_at_exit_are_delivered():
    program = (
        "import atexit, inferwire.output; inferwire.output.unblock_standard_streams()\n"
        "atexit.register(print, 'exit', end=''); print('é', end='')"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "éexit"
