import os
import resource
import stat
import subprocess
import sys

import pytest

from inferwire import InferwireError
from inferwire.files import check_writable, open_replacement, replace_file

REPLACE = "import sys, inferwire.files as f; f.replace_file(sys.argv[1], 'é' * int(sys.argv[2]))"


def test_the_mode_and_a_symlink_are_kept(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    link.symlink_to(target)
    replace_file(link, b"old", mode=0o600)
    assert stat.S_IMODE(target.stat().st_mode) == 0o600
    target.chmod(0o751)
    replace_file(link, "né\n")
    assert (target.read_bytes(), stat.S_IMODE(target.stat().st_mode)) == ("né\n".encode(), 0o751)
    assert link.is_symlink()
    assert sorted(tmp_path.iterdir()) == [link, target]


def test_a_failed_write_leaves_the_old_file_intact(tmp_path):
    (path := tmp_path / "file").write_text("old")
    with pytest.raises(ZeroDivisionError), open_replacement(path) as file:
        file.write(b"new" * (1 // file.write(b"")))
    result = subprocess.run(
        [sys.executable, "-B", "-c", REPLACE, path, "1000000"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6)),
        capture_output=True,
    )
    assert b"File too large" in result.stderr
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


def test_a_redirected_stdout_is_appended_to(tmp_path):
    (path := tmp_path / "log").write_text("old ")
    with path.open("ab") as log:
        subprocess.run([sys.executable, "-c", REPLACE, "/dev/stdout", "1"], stdout=log, check=True)
    assert path.read_bytes() == "old é".encode()


def test_a_named_pipe_is_written_directly(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    check_writable(path)  # With no reader, opening it would block.
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        replace_file(path, b"data")
        assert reader.read() == b"data"


@pytest.mark.parametrize("name", ["", ".", "missing/file", "missing/", "file/child", "/dev/fd/999"])
def test_an_unwritable_path_is_found_without_side_effects(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").write_text("old")
    with pytest.raises(InferwireError, match=f"cannot write '{name}': "):
        check_writable(name)
    check_writable("file")
    check_writable("new")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "old")]
