"""The settings of `inferwire-runtime` for one test, and the checks after that test."""

import hashlib
import os
import re
import shutil
import sysconfig
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import attrs
import pytest

from inferwire.errors import InferwireError
from inferwire.files import open_replacement
from inferwire.handlers.replay import finish_replay, read_replay_report
from inferwire.runtime.install import install_runtime

_PROGRAM = "inferwire-runtime"
_MAX_NAME_LENGTH = 100
# The plugin decides these. Others, such as INFERWIRE_HANDLER, are inherited.
_OWN_SETTINGS = ("RECORD", "OVERWRITE", "REPLAY", "ON_MISS", "IGNORE", "REPEAT")


@attrs.frozen(kw_only=True)
class _MarkerOptions:
    record_mode: str | None = None
    path: str | Path | None = None
    ignore: str | Sequence[str] = ()
    repeat: bool = False
    allow_unused: bool = False


class RecordedRuntime:
    """The value of the `inferwire_runtime` fixture.

    Attributes:
        path: The program to start as the runtime.
        env: The variables that the program needs. They are also in `os.environ` during the test.
        recording_path: The test's recording.
        is_recording: True if requests can reach the model.
    """

    def __init__(
        self, item: pytest.Item, temporary_directory: Path, record_modes: Sequence[str]
    ) -> None:
        options = self._options = _parse_markers(item)
        mode = item.config.getoption("inferwire_record_mode") or options.record_mode or "once"
        if mode not in record_modes:
            _fail_test(f"record_mode must be one of {', '.join(record_modes)}, got {mode!r}")
        self.recording_path = item.path.parent / (options.path or _make_default_path(item))
        self._is_replaying = mode != "all" and self.recording_path.exists()
        if mode == "none" and not self._is_replaying:
            _fail_test(f"{self.recording_path} does not exist, and the record mode is none")
        self.is_recording = mode == "new_episodes" or not self._is_replaying
        self.path = _find_program()
        # A replay hides the recording from tool results by its name, but not its directory.
        self._new_recording = temporary_directory / self.recording_path.name
        self.recording_path.parent.mkdir(parents=True, exist_ok=True)
        self._run_id = uuid.uuid4().hex
        self._reported_miss_count = 0

        ignore = [options.ignore] if isinstance(options.ignore, str) else options.ignore
        settings = {"RUN_ID": self._run_id, "RUNTIME_PATH": _find_real_runtime()}
        if self.is_recording:
            settings["RECORD"] = str(self._new_recording)
        if self._is_replaying:
            settings["REPLAY"] = str(self.recording_path)
            settings["IGNORE"] = "\n".join(ignore)
            settings["REPEAT"] = "1" if options.repeat else ""
            settings["ON_MISS"] = "forward" if self.is_recording else ""
        self.env = {f"INFERWIRE_{name}": value for name, value in settings.items() if value}
        self.env["COPILOT_CLI_PATH"] = self.path

    def set_environment(self, monkeypatch: pytest.MonkeyPatch) -> None:
        for name in _OWN_SETTINGS:
            monkeypatch.delenv(f"INFERWIRE_{name}", raising=False)
        for name, value in self.env.items():
            monkeypatch.setenv(name, value)

    def check_misses(self) -> None:
        """Fail the test if a request so far was not in the recording."""
        if self._is_replaying:
            self._report_new_misses(read_replay_report(self.recording_path, self._run_id).misses)

    def finish_test(self, *, passed: bool) -> None:
        """After the test's other fixtures: check the replay, and save the recording if `passed`."""
        if self._is_replaying:
            report = finish_replay(self.recording_path, self._run_id)
            self._report_new_misses(report.misses)
            if passed and report.unused and not (self.is_recording or self._options.allow_unused):
                self._fail_replay("recorded answer(s) were never requested", report.unused)
        if passed and self.is_recording:
            if not self._new_recording.exists():
                _fail_test(
                    f"nothing was recorded, because the test did not start {_PROGRAM}. A client "
                    "with its own path or env needs inferwire_runtime.path and .env"
                )
            with (
                self._new_recording.open("rb") as source,
                open_replacement(self.recording_path, mode=0o600) as target,
            ):
                shutil.copyfileobj(source, target)

    def _report_new_misses(self, misses: Sequence[str]) -> None:
        new_misses, self._reported_miss_count = misses[self._reported_miss_count :], len(misses)
        if new_misses:
            self._fail_replay("request(s) were not in the recording", new_misses)

    def _fail_replay(self, problem: str, details: Sequence[str]) -> NoReturn:
        advice = f"To record {self.recording_path} again, pass --inferwire-record-mode=all"
        _fail_test("\n".join([f"{len(details)} {problem}:", *details, advice]))


def _fail_test(message: str) -> NoReturn:
    pytest.fail(f"inferwire: {message}", pytrace=False)


def _parse_markers(item: pytest.Item) -> _MarkerOptions:
    """Merge the `inferwire` markers of the module, the class and the test, in that order."""
    options = _MarkerOptions()
    for marker in reversed(list(item.iter_markers("inferwire"))):
        names = attrs.fields_dict(_MarkerOptions).keys()
        if marker.args or not marker.kwargs.keys() <= names:
            _fail_test(f"the marker takes only the keyword arguments {', '.join(names)}")
        options = attrs.evolve(options, **marker.kwargs)
    return options


def _make_default_path(item: pytest.Item) -> Path:
    """Return a path that differs for each test, even on a case-insensitive file system."""
    classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
    name = re.sub(r"[^\w.\[\]-]", "_", item.name, flags=re.ASCII).lower()[:_MAX_NAME_LENGTH]
    if name != item.name:
        name += "-" + hashlib.sha256(ascii(item.name).encode()).hexdigest()[:8]
    return Path("recordings", item.path.stem, ".".join([*classes, name, "jsonl"]))


def _find_program() -> str:
    # The environment that runs pytest need not be activated, so PATH is only the fallback.
    path = shutil.which(_PROGRAM, path=sysconfig.get_path("scripts")) or shutil.which(_PROGRAM)
    return path or _fail_test(f"{_PROGRAM} is not on PATH")


def _find_real_runtime() -> str:
    for name in ("INFERWIRE_RUNTIME_PATH", "COPILOT_CLI_PATH"):
        if (path := os.environ.get(name)) and Path(path).name != _PROGRAM:
            return path
    try:
        # A download inside the program would exceed the SDK's start-up timeout.
        return str(install_runtime(progress=print).binary)
    except InferwireError as error:
        _fail_test(str(error))
