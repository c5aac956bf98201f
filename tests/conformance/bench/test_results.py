import attrs
import pytest

from inferwire_conformance.bench import payloads
from inferwire_conformance.bench.display import render_markdown
from inferwire_conformance.bench.results import (
    BenchResult,
    Cell,
    ProviderInfo,
    RowResult,
    Settings,
    Statistics,
    format_duration,
    format_number,
)
from inferwire_conformance.bench.sampling import Sample


def make_statistics(value, *, harness=0.1, provider=0.9, rate=True):
    sample = Sample(value, value, seconds=1, provider_cpu=provider, harness_cpu=harness)
    return Statistics.from_samples([sample], rate=rate, tail=False)


def make_row(*all_figures, higher=True):
    cells = tuple(Cell(str(n), each) for n, each in enumerate(all_figures))
    return RowResult("id", "title", "unit", "request", higher, None, cells)


def test_the_median_resists_an_outlier_and_the_spread_shows_it():
    statistics = Statistics.from_samples(
        [Sample(value, 1, 1) for value in (100, 10, 110)], rate=False, tail=False
    )
    assert (statistics.format_values()["median"], statistics.format_values()["spread"]) == (
        "100",
        "±50%",
    )


def test_p99_needs_100_latencies():
    def get_p99(count):
        sample = Sample(1, 1, 1, latencies=[n / 1e6 for n in range(count, 0, -1)])
        return Statistics.from_samples([sample], rate=False, tail=True).p99_us

    assert get_p99(200) == pytest.approx(198)
    assert get_p99(99) is None


@pytest.mark.parametrize(
    ("harness", "provider", "limited"),
    [(0.9, 1.0, True), (0.6, 0.4, True), (0.6, 1.0, False), (0.02, 0.01, False)],
)
def test_the_harness_limits_a_row_when_it_is_the_bottleneck(harness, provider, limited):
    statistics = make_statistics(1000, harness=harness, provider=provider)
    assert (statistics.limited, statistics.ceiling) == (limited, pytest.approx(1000 / harness))
    assert not make_statistics(1000, harness=harness, provider=provider, rate=False).limited


@pytest.mark.parametrize(
    ("higher", "speedups"), [(True, ["4.00×", "0.50×"]), (False, ["0.25×", "2.00×"])]
)
def test_a_speedup_above_one_means_better(higher, speedups):
    result = make_row(*map(make_statistics, (100, 25, 200)), None, higher=higher)
    assert [str(result.get_speedup(cell)) for cell in result.cells] == ["None", *speedups, "None"]
    assert str(result.speedup_over_best) == min(speedups)


def test_markdown_leads_with_the_rows_that_have_a_floor():
    scripted = make_row(make_statistics(7), make_statistics(8))
    stdio = attrs.evolve(
        scripted,
        title="stdio",
        cells=(Cell("0", make_statistics(150)), Cell("1", skipped="has no stdio")),
        floor=Cell("no provider", make_statistics(100)),
    )
    providers = (ProviderInfo("0"), ProviderInfo("1"))
    text = render_markdown(BenchResult("machine", Settings(), providers, (scripted, stdio), 1))
    assert text.index("| stdio | unit | 100 | 150 (1.50×) | - |") < text.index(
        "| title | unit | 7 | 8 |"
    )
    assert "- stdio (1): has no stdio." in text


def test_a_limited_figure_is_compared_by_cpu():
    result = make_row(
        make_statistics(100, provider=1.0), make_statistics(200, harness=0.95, provider=0.2)
    )
    assert str(result.speedup_over_best) == "0.10×*"


def test_numbers_have_three_significant_digits():
    assert [format_number(n) for n in (0.12345, 99.96, 123456)] == ["0.123", "100", "123,000"]
    assert [format_duration(n) for n in (12.34, 1234, 2e6)] == ["12.3 µs", "1.23 ms", "2 s"]


@pytest.mark.parametrize("size", [1, 77, 50_000, 1_000_003])
def test_text_has_the_size_that_its_row_claims(size):
    assert len(payloads.make_text(size, 1).decode().encode()) == size


def test_events_differ_and_have_the_size_that_the_docs_claim():
    events = payloads.make_events(10_000, 499)
    assert len(set(events)) == 10_000
    assert set(map(len, events)) == {180}
