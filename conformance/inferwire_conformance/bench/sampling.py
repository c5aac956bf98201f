"""Timed samples, and the interface of the workloads that produce them."""

import contextlib
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

import attrs

from ..providers import Provider
from .process import ChildProcess

MIB = 1 << 20
NO_PROVIDER = Provider("no provider", ())  # The floor: the runtime uses its own HTTP client.


@attrs.define
class Sample:
    value: float = 0.0  # In the row's unit.
    units: float = 0.0  # The amount of work, such as the number of requests.
    seconds: float = 0.0
    provider_cpu: float = 0.0
    harness_cpu: float = 0.0
    peak_bytes: int = 0
    latencies: list[float] = attrs.Factory(list)

    @classmethod
    def from_start_up(cls, provider: ChildProcess, seconds: float) -> "Sample":
        """Return the sample, in ms, of a `provider` that has just started in `seconds`."""
        provider.refresh()
        return cls(
            value=seconds * 1e3,
            units=1,
            seconds=seconds,
            provider_cpu=sum(provider.get_cpu_seconds().values()),
            peak_bytes=provider.get_peak_resident_bytes(),
        )

    @contextlib.contextmanager
    def measure_block(self, provider: ChildProcess) -> Iterator[None]:
        """Add the block's wall time and CPU time to the sample."""
        provider.refresh()
        before = provider.get_cpu_seconds()
        wall, harness = time.perf_counter(), time.thread_time()
        yield
        self.seconds += time.perf_counter() - wall
        self.harness_cpu += time.thread_time() - harness
        self.provider_cpu += sum(
            now - before[pid] for pid, now in provider.get_cpu_seconds().items()
        )
        self.peak_bytes = provider.get_peak_resident_bytes()


Sampler = Callable[[float], Awaitable[Sample]]
"""Runs the workload for at least the given number of seconds, and at least once."""


@attrs.frozen
class WorkloadConfig:
    provider: Provider
    warm_up: float  # Seconds.
    timeout: float


class Workload(ABC):
    def get_skip_reason(self, provider: Provider) -> str | None:
        """Return why this workload does not apply to `provider`, or None if it does."""
        return None

    @abstractmethod
    def open_sampler(
        self, config: WorkloadConfig
    ) -> contextlib.AbstractAsyncContextManager[Sampler]:
        """Start the provider and warm it up. It keeps running, idle, between samples."""


SamplerIterator = AsyncIterator[Sampler]
