"""Runs a provider between a scripted runtime and scripted upstreams, and checks its behaviour."""

from .case import Case
from .context import ANSWER, EVENT, EVENT_STREAM, PROMPT, CaseContext
from .exchange import ABSENT, ScriptedExchange
from .resources import EnvironmentFactory, ProcessResources
from .runner import DEFAULT_JOBS, run_suite
from .upstream import ScriptedUpstream, UpstreamRequest
from .websocket import UpstreamWebSocket

__all__ = [
    "ABSENT",
    "ANSWER",
    "DEFAULT_JOBS",
    "EVENT",
    "EVENT_STREAM",
    "PROMPT",
    "Case",
    "CaseContext",
    "EnvironmentFactory",
    "ProcessResources",
    "ScriptedExchange",
    "ScriptedUpstream",
    "UpstreamRequest",
    "UpstreamWebSocket",
    "run_suite",
]
