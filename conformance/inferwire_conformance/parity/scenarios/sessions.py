"""Ordinary sessions: each provider type, first-party models, and long conversations."""

import functools
from collections.abc import Iterator

import attrs

from ...harness.websocket import UpstreamWebSocket
from ..authority import get_trusted_tls
from ..context import EVENT_STREAM, ModelCall
from ..scenario import (
    ANSWERED,
    CHAT,
    HANDSHAKE,
    MESSAGE,
    REMOTE_HOST,
    RESPONSES,
    WEBSOCKET,
    Scenario,
    expect,
)
from .scripts import make_websocket_variant
from .websocket import close_idle_websocket, make_idle_close_difference

_LARGE_TEXT = "Lorem ipsum é 日本 😀 " * 44_000  # Over 1 MiB, a common message limit, in UTF-8.
_LARGE_CONTEXT = {"maxPromptTokens": 10**7, "maxContextWindowTokens": 10**7}
_AZURE_DEPLOYMENT = "POST /openai/deployments/gpt-4.1/chat/completions?api-version=2024-10-21"


async def _send_rest_after_first_token(call: ModelCall) -> None:
    call.request.start_chunked_response(headers=[EVENT_STREAM])
    call.request.send(call.chunks[0])
    await call.context.wait_until(lambda: call.context.turn.streamed_text)
    call.request.finish(b"".join(call.chunks[1:]))


async def _split_characters(call: ModelCall) -> None:
    call.request.start_chunked_response(headers=[EVENT_STREAM])
    cut = call.body.index("😀".encode()) + 2
    call.request.send(call.body[:cut])
    await call.context.wait_until(lambda: call.context.turn.streamed_text)
    call.request.finish(call.body[cut:])


def _make_first_party_environment(origin: str, **variables: str) -> dict[str, str]:
    return {
        "COPILOT_API_URL": origin,
        "COPILOT_DEBUG_GITHUB_API_URL": origin,
        "COPILOT_EXP_COPILOT_CLI_WEBSOCKET_RESPONSES": "true",
        **variables,
    }


def _make_idle_close_variant(scenario: Scenario) -> Scenario:
    """Show that the upstream sees the turn after an idle close as a retry, not as the user's."""
    catalog, by_user = "GET /meta [x-initiator: user]", "UPGRADE /responses [x-initiator: user]"
    by_agent = "UPGRADE /responses [x-initiator: agent]"
    return attrs.evolve(
        scenario,
        name="limit.idle-close",
        rule="WS-17",
        condition="a first-party WebSocket closes between two turns",
        alone=expect([ANSWERED] * 2, catalog, by_user, MESSAGE, by_user, MESSAGE),
        between_turns=functools.partial(close_idle_websocket, UpstreamWebSocket.close),
        shown_headers=["x-initiator"],
        difference=make_idle_close_difference(catalog, by_user, MESSAGE, by_agent, MESSAGE),
    )


def make_scenarios() -> Iterator[Scenario]:
    azure = {"type": "azure"}
    for name, model, provider, requests in (
        ("openai-chat", "gpt-4.1", {}, [CHAT]),
        ("openai-responses", "gpt-5", {"wireApi": "responses"}, [RESPONSES]),
        ("openai-websocket", "gpt-5", WEBSOCKET, [HANDSHAKE, MESSAGE]),
        ("openai-bearer-token", "gpt-4.1", {"bearerToken": "parity.bearer.token"}, [CHAT]),
        ("openai-no-key", "llama3.2", {"apiKey": ""}, [CHAT]),
        ("azure-chat", "gpt-4.1", azure, ["POST /openai/v1/chat/completions"]),
        (
            "azure-responses",
            "gpt-5",
            {**azure, "wireApi": "responses"},
            ["POST /openai/v1/responses"],
        ),
        (
            "azure-deployment",
            "gpt-4.1",
            {**azure, "azure": {"apiVersion": "2024-10-21"}},
            [_AZURE_DEPLOYMENT],
        ),
        ("anthropic", "claude-sonnet-4.5", {"type": "anthropic"}, ["POST /v1/messages"]),
        ("google", "gemini-2.5-pro", {"type": "google"}, ["POST /interactions?alt=sse"]),
    ):
        yield Scenario(
            f"provider.{name}",
            "WS-1" if provider is WEBSOCKET else "HTTP-1",
            f"the session uses {name} with {model}",
            expect(ANSWERED, *requests),
            url="http://$upstream" + ("/v1" if name.startswith("openai") else ""),
            provider=provider,
            session={"model": model},
            compares_all_headers=True,
        )

    for name, endpoints, requests in (
        ("chat", ["/chat/completions"], ["POST /chat/completions"]),
        ("responses", ["/responses"], ["POST /responses"]),
        ("messages", ["/v1/messages"], ["POST /v1/messages"]),
        ("websocket", ["/responses", "ws:/responses"], ["UPGRADE /responses", MESSAGE]),
    ):
        scenario = Scenario(
            f"first-party.{name}",
            "WS-1" if name == "websocket" else "HTTP-1",
            f"a first-party session uses {endpoints[-1]}",
            expect(ANSWERED, "GET /meta", *requests),
            url="http://$upstream",
            environment=_make_first_party_environment("http://$upstream"),
            session={"availableTools": ["view"]},  # With no tools, it uses no WebSocket.
            first_party_endpoints=endpoints,
            compares_all_headers=True,
        )
        yield scenario
        if name == "websocket":
            yield _make_idle_close_variant(scenario)
        if name in ("chat", "websocket"):
            origin = f"https://{REMOTE_HOST}:$port"
            proxied = [
                item if item == MESSAGE else f"{item} via proxy" for item in scenario.alone.requests
            ]
            yield attrs.evolve(
                scenario,
                name=f"first-party.{name}-proxy",
                rule="PROXY-1",
                condition=f"{scenario.condition} behind a proxy and a private CA",
                alone=expect(ANSWERED, *proxied),
                url=origin,
                environment=_make_first_party_environment(origin, HTTPS_PROXY="http://$proxy"),
                make_tls=get_trusted_tls,
            )

    yield Scenario(
        "conversation.turns",
        "HTTP-1",
        "a session has two turns",
        expect([ANSWERED] * 2, CHAT, CHAT),
    )
    yield Scenario(
        "conversation.turns-ws",
        "WS-12",
        "a session has two turns, on a WebSocket",
        expect([ANSWERED] * 2, HANDSHAKE, MESSAGE, MESSAGE),
        provider=WEBSOCKET,
    )
    yield Scenario(
        "conversation.not-streamed", "HTTP-6", "streaming is off", session={"streaming": False}
    )
    yield Scenario(
        "conversation.incremental",
        "FLOW-2",
        "the upstream pauses after the first token",
        scripts=[_send_rest_after_first_token],
    )
    yield Scenario(
        "conversation.split-character",
        "HTTP-6",
        "a chunk ends inside a UTF-8 character",
        scripts=[_split_characters],
    )
    many_tokens = [f"{index} " for index in range(300)]
    for scenario, websocket_rule in (
        (
            Scenario(
                "conversation.many-tokens",
                "HTTP-6",
                "the answer has 300 tokens",
                tokens=many_tokens,
            ),
            "WS-3",
        ),
        (
            Scenario(
                "conversation.large-prompt",
                "BODY-1",
                "the prompt has 1.2 MB",
                provider=_LARGE_CONTEXT,
                prompt=_LARGE_TEXT,
            ),
            "WS-13",
        ),
    ):
        yield scenario
        yield make_websocket_variant(scenario, websocket_rule)
