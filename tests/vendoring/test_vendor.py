import json
import shutil
import subprocess
import sys

import pytest
from click.testing import CliRunner

from inferwire import core
from inferwire.cli import main
from inferwire.vendoring import directory as vendoring
from inferwire.vendoring.directory import MANIFEST, VendoredDirectory
from inferwire.vendoring.parts import read_core_files
from tests.support.docs import ROOT


def run_inferwire(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    return result.exit_code, result.output


def read_files(directory):
    return {
        p.relative_to(directory).as_posix(): p.read_bytes()
        for p in directory.rglob("*")
        if p.is_file()
    }


@pytest.fixture
def copy(tmp_path):
    directory = tmp_path / "deep" / "in" / "copy"
    assert run_inferwire("vendor", directory)[0] == 0
    return directory


@pytest.fixture
def old_copy(tmp_path, monkeypatch):
    """As an earlier version wrote it: one file differs, one has since gone, one is yet to come."""
    files = read_core_files() | {"_ids.py": b"old = 1\n", "_gone.py": b"gone = 1\n"}
    del files["_response_buffer.py"]
    with monkeypatch.context() as patch:
        patch.setattr(vendoring, "__version__", "0.0.1")
        VendoredDirectory(tmp_path / "old", "core", files).update(None)
    return tmp_path / "old"


def test_a_copy_has_the_licence_the_version_and_checksums(copy):
    manifest = json.loads((copy / MANIFEST).read_bytes())
    assert (
        set(manifest["files"]) == set(read_files(copy)) - {MANIFEST} > {"py.typed", "__init__.py"}
    )
    assert (copy / "LICENSE").read_bytes() == (ROOT / "LICENSE").read_bytes()
    assert manifest["version"] == core.__version__
    status, output = run_inferwire("vendor", "--check", copy)
    assert (status, manifest["checksum"][:12] in output) == (0, True)


def test_an_old_copy_is_noticed_and_updated(old_copy, copy):
    before = read_files(old_copy)
    status, output = run_inferwire("vendor", "--check", old_copy)
    assert (status, "from 0.0.1" in output, "edits" in output) == (1, True, False)
    assert read_files(old_copy) == before
    (old_copy / "notes.md").write_bytes(b"mine")
    assert run_inferwire("vendor", old_copy)[0] == 0
    assert read_files(old_copy) == read_files(copy) | {"notes.md": b"mine"}


@pytest.mark.parametrize("name", ["_ids.py", "_states.py", "_gone.py", "_response_buffer.py"])
def test_an_update_that_would_lose_work_changes_nothing(old_copy, copy, name):
    (old_copy / name).write_bytes(b"mine = '\xff'\n")
    before = read_files(old_copy)
    status, output = run_inferwire("vendor", old_copy)
    assert (status, name in output, read_files(old_copy)) == (2, True, before)
    assert run_inferwire("vendor", "--force", old_copy)[0] == 0
    assert read_files(old_copy) == read_files(copy)


def test_check_names_edited_and_deleted_files(copy):
    (copy / "_ids.py").write_bytes(b"")
    (copy / "LICENSE").unlink()
    assert run_inferwire("vendor", "--check", copy) == (
        1,
        f"{copy} has local edits: _ids.py, LICENSE\n",
    )


def test_line_endings_and_byte_order_marks_are_no_edits(copy):
    for name, content in read_files(copy).items():
        (copy / name).write_bytes(b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n"))
    assert run_inferwire("vendor", "--check", copy)[0] == run_inferwire("vendor", copy)[0] == 0


def test_an_interrupted_update_can_be_repeated(copy):
    whole = read_files(copy)
    (copy / MANIFEST).unlink()
    (copy / "_states.py").unlink()
    assert (run_inferwire("vendor", copy)[0], read_files(copy)) == (0, whole)


def test_a_directory_with_other_files_needs_force(tmp_path):
    (tmp_path / "app.py").write_bytes(b"mine")
    status, output = run_inferwire("vendor", tmp_path)
    assert (status, "other files" in output, read_files(tmp_path)) == (2, True, {"app.py": b"mine"})
    assert run_inferwire("vendor", "--force", tmp_path)[0] == 0
    assert read_files(tmp_path)["app.py"] == b"mine"


def test_a_symbolic_link_is_replaced_and_not_written_through(copy, tmp_path):
    (tmp_path / "elsewhere").write_bytes(b"mine")
    (copy / "_ids.py").unlink()
    (copy / "_ids.py").symlink_to(tmp_path / "elsewhere")
    assert run_inferwire("vendor", "--force", copy)[0] == 0
    assert (tmp_path / "elsewhere").read_bytes() == b"mine"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": 3}, "newer inferwire"),
        ({"parts": ["novel"]}, "newer inferwire"),
        ({"parts": "asyncio"}, "damaged"),
        ({"files": {"a/../../outside": ""}}, "damaged"),
        ({"format": None}, "damaged"),
        ({"files": []}, "damaged"),
        ({"files": {"../outside": ""}}, "damaged"),
        ({"contents": "vectors"}, "holds the vectors, not the core"),
    ],
)
def test_a_manifest_that_cannot_be_used_is_explained(copy, change, cause):
    outside = copy.with_name("outside")
    outside.touch()
    (copy / MANIFEST).write_text(json.dumps(json.loads((copy / MANIFEST).read_bytes()) | change))
    for arguments in ["--check"], []:
        status, output = run_inferwire("vendor", *arguments, copy)
        assert (status, cause in output, output.count("\n")) == (2, True, 1)
    assert (
        run_inferwire("vendor", "--force", copy)[0]
        == run_inferwire("vendor", "--check", copy)[0]
        == 0
    )
    assert outside.exists()


def test_the_stored_manifest_is_still_read(tmp_path):
    shutil.copy(ROOT / "tests/samples" / MANIFEST, tmp_path)
    assert "from 0.1.0" in run_inferwire("vendor", "--check", tmp_path)[1]


def test_wrong_usage(tmp_path):
    status, output = run_inferwire("vendor", "--check", tmp_path / "absent")
    assert (status, "is not a copy" in output) == (2, True)
    assert run_inferwire("vendor", "--check", "--force", tmp_path)[0] == 2
    assert read_files(tmp_path) == {}


def test_updates_and_checks_remember_the_parts(copy):
    plain = read_files(copy)
    assert run_inferwire("vendor", "--check", "--with", "asyncio", copy)[0] == 1
    status, output = run_inferwire("vendor", "--with", "asyncio", copy)
    assert (status, "attrs" in output, "brotli" in output) == (0, True, False)
    assert "brotli" in run_inferwire("vendor", "--with", "forwarding", copy)[1]
    whole = read_files(copy)
    assert {"asyncio_driver.py", "forwarding/redirects.py"} < whole.keys()
    assert json.loads(whole[MANIFEST])["format"] == 2
    assert "with asyncio and forwarding" in run_inferwire("vendor", "--check", copy)[1]

    (copy / "forwarding/urls.py").write_bytes(b"mine")
    assert "edits: forwarding/urls.py" in run_inferwire("vendor", "--check", copy)[1]
    assert run_inferwire("vendor", "--without", "forwarding", copy)[0] == 2
    assert (run_inferwire("vendor", "--force", copy)[0], read_files(copy)) == (0, whole)

    assert run_inferwire("vendor", "--without=asyncio", "--with=asyncio", copy)[0] == 2
    assert run_inferwire("vendor", "--without=asyncio", "--without=forwarding", copy)[0] == 0
    assert (read_files(copy), (copy / "forwarding").exists()) == (plain, False)


@pytest.mark.parametrize("command", ["vendor", "vectors"])
def test_a_failed_write_leaves_the_whole_old_copy(tmp_path, command):
    resource = pytest.importorskip("resource")
    run_inferwire(command, tmp_path)
    for name in read_files(tmp_path).keys() - {MANIFEST}:
        (tmp_path / name).write_bytes(b"old")
    before = read_files(tmp_path)
    result = subprocess.run(
        [sys.executable, "-B", "-m", "inferwire", command, "--force", tmp_path],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000)),
        capture_output=True,
        text=True,
    )
    assert (result.returncode, "File too large" in result.stderr) == (2, True)
    assert read_files(tmp_path) == before
