"""The definition of a scenario, and the vocabulary in which it states the runtime's behavior."""

import ssl
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import attrs

from .answers import TOKENS

if TYPE_CHECKING:
    from .context import ModelCall, ScenarioContext

PARITY_RULE = "ALONE-1"  # Covers the differences that no more specific rule does.
API_KEY = "sk-parity-7c41d09be2a65f38"
PROXY_PASSWORD = "parity-5e19c7d3"
# The runtime and HTTP libraries treat 127.0.0.1 specially when they select a proxy. This address
# gets no such treatment, needs no DNS lookup, and still connects to the loopback interface.
REMOTE_HOST = "0.0.0.0"

# Outcomes of a turn.
ANSWERED = "answered"
RECOVERED = "answered after 1 failed call"
SILENTLY_RETRIED = "answered after a silent retry"
RETRYING = "failed, retrying"
RETRYING_AGAIN = "failed twice, retrying"
ABORTED = "aborted"
TIMED_OUT = "timed out"

# Requests at the upstream.
CHAT = "POST /v1/chat/completions"
RESPONSES = "POST /v1/responses"
HANDSHAKE = "UPGRADE /v1/responses"
MESSAGE = "message"

WEBSOCKET = {"wireApi": "responses", "transport": "websockets"}

Script = Callable[["ModelCall"], Awaitable[None]]


def format_failure(status: int | None) -> str:
    """Return the outcome of a turn that ends with an error."""
    return "failed" if status is None else f"failed with status {status}"


@attrs.frozen
class Behavior:
    """What a run of a scenario did, in terms that do not vary between runs.

    Attributes:
        outcomes: How each turn ended.
        requests: The requests, messages and callbacks that the scripted peers received, in order.
    """

    outcomes: tuple[str, ...]
    requests: tuple[str, ...]

    def format_outcomes(self) -> str:
        return ", then ".join(self.outcomes)

    def format_requests(self) -> str:
        return ", ".join(self.requests) or "no request"


def expect(outcomes: str | Sequence[str], *requests: str) -> Behavior:
    """Return the behavior with one outcome, or with one for each turn, and these requests."""
    return Behavior((outcomes,) if isinstance(outcomes, str) else tuple(outcomes), requests)


ANSWERED_DIRECTLY = expect(ANSWERED, CHAT)


@attrs.frozen
class StatedDifference:
    """The one behavior other than the runtime's that passes, and the reason that SPEC.md gives."""

    reason: str
    behavior: Behavior


@attrs.frozen
class Scenario:
    """An environment, a session's settings, and a script for the upstream.

    In every string, `$upstream`, `$other`, `$proxy`, `$second_proxy`, `$tls_proxy` and `$closed`
    stand for the HOST:PORT of a scripted peer, `$port` for the upstream's port, and `$home` for
    the runtime's home directory.

    Attributes:
        name: The id without its prefix. Baselines store the id, so it never changes.
        rule: The rule that a different outcome or a different request breaks.
        condition: A clause that completes "the turn fails when ...".
        alone: What the runtime does with no provider. It has one outcome for each turn to run.
        scripts: The responses to the first model requests. Later ones get an ordinary answer,
            except that one script for one request also answers its retries.
        url: The session's base URL.
        provider: Overrides of the session's `provider` setting.
        session: Overrides of the session's other settings.
        prompt: The prompt of each turn.
        tokens: The upstream's answer.
        environment: Variables of the runtime and of the provider.
        runtime_environment: Variables of the runtime only.
        make_files: Returns the files to create in `$home`.
        make_tls: Returns the upstream's TLS settings, if it is to use TLS.
        trusts_authority: Whether the environment names the CA of `get_authority`.
        listen_host: The upstream's address.
        proxy_credentials: The "user:password" that the proxies require.
        connect_status: The proxies' response to CONNECT.
        callbacks: The successive results of each `network.*` callback. None is an error.
        shares_link: Whether the provider runs as the application's runtime program.
        first_party_endpoints: The APIs of a first-party model. Empty for a custom provider.
        between_turns: Runs after each turn but the last.
        shown_headers: The request headers that `Behavior.requests` includes.
        shows_connections: Whether `Behavior.requests` numbers the connections.
        compares_all_headers: If False, only credentials and `shown_headers` are compared.
        error_text: Text that the message of a failed call contains, and the rule that requires it.
        difference: The provider's behavior where it cannot or should not match the runtime's.
        faulty_upstream: Whether the upstream violates its protocol or drops a connection in use.
    """

    name: str
    rule: str
    condition: str
    alone: Behavior = ANSWERED_DIRECTLY
    scripts: Sequence[Script] = ()
    url: str = "http://$upstream/v1"
    provider: Mapping[str, Any] = attrs.Factory(dict)
    session: Mapping[str, Any] = attrs.Factory(dict)
    prompt: str = "Say hello."
    tokens: Sequence[str] = TOKENS
    environment: Mapping[str, str] = attrs.Factory(dict)
    runtime_environment: Mapping[str, str] = attrs.Factory(dict)
    make_files: Callable[[], Mapping[str, str]] | None = None
    make_tls: Callable[[], ssl.SSLContext] | None = None
    trusts_authority: bool = True
    listen_host: str = "127.0.0.1"
    proxy_credentials: str | None = None
    connect_status: int = 200
    callbacks: Mapping[str, Sequence[Mapping[str, str] | None]] = attrs.Factory(dict)
    shares_link: bool = False
    first_party_endpoints: Sequence[str] = ()
    between_turns: Callable[["ScenarioContext"], Awaitable[None]] | None = None
    shown_headers: Sequence[str] = ()
    shows_connections: bool = False
    compares_all_headers: bool = False
    error_text: tuple[str, str] | None = None
    difference: StatedDifference | None = None
    faulty_upstream: bool = False
    since: str = "0.2"

    @property
    def id(self) -> str:
        return f"parity.{self.name}"

    @property
    def title(self) -> str:
        return self.condition[0].upper() + self.condition[1:]

    @property
    def rules(self) -> tuple[str, ...]:
        error_rules = self.error_text[1:] if self.error_text else ()
        return tuple(dict.fromkeys([self.rule, *error_rules, PARITY_RULE]))

    @property
    def needs(self) -> frozenset[str]:
        uses_websocket = (
            self.provider.get("transport") == "websockets"
            or "ws:/responses" in self.first_party_endpoints
        )
        uses_tls = self.make_tls or "$tls_proxy" in f"{self.environment}{self.callbacks}"
        features = {"websocket": uses_websocket, "ca-file": uses_tls}
        return frozenset(name for name, is_needed in features.items() if is_needed)

    @property
    def needs_own_processes(self) -> bool:
        """Whether it changes state of the runtime that outlasts a session."""
        return bool(
            self.environment
            or self.runtime_environment
            or self.make_files
            or self.callbacks
            or not self.trusts_authority
        )
