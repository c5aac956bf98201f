"""Makes a conversation from a seed."""

import random
from collections.abc import Sequence

from .steps import (
    CUTS,
    EXCHANGE_VERBS,
    LINK,
    LINK_VERBS,
    NAMES,
    SIZES,
    Argument,
    Conversation,
    ConversationBuilder,
    Step,
    get_verbs,
)

_MAX_EXCHANGES = 6
_STEPS_PER_EXCHANGE = (4, 16)
_LINK_SHARE = 0.15
_ESSENTIAL = ("http", "end", "chunked", "accept", "data")
_BUFFER_SIZES = (126, 4096, 16_384, 65_536, 262_144)


def generate_conversation(seed: int, *, websocket: bool = True) -> Conversation:
    rng = random.Random(seed)
    # Each conversation favours some verbs and lacks others. This finds faults that need many
    # steps of one kind, which a uniform distribution would seldom generate.
    bias = {
        verb: rng.choice((1, 3) if verb in _ESSENTIAL else (0, 1, 1, 3))
        for verb in (*EXCHANGE_VERBS, *LINK_VERBS)
    }
    if not websocket:
        bias["websocket"] = 0
    names = NAMES[: rng.randint(1, _MAX_EXCHANGES)]
    builder = ConversationBuilder()
    for _ in range(len(names) * rng.randint(*_STEPS_PER_EXCHANGE)):
        subject = LINK if builder.steps and rng.random() < _LINK_SHARE else rng.choice(names)
        state, verbs = builder.progress[subject], get_verbs(subject)
        weights = {name: v.weight * bias[name] for name, v in verbs.items() if v.allowed(state)}
        if state.websocket and "end" in weights:
            weights["end"] /= 4  # It ends both directions.
        # Doing nothing is a choice too, or an exchange that is over would fill up with waits.
        idle = 20 if state.start and not state.upstream_open else 0.01
        [verb] = rng.choices([*weights, None], [*weights.values(), idle])
        if verb is not None:
            arguments = tuple(_choose_argument(rng, values) for values in verbs[verb].parameters)
            builder.try_append(Step(subject, verb, arguments))
    return builder.steps or (Step(names[0], "http"),)


def _choose_argument(rng: random.Random, values: Sequence[Argument]) -> Argument:
    if values is SIZES:
        near_a_boundary = rng.choice(_BUFFER_SIZES) + rng.randint(-2, 2)
        sizes = (0, rng.randint(1, 8), rng.randint(1, 300), near_a_boundary)
        return rng.choices(sizes, (2, 6, 10, 2))[0]
    if values is CUTS:
        return rng.choice((0, 1, 2, 3, 8))
    return rng.choice(values)
