"""The cache directory, where SDKs and the runtime are installed."""

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import platformdirs

Progress = Callable[[str], object]

_MARKER = "ready"  # Holds the stamp of a completed install.
_MANIFEST = "installed-files.json"


def ignore_progress(_line: str) -> None:
    """Discard a progress message."""


def get_cache_root() -> Path:
    configured = os.environ.get("INFERWIRE_CACHE")
    return Path(configured).absolute() if configured else platformdirs.user_cache_path("inferwire")


def ensure_installed(
    key: str,
    install: Callable[[Path], None],
    progress: Progress,
    *,
    stamp: str | None = "done",
    required: str = "*",
) -> Path:
    """Return the directory that `install` populated for `key`, holding a lock while it runs.

    `install` runs on an empty directory unless an earlier call completed and its files all exist.
    It runs again on that call's directory, to update it, if `stamp` has changed or is None.
    A directory that has no list of its files must match the glob pattern `required`.
    """
    home = get_cache_root() / key
    directory, installed_stamp = _find_install(home, required)
    if directory and installed_stamp == stamp:
        return directory

    import filelock  # Slow to import, and needed only to install.

    home.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(home / "lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        progress(f"Waiting for another process that is installing {key}")
        lock.acquire()
    try:
        directory, installed_stamp = _find_install(home, required)
        if directory is None:
            directory = _create_build_directory(home)
        elif installed_stamp == stamp:
            return directory
        else:
            (directory / _MARKER).write_text("", encoding="utf-8")
        install(directory)
        (directory / _MANIFEST).write_text(json.dumps(_list_files(directory)), encoding="utf-8")
        (directory / _MARKER).write_text(stamp or "", encoding="utf-8")
        return directory
    finally:
        lock.release()


def _find_install(home: Path, required: str) -> tuple[Path | None, str]:
    """Return the directory and the stamp of an install whose files all exist, or (None, "")."""
    for marker in home.glob(f"*/{_MARKER}"):
        directory = marker.parent
        with contextlib.suppress(OSError, ValueError):
            if (manifest := directory / _MANIFEST).exists():
                names = json.loads(manifest.read_bytes())
                is_intact = all(os.access(f"{directory}/{name}", os.F_OK) for name in names)
            else:
                is_intact = any(path != marker for path in directory.glob(required))
            if is_intact:
                return directory, marker.read_text(encoding="utf-8")
    return None, ""


def _list_files(directory: Path) -> list[str]:
    paths = (path for path in directory.rglob("*") if "__pycache__" not in path.parts)
    return [str(path.relative_to(directory)) for path in paths if path.is_file()]


def _create_build_directory(home: Path) -> Path:
    for unfinished in home.glob("build-*"):
        shutil.rmtree(unfinished, ignore_errors=True)
    # A new name for each attempt: child processes of a killed attempt may still be writing.
    return Path(tempfile.mkdtemp(prefix="build-", dir=home))
