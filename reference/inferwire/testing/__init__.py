"""A scripted runtime, for testing a handler without sockets."""

from ._link import Response
from ._runtime import ScriptedRequest, ScriptedRuntime, scripted_runtime

__all__ = ["Response", "ScriptedRequest", "ScriptedRuntime", "scripted_runtime"]
