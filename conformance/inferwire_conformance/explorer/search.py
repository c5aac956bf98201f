"""Runs many conversations against one provider, and shrinks a failure of each broken rule."""

import collections
import functools
import time
from collections.abc import Callable, Collection, Sequence

import attrs

from ..harness import Case
from ..results import CaseResult, Verdict
from ..rules import RULES
from .generator import generate_conversation
from .script import make_case
from .shrinker import shrink_conversation
from .steps import Conversation

# Runs cases on new processes of the provider until the callback returns False.
Run = Callable[[Sequence[Case], Callable[[CaseResult], bool]], object]

REPLAYS = 20
_UNDECIDED = (Verdict.SKIP, Verdict.ERROR)
_BATCH = 1000  # So that memory does not grow with the number of seeds.


@attrs.frozen
class Failure:
    rule: str
    seed: int
    conversation: Conversation
    result: CaseResult
    repeats: bool = False  # It failed again on a new process.


@attrs.define
class SearchResult:
    played: int = 0
    failed: int = 0
    undecided: int = 0
    first_undecided: Failure | None = None
    broken: collections.Counter[str] = attrs.field(factory=collections.Counter)
    shortest: dict[str, Failure] = attrs.field(factory=dict)  # By rule.


@attrs.frozen(kw_only=True)
class Explorer:
    strict: bool = False
    websocket: bool = True
    ignored: Collection[str] = ()

    @functools.cached_property
    def _counted(self) -> frozenset[str]:
        rules = (rule.id for rule in RULES.values() if self.strict or rule.level == "MUST")
        return frozenset(rules).difference(self.ignored)

    def get_broken_rules(self, result: CaseResult) -> list[str]:
        """Return the rules that `result` breaks, except ignored ones."""
        if result.verdict is Verdict.ERROR:
            return []
        return list(dict.fromkeys(f.rule for f in result.findings if f.rule in self._counted))

    def search_seeds(
        self, run: Run, seeds: range, should_continue: Callable[[CaseResult], bool]
    ) -> SearchResult:
        summary = SearchResult()
        stopped = False

        def record_result(result: CaseResult) -> bool:
            nonlocal stopped
            seed = int(result.id.removeprefix("seed-"))
            self._count_result(summary, seed, conversations[seed], result)
            stopped = not should_continue(result)
            return not stopped

        while seeds and not stopped:
            batch, seeds = seeds[:_BATCH], seeds[_BATCH:]
            conversations = {
                seed: generate_conversation(seed, websocket=self.websocket) for seed in batch
            }
            run(
                [self._make_case(f"seed-{n}", steps) for n, steps in conversations.items()],
                record_result,
            )
        return summary

    def _count_result(
        self, summary: SearchResult, seed: int, steps: Conversation, result: CaseResult
    ) -> None:
        rules = self.get_broken_rules(result)
        summary.played += 1
        summary.failed += bool(rules)
        summary.broken.update(rules)
        for rule in rules:
            if rule not in summary.shortest or len(steps) < len(
                summary.shortest[rule].conversation
            ):
                summary.shortest[rule] = Failure(rule, seed, steps, result)
        if result.verdict is Verdict.ERROR:
            summary.undecided += 1
            summary.first_undecided = summary.first_undecided or Failure("", seed, steps, result)

    def shrink(self, run: Run, failure: Failure, seconds: float) -> Failure:
        """Return the simplest reproducible failure of the same rule found within `seconds`."""
        deadline = time.monotonic() + seconds
        history: list[Failure] = []

        def find_first_failing(candidates: Sequence[Conversation]) -> Conversation | None:
            if time.monotonic() >= deadline:
                return None
            found = self._find_first_failing(run, failure, candidates, deadline)
            if found is None:
                return None
            history.append(found)
            return found.conversation

        shrink_conversation(failure.conversation, find_first_failing)
        # Shrinking can leave a race that the provider seldom loses. Prefer a repeatable failure.
        for found in reversed([failure, *history[-2:]]):
            result = self.replay(run, found.conversation)
            if found.rule in self.get_broken_rules(result):
                return attrs.evolve(found, result=result, repeats=True)
        return failure

    def replay(self, run: Run, conversation: Conversation) -> CaseResult:
        """Run `conversation` on a new process until it fails, at most REPLAYS times."""
        results = []

        def should_continue(result: CaseResult) -> bool:
            results.append(result)
            return result.verdict not in _UNDECIDED and not self.get_broken_rules(result)

        run([self._make_case("steps", conversation)] * REPLAYS, should_continue)
        return results[-1]

    def _find_first_failing(
        self, run: Run, failure: Failure, candidates: Sequence[Conversation], deadline: float
    ) -> Failure | None:
        found: list[Failure] = []

        def should_continue(result: CaseResult) -> bool:
            if failure.rule in self.get_broken_rules(result):
                steps = candidates[int(result.id)]
                found.append(attrs.evolve(failure, conversation=steps, result=result))
            return not found and time.monotonic() < deadline

        run([self._make_case(str(n), steps) for n, steps in enumerate(candidates)], should_continue)
        return found[0] if found else None

    def _make_case(self, name: str, conversation: Conversation) -> Case:
        return make_case(name, conversation, self._counted)
