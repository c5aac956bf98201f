import signal
import subprocess
import sys

import pytest

from inferwire import InferwireError
from inferwire.runtime.cache import ensure_installed, get_cache_root, ignore_progress
from inferwire.runtime.install import RUNTIME_VERSION, resolve_runtime
from tests.support.runtime import get_installed_runtime

INSTALLER = """
import sys
from inferwire.runtime.cache import ensure_installed

def install(folder):
    (folder / "file").write_text(sys.argv[1])
    print("installing", flush=True)
    sys.stdin.read()

print((ensure_installed("key", install, lambda line: print(line, flush=True)) / "file").read_text())
"""


@pytest.fixture(autouse=True)
def temporary_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("INFERWIRE_CACHE", str(tmp_path))


def start_installer(name):
    command = [sys.executable, "-c", INSTALLER, name]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def test_the_cache_is_the_users_unless_a_variable_names_another(tmp_path, monkeypatch):
    assert get_cache_root() == tmp_path
    monkeypatch.delenv("INFERWIRE_CACHE")
    assert "inferwire" in get_cache_root().parts


def test_an_install_runs_again_only_when_its_stamp_changes_or_it_has_none():
    calls = []
    counts = []
    for stamp in ("a", "a", "b", "b", None, None):
        ensure_installed("key", calls.append, ignore_progress, stamp=stamp)
        counts.append(len(calls))
    assert counts == [1, 1, 2, 2, 3, 4]
    assert len(set(calls)) == 1


def test_a_failed_update_is_not_mistaken_for_the_build_before_it():
    calls = []
    ensure_installed("key", calls.append, ignore_progress, stamp="a")
    with pytest.raises(ZeroDivisionError):
        ensure_installed("key", lambda _: 1 / 0, ignore_progress, stamp="b")
    ensure_installed("key", calls.append, ignore_progress, stamp="a")
    assert len(calls) == 2


def test_a_second_process_waits_and_uses_the_first_ones_install():
    with start_installer("first") as first:
        assert first.stdout.readline() == "installing\n"
        with start_installer("second") as second:
            assert second.stdout.readline().startswith("Waiting for another process")
            first.stdin.close()
            assert (first.stdout.read(), second.stdout.read()) == ("first\n", "first\n")


def test_an_install_that_was_killed_restarts_in_an_empty_directory(tmp_path):
    with start_installer("killed") as killed:
        assert killed.stdout.readline() == "installing\n"
        killed.send_signal(signal.SIGKILL)
    directory = ensure_installed(
        "key", lambda directory: (directory / "other").touch(), ignore_progress
    )
    assert (directory / "other").exists()
    assert not list(tmp_path.rglob("file"))


@pytest.mark.parametrize("removed", [["a/b"], ["a"], ["a", "c", "installed-files.json"]])
def test_an_install_whose_files_are_gone_is_repeated(removed):
    def install(directory):
        (directory / "a").mkdir()
        (directory / "a/b").touch()
        (directory / "c").touch()

    first = ensure_installed("key", install, ignore_progress)
    subprocess.run(["rm", "-r", *removed], cwd=first, check=True)
    second = ensure_installed("key", install, ignore_progress)
    assert (second / "a/b").exists()
    assert ensure_installed("key", None, ignore_progress) == second


def test_an_install_with_no_file_list_is_kept_while_its_required_file_exists(tmp_path):
    (old := tmp_path / "key" / "build-old").mkdir(parents=True)
    (old / "ready").write_text("done")
    (old / "program").touch()
    calls = []
    assert ensure_installed("key", calls.append, ignore_progress, required="program") == old
    assert [ensure_installed("key", calls.append, ignore_progress, required="other")] == calls


def test_a_runtime_is_resolved_from_a_version_or_a_path(monkeypatch):
    monkeypatch.undo()
    installed = get_installed_runtime()
    assert installed.version == RUNTIME_VERSION
    assert resolve_runtime(RUNTIME_VERSION) == resolve_runtime(str(installed.binary)) == installed
    assert resolve_runtime(sys.executable).version is None
    with pytest.raises(InferwireError, match="neither a version nor an executable file"):
        resolve_runtime("./missing")


@pytest.mark.sdk
def test_an_older_runtime_is_installed():
    runtime = resolve_runtime("1.0.89")
    assert (runtime.version, runtime.schema.exists()) == ("1.0.89", True)
