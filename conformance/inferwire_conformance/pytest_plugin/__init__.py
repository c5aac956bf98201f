"""A pytest plugin that records a test's model calls on its first run, and replays them afterwards.

pytest imports this module in every test run, so it imports only pytest until a test needs more.
"""

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from ._runtime import RecordedRuntime

RECORD_MODES = ("once", "none", "all", "new_episodes")

_RUNTIME = pytest.StashKey["RecordedRuntime"]()
_PASSED = pytest.StashKey[bool]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("inferwire").addoption(
        "--inferwire-record-mode",
        choices=RECORD_MODES,
        help="once (default): record a test that has no recording, otherwise replay. none: only "
        "replay. all: record again. new_episodes: replay, and record the requests that miss.",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "inferwire(record_mode=None, path=None, ignore=(), repeat=False, allow_unused=False): "
        "use the inferwire_runtime fixture with these settings",
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    # Without this, a marked test that does not request the fixture would call a live model.
    is_marked = metafunc.definition.get_closest_marker("inferwire") is not None
    if is_marked and "inferwire_runtime" not in metafunc.fixturenames:
        metafunc.fixturenames.insert(0, "inferwire_runtime")


@pytest.fixture
def inferwire_runtime(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Iterator["RecordedRuntime"]:
    """Make each Copilot SDK client that the test starts record or replay its model calls."""
    from ._runtime import RecordedRuntime

    runtime = RecordedRuntime(request.node, tmp_path_factory.mktemp("inferwire"), RECORD_MODES)
    request.node.stash[_RUNTIME], request.node.stash[_PASSED] = runtime, False
    with pytest.MonkeyPatch.context() as monkeypatch:
        runtime.set_environment(monkeypatch)
        yield runtime
    runtime.finish_test(passed=request.node.stash[_PASSED])


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None]:
    try:
        yield
    finally:
        # A miss is reported even if the test caught the session's error, or failed because of it.
        if runtime := item.stash.get(_RUNTIME, None):
            runtime.check_misses()


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.when == "call" and _RUNTIME in item.stash:
        # A test that is expected to fail needs its recording as much as one that passes.
        item.stash[_PASSED] = report.passed or hasattr(report, "wasxfail")
    return report
