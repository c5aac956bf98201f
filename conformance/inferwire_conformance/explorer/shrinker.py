"""Reduces a failing conversation to a minimal one that still fails."""

from collections.abc import Callable, Iterator, Sequence

import attrs

from .steps import LINK, Argument, Conversation, ConversationBuilder, Step, get_verbs

# Plays conversations in order, and returns the first that still fails.
FirstFailing = Callable[[Sequence[Conversation]], Conversation | None]

_SIMPLER_VERBS = {
    "sized": "chunked",
    "unsized": "chunked",
    "fragments": "data",
    "reset": "drop",
    "reject": "refuse",
}


def shrink_conversation(
    conversation: Conversation, find_first_failing: FirstFailing
) -> Conversation:
    tried = {conversation, ()}
    while True:
        before = conversation
        for reductions in _remove_exchanges, _remove_steps, _simplify_steps:
            while True:
                # Removing a step can make later steps invalid; the builder drops those too.
                legal = dict.fromkeys(
                    ConversationBuilder(steps).steps for steps in reductions(conversation)
                )
                candidates = [candidate for candidate in legal if candidate not in tried]
                found = find_first_failing(candidates) if candidates else None
                tried.update(candidates[: candidates.index(found) + 1] if found else candidates)
                if found is None:
                    break
                conversation = found
        if conversation == before:
            return conversation


def _remove_exchanges(steps: Conversation) -> Iterator[Conversation]:
    subjects = dict.fromkeys(step.subject for step in steps)
    names = [subject for subject in subjects if subject != LINK]
    for kept in [{name} for name in names] + [{name, LINK} for name in names]:
        yield tuple(step for step in steps if step.subject in kept)
    for subject in subjects:
        yield tuple(step for step in steps if step.subject != subject)


def _remove_steps(steps: Conversation) -> Iterator[Conversation]:
    length = len(steps)
    while length > 1:
        length = (length + 1) // 2
        for end in range(len(steps), 0, -length):
            yield steps[: max(0, end - length)] + steps[end:]


def _simplify_steps(steps: Conversation) -> Iterator[Conversation]:
    for index, step in enumerate(steps):
        for simpler in _simplify_step(step):
            yield (*steps[:index], simpler, *steps[index + 1 :])


def _simplify_step(step: Step) -> Iterator[Step]:
    if step.verb in _SIMPLER_VERBS:
        yield attrs.evolve(step, verb=_SIMPLER_VERBS[step.verb])
    for index, values in enumerate(get_verbs(step.subject)[step.verb].parameters):
        before, [argument, *after] = step.arguments[:index], step.arguments[index:]
        for value in _simplify_argument(argument, values):
            yield attrs.evolve(step, arguments=(*before, value, *after))


def _simplify_argument(argument: Argument, values: Sequence[Argument]) -> Sequence[Argument]:
    """For a number, only powers of two: each try that still fails costs a restart."""
    if isinstance(values, range) and isinstance(argument, int):
        return [size for size in (0, *(2**power for power in range(20))) if size < argument]
    return values[: min(1, values.index(argument))]
