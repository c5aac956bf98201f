import contextlib
import sys
from pathlib import Path

import attrs
import psutil
import pytest

from inferwire_conformance import adapters
from inferwire_conformance.bench.results import Settings
from inferwire_conformance.bench.rows import Row, iter_rows
from inferwire_conformance.bench.runner import run_row
from inferwire_conformance.bench.sampling import Sample, Workload
from inferwire_conformance.bench.watchdog import ProviderFailure
from inferwire_conformance.providers import Provider
from tests.support.runtime import get_installed_runtime

QUICK = Settings(rounds=1, seconds=0.01, warm_up=0.001, patience=60)
ROWS = {row.id: row for row in iter_rows(0.05)}
FAULTY_PROVIDER = (sys.executable, str(Path(__file__).with_name("faulty_provider.py")))


def run_provider(row, provider, settings=QUICK):
    before = set(psutil.Process().children(recursive=True))
    result = run_row(ROWS[row], {"it": provider}, settings)
    assert set(psutil.Process().children(recursive=True)) <= before
    return result


def run_cell(row, command, settings=QUICK):
    return run_provider(row, Provider("it", command), settings).cells[0]


@pytest.mark.parametrize(
    "row", [pytest.param(row, marks=pytest.mark.slow) if "long" in row else row for row in ROWS]
)
def test_the_reference_passes_every_row(row):
    if "turn" in row or ROWS[row].stdio:
        get_installed_runtime()
    result = run_provider(row, adapters.prepare_provider("reference", plain=True))
    assert (result.floor is not None) == ROWS[row].stdio
    for cell in result.cells_with_floor:
        assert (cell.failure, cell.skipped) == (None, None)
        assert min(cell.figures.median, cell.figures.cpu_us, cell.figures.peak_mib) > 0
        assert (cell.figures.ceiling is not None) == ROWS[row].is_rate


def test_the_stdio_rows_run_inferwire_runtime_and_skip_a_tcp_command():
    get_installed_runtime()
    reference = adapters.prepare_provider("reference", plain=True)
    providers = {
        "broken": attrs.evolve(reference, environment={"INFERWIRE_HANDLER": "missing:handler"}),
        "command": Provider("command", FAULTY_PROVIDER),
    }
    result = run_row(ROWS["stdio-turn"], providers, QUICK)
    assert result.floor.figures
    assert result.cells[0].failure.startswith("exited with status")
    assert result.cells[1].skipped == "attaches only over TCP"


@pytest.mark.parametrize("row", ["requests", "download", "round-trips"])
def test_an_independent_provider_passes(row):
    assert run_cell(row, (*FAULTY_PROVIDER, "none")).failure is None


@pytest.mark.parametrize(
    ("row", "failure", "expected"),
    [
        ("requests", "crashes", "exited with status 1: injected crash"),
        ("requests", "garbles-link", "sent a malformed frame"),
        ("requests", "garbles-http", "a malformed request"),
        ("requests", "changes-path", "unexpected upstream path /elsewhere"),
        ("requests", "alters-request", "altered a request"),
        ("requests", "repeats-request", "to the upstream twice"),
        ("requests", "skips-upstream", "that the upstream did not receive"),
        ("requests", "pipelines", "before the previous one was acknowledged"),
        ("requests", "omits-head", "data before the head"),
        ("requests", "changes-status", "responded with 500 data:"),
        ("requests", "reports-error", "with an error: no"),
        ("requests", "alters-response", "altered a response"),
        ("requests", "pads", "altered a response"),
        ("requests", "truncates", "ended a response of 540 bytes at 539"),
        ("requests", "changes-id", "an exchange that is not open"),
        ("gzip", "none", "still compressed"),
        ("round-trips", "refuses-socket", "with status 502"),
        ("round-trips", "invents-message", "that the upstream never sent"),
        ("round-trips", "repeats-message", "to the upstream twice"),
        ("round-trips", "sends-binary", "a text message as binary"),
        ("round-trips", "alters-message", "altered or reordered message 1"),
        ("round-trips", "closes-socket", "closed the WebSocket"),
    ],
)
def test_a_fault_is_reported_instead_of_statistics(row, failure, expected):
    cell = run_cell(row, (*FAULTY_PROVIDER, failure))
    assert cell.figures is None
    assert expected in cell.failure


def test_the_idle_timeout():
    cell = run_cell("requests", (*FAULTY_PROVIDER, "hangs"), attrs.evolve(QUICK, patience=0.3))
    assert cell.failure == "timed out after 0.3 s without traffic"


def test_the_total_timeout():
    cell = run_cell("requests", (*FAULTY_PROVIDER, "trickles"), attrs.evolve(QUICK, patience=0.21))
    # On a busy machine the idle timeout may expire first.
    assert cell.failure in (
        "timed out after 2.1 s in one sample",
        "timed out after 0.21 s without traffic",
    )


def test_a_program_that_does_not_exist_fails():
    assert "could not be started" in run_cell("start-up", ("/no/such/program",)).failure


def test_a_wrapped_provider_is_measured_and_ended_with_its_wrapper():
    wrapped = run_cell("requests", ("sh", "-c", '"$@"; true', "sh", *FAULTY_PROVIDER, "none"))
    assert wrapped.figures.peak_mib > 8  # A shell alone takes 2.


def test_a_provider_without_websocket_is_skipped_rather_than_failed():
    provider = Provider("it", (*FAULTY_PROVIDER, "crashes"), features=frozenset())
    [cell] = run_row(ROWS["messages"], {"it": provider}, QUICK).cells
    assert (cell.failure, cell.skipped) == (None, "does not support WebSocket")


def test_samples_are_interleaved_and_a_failure_affects_one_provider():
    order = []

    class Recording(Workload):
        @contextlib.asynccontextmanager
        async def open_sampler(self, config):
            async def sample(seconds):
                order.append(config.provider.name)
                if order == list("abccb"):
                    raise ProviderFailure("broke")
                return Sample(value=len(order), units=1, seconds=seconds)

            yield sample

    providers = {name: Provider(name, ()) for name in "abc"}
    row = Row("id", "title", "ms", "turn", Recording)
    a, b, c = run_row(row, providers, Settings(rounds=3)).cells
    assert order == list("abccbaac")
    assert (a.figures.samples, c.figures.samples) == ((1, 6, 7), (3, 4, 8))
    assert (b.figures, b.failure) == (None, "broke")
