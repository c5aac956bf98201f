"""The language of conversations: which steps there are, and when SPEC.md allows each."""

import collections
import string
from collections.abc import Callable, Iterable, Sequence

import attrs

from inferwire.errors import InferwireError

LINK = "link"
NAMES = tuple(string.ascii_lowercase)

# The values that an argument can take, simplest first.
KINDS = ("ascii", "text", "binary", "encoded")
SIZES = range(1_000_001)
STATUSES = (200, 201, 400, 404, 429, 500, 503)
CUTS = range(33)

HTTP_HEADS = ("chunked", "sized", "unsized")
REFUSALS = ("refuse", "reject")
FAULTS = ("unreachable", "deny", "crash", "drop", "reset", "babble")

Argument = str | int


@attrs.frozen
class Step:
    subject: str  # The name of an exchange, or LINK.
    verb: str
    arguments: tuple[Argument, ...] = ()

    def __str__(self) -> str:
        return ":".join([f"{self.subject}.{self.verb}", *map(str, self.arguments)])


Conversation = tuple[Step, ...]


@attrs.define
class ExchangeState:
    """What the two scripted sides have done in one exchange. Strings are step verbs."""

    start: str | None = None
    request_ended: bool = False
    holding: bool = False
    abandoned: str | None = None
    head: str | None = None
    ending: str | None = None

    @property
    def websocket(self) -> bool:
        return self.start == "websocket"

    @property
    def listening(self) -> bool:
        return self.start is not None and self.abandoned is None

    @property
    def request_open(self) -> bool:
        if self.websocket:
            return self.listening and self.head is not None and not self.request_ended
        return self.start is not None and self.abandoned != "cancel" and not self.request_ended

    @property
    def upstream_open(self) -> bool:
        closed_by_runtime = self.abandoned == "cancel" or (self.websocket and self.request_ended)
        return self.start is not None and self.ending is None and not closed_by_runtime

    @property
    def head_due(self) -> bool:
        # A provider may collect the whole body before it contacts the upstream.
        return self.upstream_open and not self.head and (self.websocket or self.request_ended)

    @property
    def streaming(self) -> bool:
        return self.upstream_open and self.head is not None

    def apply_verb(self, verb: str) -> None:
        if verb in ("http", "websocket", "unreachable"):
            self.start = verb
        if verb in (*HTTP_HEADS, "accept"):
            self.head = verb
        if verb in (*FAULTS, "finish"):
            self.ending = verb
        if verb in (*REFUSALS, "cancel"):
            self.abandoned = verb
        if verb in (*REFUSALS, "hold", "release"):
            self.holding = verb == "hold"
        self.request_ended |= verb == "end"


@attrs.frozen
class Verb:
    weight: float  # How often the generator picks it, among the verbs that are allowed.
    allowed: Callable[[ExchangeState], object] = lambda state: True
    parameters: tuple[Sequence[Argument], ...] = ()


_DATA = (KINDS, SIZES)

EXCHANGE_VERBS = {
    # The runtime.
    "http": Verb(12, lambda state: not state.start),
    "websocket": Verb(8, lambda state: not state.start),
    "unreachable": Verb(1, lambda state: not state.start),
    "send": Verb(10, lambda state: state.request_open, _DATA),
    "end": Verb(
        8, lambda state: state.request_open and not (state.websocket and state.ending), _DATA
    ),
    "cancel": Verb(1, lambda state: state.start and state.abandoned not in REFUSALS),
    "hold": Verb(2, lambda state: state.listening and not state.holding),
    "ack": Verb(5, lambda state: state.holding),
    "release": Verb(2, lambda state: state.holding),
    "refuse": Verb(0.4, lambda state: state.listening),
    "reject": Verb(0.2, lambda state: state.listening),
    "wait": Verb(5, lambda state: state.start),
    # The upstream.
    "chunked": Verb(20, lambda state: state.head_due and not state.websocket, (STATUSES,)),
    "sized": Verb(10, lambda state: state.head_due and not state.websocket, (STATUSES,)),
    "unsized": Verb(4, lambda state: state.head_due and not state.websocket, (STATUSES,)),
    "accept": Verb(30, lambda state: state.head_due and state.websocket),
    "deny": Verb(1, lambda state: state.head_due and state.websocket),
    "data": Verb(20, lambda state: state.streaming, _DATA),
    "fragments": Verb(4, lambda state: state.streaming and state.websocket, _DATA),
    "ping": Verb(2, lambda state: state.streaming and state.websocket),
    "finish": Verb(3, lambda state: state.streaming),
    "crash": Verb(1, lambda state: state.streaming and state.websocket),
    # Only the end of the connection ends an unsized body, so a fault there would look the same.
    "drop": Verb(0.7, lambda state: state.upstream_open and state.head != "unsized"),
    "reset": Verb(0.4, lambda state: state.upstream_open and state.head != "unsized"),
    "babble": Verb(
        0.4,
        lambda state: state.head_due or (state.streaming and state.head in ("chunked", "accept")),
    ),
}
LINK_VERBS = {
    "split": Verb(3, parameters=(CUTS,)),
    "pause": Verb(4),
    "respell": Verb(1),
    "notify": Verb(1),
}


def get_verbs(subject: str) -> dict[str, Verb]:
    return LINK_VERBS if subject == LINK else EXCHANGE_VERBS


class ConversationBuilder:
    """A conversation that takes only legal steps."""

    def __init__(self, steps: Iterable[Step] = ()) -> None:
        self.steps: Conversation = ()
        self.progress = collections.defaultdict[str, ExchangeState](ExchangeState)
        for step in steps:
            self.try_append(step)

    def try_append(self, step: Step) -> bool:
        state = self.progress[step.subject]
        allowed = bool(get_verbs(step.subject)[step.verb].allowed(state))
        if allowed:
            state.apply_verb(step.verb)
            self.steps += (step,)
        return allowed


def append_closing_steps(conversation: Conversation) -> Conversation:
    """Append the simplest steps that end each exchange and wait for the effects."""
    builder = ConversationBuilder(conversation)
    exchanges = {name: state for name, state in builder.progress.items() if state.start}
    if holding := [name for name, state in exchanges.items() if state.holding]:
        # Wait first, or the release could come before the hold has any effect.
        for step in *(Step(name, "wait") for name in holding), Step(LINK, "pause"):
            builder.try_append(step)
    for name, state in exchanges.items():
        # Only a frame can be refused, so a refusal needs more data to take effect.
        last = "data:ascii:1" if state.abandoned else "finish"
        words = ["accept", last] if state.websocket else ["end:ascii:0", "chunked:200", last]
        for word in ("release", *words):
            builder.try_append(_parse_step(f"{name}.{word}"))
    return (*builder.steps, *(Step(name, "wait") for name in exchanges))


def format_steps(conversation: Conversation) -> str:
    return " ".join(map(str, conversation))


def parse_steps(text: str) -> Conversation:
    builder = ConversationBuilder()
    for number, word in enumerate(text.split(), 1):
        if not builder.try_append(_parse_step(word)):
            raise InferwireError(f"step {number}, {word}, is not legal after the steps before it")
    if not builder.steps:
        raise InferwireError("a conversation needs at least one step")
    return builder.steps


def _parse_step(word: str) -> Step:
    subject, _, action = word.partition(".")
    verb, *texts = action.split(":")
    if subject not in (LINK, *NAMES):
        raise InferwireError(f"the step {word!r} must begin with `{LINK}.` or a letter, as in `a.`")
    verbs = get_verbs(subject)
    if verb not in verbs:
        raise InferwireError(f"the step {word!r} has none of the verbs {', '.join(verbs)}")
    parameters = verbs[verb].parameters
    arguments = tuple(int(text) if text.isdecimal() and len(text) < 9 else text for text in texts)
    if len(arguments) != len(parameters) or not all(map(_is_valid_argument, arguments, parameters)):
        usage = ":".join([verb, *map(_format_parameter, parameters)])
        raise InferwireError(f"the step {word!r} must have the form {subject}.{usage}")
    return Step(subject, verb, arguments)


def _is_valid_argument(argument: Argument, values: Sequence[Argument]) -> bool:
    return type(argument) is type(values[0]) and argument in values


def _format_parameter(values: Sequence[Argument]) -> str:
    if isinstance(values, range):
        return f"<{values[0]} to {values[-1]}>"
    return f"<{'|'.join(map(str, values))}>"
