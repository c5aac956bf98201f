"""Runs the exchanges in rounds, and reads the provider's gauges between them."""

import collections
import json
from collections.abc import Callable
from typing import IO

import attrs
import trio
import trustme

import inferwire

from . import probe
from .exchange import SoakExchange
from .link import MIB, TIMEOUT, SoakFailure, SoakLink, require, start_provider
from .plan import Fault, Planner, join_chunks
from .upstream import SoakUpstream

# Bounded caches, such as trio's heap of deadlines, hold more or less at each reading.
_OBJECT_TOLERANCE = 50
_BLOCK_TOLERANCE = 10_000
# The allocator keeps its high-water mark, which a later round may top.
_MEMORY_TOLERANCE = 1.25


@attrs.frozen(kw_only=True)
class Settings:
    exchanges: int
    concurrency: int
    rounds: int
    seed: int
    handler: str
    record: str | None


@attrs.frozen
class Gauges:
    tasks: int
    objects: int
    blocks: int
    descriptors: int
    memory: int

    def __str__(self) -> str:
        return (
            f"{self.tasks} tasks, {self.descriptors} descriptors, {self.objects:,} objects, "
            f"{self.blocks:,} blocks, {self.memory / MIB:.0f} MiB resident"
        )


class Soak:
    def __init__(self, settings: Settings, print_line: Callable[[str], object]) -> None:
        self._settings = settings
        self._print_line = print_line
        self._planner = Planner(settings.seed)
        self._authority = trustme.CA()
        self._exchanges: dict[str, SoakExchange] = {}
        self._upstream = SoakUpstream(self._exchanges, self._authority)
        self._counts: collections.Counter[tuple[str, bool]] = collections.Counter()
        self._bytes = self._open = self._max_open = 0

    async def run(self, log: IO[bytes] | int) -> None:
        """Raises Broken, in a group, at the first fault of the provider's."""
        settings = self._settings
        per_round = -(-settings.exchanges // settings.rounds)
        limits = {
            # The first round fills this memory, and idle connections go between rounds.
            "finished_ids": min(inferwire.Limits().finished_ids, per_round),
            "idle_seconds": 0.5,
            # One busy process runs every server.
            **dict.fromkeys(("connect_seconds", "handshake_seconds", "close_seconds"), TIMEOUT),
        }
        options = [f"--handler={probe.__name__}:handler"]
        options += [f"--limit={name}={value}" for name, value in limits.items()]
        if settings.record:
            options.append(f"--record={settings.record}")
        with self._authority.cert_pem.tempfile() as authority:
            env = {"SSL_CERT_FILE": authority, probe.HANDLER_VARIABLE: settings.handler}
            async with start_provider(options, env, log) as link, trio.open_nursery() as nursery:
                await nursery.start(self._upstream.serve_forever)
                start_time = trio.current_time()
                readings = [await self._read_idle_gauges(link)]
                self._print_line(f"at the start: {readings[0]}")
                for first in range(0, settings.exchanges, per_round):
                    numbers = range(first, min(first + per_round, settings.exchanges))
                    await self._run_round(link, numbers)
                    readings.append(await self._read_idle_gauges(link))
                    self._print_line(f"after {numbers.stop:,}: {readings[-1]}")
                    _check_for_leaks(readings)
                self._print_summary(trio.current_time() - start_time, link)
                nursery.cancel_scope.cancel()

    async def _run_round(self, link: SoakLink, numbers: range) -> None:
        queue = iter(numbers)

        async def run_worker() -> None:
            for number in queue:
                await self._run_exchange(SoakExchange(self._planner.make_plan(number), link))

        async with trio.open_nursery() as nursery:
            for _ in range(self._settings.concurrency):
                nursery.start_soon(run_worker)

    async def _run_exchange(self, exchange: SoakExchange) -> None:
        plan = exchange.plan
        self._exchanges[plan.name] = (
            exchange  # Kept, because its request may reach the upstream late.
        )
        self._open += 1
        self._max_open = max(self._max_open, self._open)
        try:
            with trio.move_on_after(TIMEOUT) as deadline:
                await exchange.run_plan(self._upstream.get_address(plan))
            require(not deadline.cancelled_caught, "it timed out")
        except SoakFailure as error:
            raise SoakFailure(f"{plan.name} ({plan.fault}): {error}") from None
        self._open -= 1
        self._counts[exchange.fault, plan.websocket] += 1
        self._bytes += len(join_chunks(exchange.sent)) + len(join_chunks(exchange.received))

    async def _read_idle_gauges(self, link: SoakLink) -> Gauges:
        """Wait for the provider to close every upstream connection, and read the gauges."""
        with trio.move_on_after(TIMEOUT):
            while self._upstream.open_connection_count or link.pending_call_ids:
                await trio.sleep(0.05)
        require(not self._upstream.open_connection_count, "an upstream connection was left open")
        require(not link.pending_call_ids, "a call was never answered")
        self._exchanges.clear()
        with link.open_frames("gauges") as frames:
            link.send_start("gauges", probe.URL)
            answer = await link.read_response(frames)
        descriptors, memory = link.process.num_fds(), link.process.memory_info().rss
        return Gauges(**json.loads(answer.body), descriptors=descriptors, memory=memory)

    def _print_summary(self, seconds: float, link: SoakLink) -> None:
        self._print_line(f"\n{'fault':26}{'http':>10}{'websocket':>10}")
        for fault in Fault:
            self._print_line(
                f"{fault:26}{self._counts[fault, False]:10,}{self._counts[fault, True]:10,}"
            )
        self._print_line(
            f"\npassed: {self._counts.total():,} exchanges, up to {self._max_open:,} at once, "
            f"{self._upstream.connection_count:,} upstream connections, "
            f"{self._bytes / MIB:,.0f} MiB of bodies, in {seconds:.0f} s\n"
            f"the provider took {link.get_cpu_seconds():.0f} s of CPU "
            f"and at most {link.tree.get_peak_resident_bytes() / MIB:.0f} MiB"
        )


def _check_for_leaks(readings: list[Gauges]) -> None:
    """Memory is compared with the first round's, which loads modules and fills bounded caches."""
    fresh, warm, now = readings[0], readings[1], readings[-1]
    require(now.tasks == fresh.tasks, "tasks were left behind")
    require(now.descriptors == fresh.descriptors, "descriptors were left behind")
    require(now.objects <= warm.objects + _OBJECT_TOLERANCE, "objects were left behind")
    require(now.blocks <= warm.blocks + _BLOCK_TOLERANCE, "blocks of memory were left behind")
    require(now.memory <= warm.memory * _MEMORY_TOLERANCE, "resident memory grew")
