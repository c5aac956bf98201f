"""Benchmark results. The field names of these classes are the saved JSON format."""

import math
import statistics
from collections.abc import Sequence
from typing import Annotated

import attrs
import msgspec

from .sampling import MIB, Sample

# The single-threaded harness is the bottleneck above this CPU utilization. It is also the
# bottleneck above 50% if it uses more CPU than the provider, because the two run alternately.
_SATURATED_UTILIZATION = 0.85
_MIN_TAIL_LATENCIES = 100

Positive = Annotated[float, msgspec.Meta(gt=0)]


def format_number(value: float) -> str:
    """Format `value` with three significant digits."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"


def format_duration(microseconds: float) -> str:
    for size, unit in ((1e6, "s"), (1e3, "ms")):
        if microseconds >= size:
            return f"{format_number(microseconds / size)} {unit}"
    return f"{format_number(microseconds)} µs"


@attrs.frozen
class Statistics:
    samples: tuple[float, ...]
    median: Positive
    low: float
    high: Positive
    cpu_us: float  # The provider's CPU time for one unit of work.
    peak_mib: float
    p99_us: float | None = None
    ceiling: float | None = None  # The rate at which the harness would use 100% of a core.
    limited: bool = False  # True if the harness was the bottleneck.

    @classmethod
    def from_samples(cls, samples: Sequence[Sample], *, rate: bool, tail: bool) -> "Statistics":
        values = tuple(sample.value for sample in samples)
        latencies = sorted(each for sample in samples for each in sample.latencies)
        cpu = statistics.median(sample.provider_cpu / sample.units for sample in samples)
        harness = statistics.median(sample.harness_cpu / sample.units for sample in samples)
        utilization = statistics.median(sample.harness_cpu / sample.seconds for sample in samples)
        has_tail = tail and len(latencies) >= _MIN_TAIL_LATENCIES
        return cls(
            samples=values,
            median=statistics.median(values),
            low=min(values),
            high=max(values),
            cpu_us=cpu * 1e6,
            peak_mib=max(sample.peak_bytes for sample in samples) / MIB,
            p99_us=latencies[math.ceil(0.99 * len(latencies)) - 1] * 1e6 if has_tail else None,
            ceiling=1 / harness if rate and harness else None,
            limited=rate
            and (utilization > _SATURATED_UTILIZATION or (utilization > 0.5 and harness > cpu)),
        )

    def format_values(self) -> dict[str, str]:
        """Return each statistic as text, by column name."""
        spread = (self.high - self.low) / 2 / self.median
        return {
            "median": format_number(self.median) + ("*" if self.limited else ""),
            "spread": f"±{spread:.0%}" if len(self.samples) > 1 else "",
            "cpu": format_duration(self.cpu_us),
            "tail": "" if self.p99_us is None else format_duration(self.p99_us),
            "memory": f"{format_number(self.peak_mib)} MiB",
            "ceiling": "" if self.ceiling is None else format_number(self.ceiling),
        }


@attrs.frozen
class Cell:
    provider: str
    figures: Statistics | None = None
    failure: str | None = None
    skipped: str | None = None


@attrs.frozen
class Speedup:
    """How many times better the first provider is than another. A ratio below 1 is worse."""

    ratio: float
    by_cpu: bool

    def __str__(self) -> str:
        ratio = f"{self.ratio:.2f}" if self.ratio < 10 else format_number(self.ratio)
        return f"{ratio}×" + ("*" if self.by_cpu else "")


@attrs.frozen
class RowResult:
    id: str
    title: str
    unit: str
    per: str
    higher_is_better: bool
    latency_of: str | None
    cells: tuple[Cell, ...]
    floor: Cell | None = None  # The same workload with no provider.

    @property
    def cells_with_floor(self) -> tuple[Cell, ...]:
        return (self.floor, *self.cells) if self.floor else self.cells

    def format_floor_ratio(self, cell: Cell) -> str:
        """Return `cell`'s median as a multiple of the floor's, or "" if either has none."""
        if cell is self.floor or not (cell.figures and self.floor and self.floor.figures):
            return ""
        return f"{cell.figures.median / self.floor.figures.median:.2f}×"

    def get_speedup(self, cell: Cell) -> Speedup | None:
        first, other = self.cells[0].figures, cell.figures
        if cell is self.cells[0] or cell is self.floor or not (first and other):
            return None
        if (first.limited or other.limited) and first.cpu_us and other.cpu_us:
            return Speedup(other.cpu_us / first.cpu_us, by_cpu=True)
        ratio = first.median / other.median
        return Speedup(ratio if self.higher_is_better else 1 / ratio, by_cpu=False)

    @property
    def speedup_over_best(self) -> Speedup | None:
        speedups = filter(None, map(self.get_speedup, self.cells))
        return min(speedups, key=lambda speedup: speedup.ratio, default=None)


@attrs.frozen
class ProviderInfo:
    label: str
    version: str | None = None
    toolchain: str | None = None

    def __str__(self) -> str:
        details = ", ".join(filter(None, (self.version, self.toolchain)))
        return f"{self.label} ({details})" if details else self.label


@attrs.frozen
class Settings:
    rounds: int = 5
    seconds: float = 0.25
    scale: float = 1.0
    warm_up: float | None = None  # Seconds. None selects a default for each provider.
    patience: float = 15.0  # The idle timeout in seconds, named as `--patience` and in the JSON.


@attrs.frozen
class BenchResult:
    machine: str
    settings: Settings
    providers: tuple[ProviderInfo, ...]
    rows: tuple[RowResult, ...]
    seconds: float
    notes: tuple[str, ...] = ()  # Warnings, and the reasons for skipped providers and rows.

    def __attrs_post_init__(self) -> None:
        labels = [info.label for info in self.providers]
        if not labels or any([cell.provider for cell in row.cells] != labels for row in self.rows):
            raise ValueError("each row needs one cell for each provider")

    @property
    def description(self) -> str:
        settings = self.settings
        scale = "" if settings.scale == 1 else f", sizes × {settings.scale:g}"
        rounds = f"{settings.rounds} round{'s' * (settings.rounds != 1)}"
        providers = ", ".join(map(str, self.providers))
        return f"{providers}. {self.machine}. {rounds} of {settings.seconds:g} s or more{scale}."

    @property
    def legend(self) -> str:
        return (
            "Values are the median of the rounds ± half their range. On stdio, the floor is the "
            "runtime with no provider, and × is a multiple of its time. Speedup is how many times "
            f"better {self.providers[0].label} is; below 1 it is worse. The ceiling is the rate at "
            "which the harness would saturate a core. * marks a value that the harness limited, "
            "and a speedup that therefore compares CPU time per unit of work."
        )
