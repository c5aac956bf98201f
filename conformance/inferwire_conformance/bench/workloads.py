"""The workloads that run against the scripted runtime."""

import asyncio
import contextlib
import functools
import itertools
import statistics
import time
from collections.abc import Callable, Sequence

import attrs

from . import payloads
from .context import BenchContext
from .exchanges import CompletionCallback, HttpExchange, PacedExchange, WebSocketExchange
from .payloads import EVENT_BYTES, Messages, Request, Response
from .sampling import MIB, Sample, SamplerIterator, Workload, WorkloadConfig

RequestResponsePair = tuple[Request, Response]


def make_short_request(seed: int = 0) -> Request:
    return Request.from_body(payloads.make_text(200, seed))


async def _run_jobs(
    context: BenchContext,
    start_job: Callable[[CompletionCallback], object],
    seconds: float,
    *,
    concurrency: int = 1,
    min_count: int = 0,
    units: float = 1,
) -> Sample:
    """Measure the rate of `concurrency` parallel jobs, for `seconds` and `min_count` jobs."""
    sample = Sample()
    finished: asyncio.Future[None] = asyncio.Future()
    started_count = 0

    def start_next(now: float) -> None:
        nonlocal started_count
        started_count += 1
        start_job(functools.partial(record_completion, now))

    def record_completion(start_time: float) -> None:
        now = time.perf_counter()
        sample.latencies.append(now - start_time)
        if now < deadline or started_count < min_count:
            start_next(now)
        elif len(sample.latencies) == started_count:
            finished.set_result(None)

    with sample.measure_block(context.provider):
        deadline = time.perf_counter() + seconds
        for _ in range(concurrency):
            start_next(time.perf_counter())
        await context.watchdog.wait_for(finished)
    sample.units = started_count * units
    sample.value = sample.units / sample.seconds
    return sample


def _cycle_exchanges(
    context: BenchContext, pairs: Sequence[RequestResponsePair]
) -> Callable[[CompletionCallback], object]:
    cycle = itertools.cycle(pairs)
    return lambda on_complete: HttpExchange(context, *next(cycle), on_complete)


@attrs.frozen
class HttpRequests(Workload):
    """Back-to-back HTTP exchanges. Distinct `pairs` expose a body sent on the wrong exchange."""

    pairs: Sequence[RequestResponsePair]
    concurrency: int = 1
    units: float = 1  # Units of work per exchange.
    tls: bool = False

    @contextlib.asynccontextmanager
    async def open_sampler(self, config: WorkloadConfig) -> SamplerIterator:
        with BenchContext(config.timeout) as context:
            await context.start_scripted(config.provider, tls=self.tls)
            start_job = _cycle_exchanges(context, self.pairs)
            take_sample = functools.partial(
                _run_jobs, context, start_job, concurrency=self.concurrency, units=self.units
            )
            await take_sample(config.warm_up)
            yield take_sample


@attrs.frozen
class WebSocketRoundTrips(Workload):
    """One WebSocket. Each request is sent when the previous response is complete."""

    response: Messages
    quickack: bool = True

    @contextlib.asynccontextmanager
    async def open_sampler(self, config: WorkloadConfig) -> SamplerIterator:
        with BenchContext(config.timeout) as context:
            await context.start_scripted(config.provider, quickack=self.quickack)
            socket = WebSocketExchange(context, make_short_request(), self.response)
            await context.watchdog.wait_for(socket.opened)
            take_sample = functools.partial(
                _run_jobs, context, socket.send_request, units=len(self.response.texts)
            )
            # Without quickack the delayed-ACK timer dominates, so JIT warm-up has no effect.
            await take_sample(config.warm_up if self.quickack else 0)
            yield take_sample


@attrs.frozen
class PacedStreams(Workload):
    """Concurrent streams that each send one event per `interval` seconds."""

    streams: int
    events: int
    interval: float
    get_value: Callable[[Sample], float]
    # If True, opening the streams is timed. If False, their starts are spread over one interval.
    time_opening: bool = False

    @contextlib.asynccontextmanager
    async def open_sampler(self, config: WorkloadConfig) -> SamplerIterator:
        bodies = [payloads.make_events(self.events, seed) for seed in range(self.streams)]
        pairs = [
            (make_short_request(seed), Response(b"".join(body), (payloads.STREAM_HEAD,)))
            for seed, body in enumerate(bodies)
        ]
        with BenchContext(config.timeout) as context:
            await context.start_scripted(config.provider)
            # Warm up at full speed: at the paced rate, JIT compilation would take minutes.
            warm_up_pairs = [
                (make_short_request(), Response.from_parts(payloads.make_events(4, 0)))
            ]
            await _run_jobs(context, _cycle_exchanges(context, warm_up_pairs), config.warm_up)
            yield functools.partial(self._take_sample, context, pairs)

    async def _take_sample(
        self, context: BenchContext, pairs: Sequence[RequestResponsePair], _seconds: float
    ) -> Sample:
        sample = Sample(units=self.streams * self.events)
        loop = asyncio.get_running_loop()
        finished: asyncio.Future[None] = asyncio.Future()
        ends = itertools.count(1)

        def count_completion() -> None:
            if next(ends) == self.streams:
                finished.set_result(None)

        def send_event(stream: PacedExchange, due: float, remaining: int) -> None:
            stream.send_event(EVENT_BYTES)
            if remaining > 1:
                loop.call_at(
                    due + self.interval, send_event, stream, due + self.interval, remaining - 1
                )

        def schedule_events(stream: PacedExchange, delay: float, _opened: object = None) -> None:
            due = loop.time() + delay
            loop.call_at(due, send_event, stream, due, self.events)

        if self.time_opening:
            with sample.measure_block(context.provider):
                streams = [PacedExchange(context, *pair, count_completion) for pair in pairs]
                for stream in streams:
                    stream.opened.add_done_callback(
                        functools.partial(schedule_events, stream, self.interval)
                    )
                await context.watchdog.wait_for(finished)
        else:
            streams = [PacedExchange(context, *pair, count_completion) for pair in pairs]
            await context.watchdog.wait_for(asyncio.gather(*(stream.opened for stream in streams)))
            await asyncio.sleep(0.05)  # Let the response heads reach the runtime.
            with sample.measure_block(context.provider):
                for index, stream in enumerate(streams):
                    schedule_events(stream, self.interval * index / self.streams)
                await context.watchdog.wait_for(finished)
        sample.latencies = [delay for stream in streams for delay in stream.delays]
        sample.value = self.get_value(sample)
        return sample


def get_median_delay(sample: Sample) -> float:
    return statistics.median(sample.latencies) * 1e6


def get_cpu_per_event(sample: Sample) -> float:
    return sample.provider_cpu / sample.units * 1e6


def get_duration(sample: Sample) -> float:
    return sample.seconds


@attrs.frozen
class StartUp(Workload):
    @contextlib.asynccontextmanager
    async def open_sampler(self, config: WorkloadConfig) -> SamplerIterator:
        async def take_sample(_seconds: float) -> Sample:
            with BenchContext(config.timeout) as context:
                seconds = await context.start_scripted(config.provider)
                return Sample.from_start_up(context.provider, seconds)

        await take_sample(0)  # Loads the provider's files into the page cache.
        yield take_sample


@attrs.frozen
class PeakMemory(Workload):
    """Peak memory of a new process after a fixed `count` of requests."""

    pairs: Sequence[RequestResponsePair]
    concurrency: int
    count: int

    @contextlib.asynccontextmanager
    async def open_sampler(self, config: WorkloadConfig) -> SamplerIterator:
        async def take_sample(_seconds: float) -> Sample:
            with BenchContext(config.timeout) as context:
                await context.start_scripted(config.provider)
                start_job = _cycle_exchanges(context, self.pairs)
                result = await _run_jobs(
                    context, start_job, 0, concurrency=self.concurrency, min_count=self.count
                )
                return attrs.evolve(result, value=result.peak_bytes / MIB, latencies=[])

        yield take_sample
