"""Runs one row on every provider, with interleaved samples."""

import asyncio
import contextlib
import os
import platform
import sys
from collections.abc import Mapping

import psutil

from inferwire.descriptors import raise_descriptor_limit

from ..providers import Provider
from .results import Cell, RowResult, Settings, Statistics
from .rows import Row
from .sampling import NO_PROVIDER, Sample, Sampler, Workload, WorkloadConfig
from .watchdog import ProviderFailure

# Seconds of load before the first sample. Java and Node need more, for their JIT compilers.
_WARM_UP = {"java": 4.0, "node": 1.0}
_DEFAULT_WARM_UP = 0.2
# Lets the previous provider finish garbage collection.
_SETTLE_SECONDS = 0.01
_BUSY_PERCENT = 30


def run_row(row: Row, providers: Mapping[str, Provider], settings: Settings) -> RowResult:
    workload = row.make_workload()
    candidates = {**providers, NO_PROVIDER.name: NO_PROVIDER} if row.stdio else providers
    skip_reasons = {
        label: "does not support WebSocket"
        if row.websocket and "websocket" not in provider.features
        else workload.get_skip_reason(provider)
        for label, provider in candidates.items()
    }
    configs = {
        label: WorkloadConfig(provider, _get_warm_up(row, provider, settings), settings.patience)
        for label, provider in candidates.items()
        if not skip_reasons[label]
    }
    raise_descriptor_limit()  # Every provider's pool stays open until the row ends.
    samples, failures = asyncio.run(_collect_samples(workload, configs, settings))

    def make_cell(label: str) -> Cell:
        if skip_reasons[label]:
            return Cell(label, skipped=skip_reasons[label])
        if label in failures:
            return Cell(label, failure=failures[label])
        return Cell(
            label,
            Statistics.from_samples(samples[label], rate=row.is_rate, tail=bool(row.latency_of)),
        )

    cells = tuple(map(make_cell, providers))
    floor = make_cell(NO_PROVIDER.name) if row.stdio else None
    return RowResult(
        row.id, row.title, row.unit, row.per, row.is_rate, row.latency_of, cells, floor
    )


def _get_warm_up(row: Row, provider: Provider, settings: Settings) -> float:
    if settings.warm_up is not None:
        return settings.warm_up
    runs_under_node = row.stdio and provider.name in ("reference", NO_PROVIDER.name)
    return _WARM_UP.get("node" if runs_under_node else provider.name, _DEFAULT_WARM_UP)


async def _collect_samples(
    workload: Workload, configs: Mapping[str, WorkloadConfig], settings: Settings
) -> tuple[dict[str, list[Sample]], dict[str, str]]:
    samples: dict[str, list[Sample]] = {label: [] for label in configs}
    failures: dict[str, str] = {}
    running: dict[str, tuple[Sampler, contextlib.AsyncExitStack]] = {}
    async with contextlib.AsyncExitStack() as stack:
        for label, config in configs.items():
            provider_stack = await stack.enter_async_context(contextlib.AsyncExitStack())
            try:
                running[label] = (
                    await provider_stack.enter_async_context(workload.open_sampler(config)),
                    provider_stack,
                )
            except ProviderFailure as failure:
                failures[label] = str(failure)
        for round_index in range(settings.rounds):
            # Reverse the order each round, so that no provider's position is constant.
            for label in list(running)[:: -1 if round_index % 2 else 1]:
                sampler, provider_stack = running[label]
                await asyncio.sleep(_SETTLE_SECONDS)
                try:
                    samples[label].append(await sampler(settings.seconds))
                except ProviderFailure as failure:
                    failures[label] = str(failure)
                    del running[label]
                    await provider_stack.aclose()
    return samples, failures


def is_machine_busy() -> bool:
    """Return True if other programs are using the CPUs. Call it only between rows."""
    return psutil.cpu_percent(0.1) > _BUSY_PERCENT


def describe_machine() -> str:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    memory = psutil.virtual_memory().total / (1 << 30)
    return f"{platform.system()} {platform.machine()}, {cores} cores, {memory:.0f} GiB"
