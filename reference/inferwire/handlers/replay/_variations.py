"""Removes from a request what the runtime itself varies between runs.

Each pattern applies only where the runtime writes that text. The same words in a user's prompt, or
in a file that a tool has read, are compared like any others.
"""

import re
from collections.abc import Collection, Iterable
from typing import Any

from ...credentials import is_allowlisted_header
from ...traces.formats import Message
from ._variables import RunVariables

UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"

# Top-level fields of a body. A WebSocket message has the last three in place of headers.
VARYING_FIELDS = ("prompt_cache_key", "agent_task_id", "parent_agent_id", "initiator")
# Allowlisted headers describe the client or the transport, except these, which select behaviour.
_COMPARED_ALLOWLISTED_HEADERS = (
    "accept-language",
    "anthropic-beta",
    "anthropic-version",
    "openai-beta",
)
_VARYING_HEADERS = re.compile(
    r"tracestate|baggage|x-parent-agent-id|x-client-(?:machine|session)-id"
    r"|x-github-repository-.*|x-copilot-.*|sec-websocket-key"
)
# Line by line, because an application may add lines of its own to this block.
_ENVIRONMENT = re.compile(
    r"(<environment_context>\nYou are working in the following environment\..*\n)"
    r"\* Current working directory: (.+)\n"
    r"\* Git repository root: (.+)\n"
    r"(?:\* (?:Git repository|Operating System|Available tools): .*\n"
    r"|\* Directory contents \(snapshot .*\n(?:(?!\* |</environment_context>).*\n)*)*"
)
_SESSION_DIRECTORY = re.compile(r"<session_context>\nSession folder: (.+)\n")
# After a compaction whose summary has no title.
_CHECKPOINT = re.compile(r"(?m)^  ((\d+)-session-[0-9a-f]{8}\.md) - (Session [0-9a-f]{8})$")
# The runtime writes a checkpoint in the background, so when it is first listed depends on timing.
_CHECKPOINT_LISTING = re.compile(
    r"(?m)^- checkpoints/: \d+ prior checkpoints .*\n"
    r"|^Checkpoints \(read those relevant .*\n(?:  .*\n)*\nCheckpoint titles indicate .*\n\n"
)
# On the Messages API, reminders may share one text with the prompt that follows them.
_TIMESTAMP = re.compile(
    r"((?:<system_reminder>(?>(?s:.*?)</system_reminder>)\n+)*+<current_datetime>)"
    r"[\dT:.+Z-]+(?=</current_datetime>\n)"
)
_OUTPUT_FILE = re.compile(r"Output too large to read at once \(.*?\)\. Saved to: (.+)")
_AGENT_ID = re.compile(rf"Agent .*?\bagent_id: ({UUID})")
_AGENT_TIMES = re.compile(r"(?<=\belapsed: )\d+s|(?<=\bduration: )\d+s")
_LISTED_AGENT_TIME = re.compile(r'(?<=" \()\d+s(?=, owner: )')
_SEARCH_TOOLS = ("glob", "grep", "rg")
_EMPTY_SEARCH_RESULTS = ("", "No matches found.", "No files matched the pattern.")
_AGENT_TOOLS = ("task", "read_agent", "write_agent")


def is_varying_header(name: str) -> bool:
    if is_allowlisted_header(name):
        return name not in _COMPARED_ALLOWLISTED_HEADERS
    return _VARYING_HEADERS.fullmatch(name) is not None


def extract_directories(messages: Iterable[Message]) -> RunVariables:
    """Remove the description of the machine from the system prompt, and return its paths."""
    variables: RunVariables = {}
    for part in (
        part for message in messages if message.role == "system" for part in message.parts
    ):
        text = part.holder[part.key]
        if not isinstance(text, str):
            continue
        if "cwd" not in variables and (found := _ENVIRONMENT.search(text)):
            text = text[: found.end(1)] + text[found.end() :]
            variables |= {"cwd": found[2], "git root": found[3]}
        if "session folder" not in variables and (found := _SESSION_DIRECTORY.search(text)):
            variables["session folder"] = found[1]
            for file, number, title in _CHECKPOINT.findall(text, found.end()):
                variables |= {f"checkpoint {number}": file, "checkpoint title": title}
            text = text[: found.end()] + _CHECKPOINT_LISTING.sub("", text[found.end() :])
        part.holder[part.key] = text
    return variables


def complete_variables(directories: RunVariables, session_id: str | None) -> RunVariables:
    """Add the variables that follow from `directories`, and remove those that are not paths."""
    variables = dict(directories)
    if found := re.fullmatch(r"(.+?).session-state.[^/\\]+", variables.get("session folder", "")):
        variables["state folder"] = found[1]
    # "Not a git repository" is no path, and "/" begins every path.
    variables = {
        name: value
        for name, value in sorted(variables.items())
        if name.startswith("checkpoint") or re.search(r"[/\\].", value)
    }
    if session_id and re.fullmatch(UUID, session_id):
        variables["session id"] = session_id
    return variables


def canonicalize_item(item: Any) -> Any:
    """Reduce a Responses API item to what the model's output and the runtime's copy share."""
    match item:
        case {"type": "function_call", "call_id": _, "name": _, "arguments": _}:
            return {key: item[key] for key in ("type", "call_id", "name", "arguments")}
        case {"type": "custom_tool_call", "call_id": _, "name": _, "input": _}:
            return {key: item[key] for key in ("type", "call_id", "name", "input")}
        case {"type": "reasoning", "encrypted_content": str(content)}:
            return {"type": "reasoning", "encrypted_content": content}
        case {"role": "assistant", "content": str(text)}:
            return {"role": "assistant", "content": text}
        case {"role": "assistant", "content": list(parts)}:
            texts = [part.get("text") if isinstance(part, dict) else None for part in parts]
            if all(isinstance(text, str) for text in texts):
                return {"role": "assistant", "content": "".join(map(str, texts))}
    return item


class HistoryNormalizer:
    """Normalizes the messages of one conversation in place, in order."""

    def __init__(self, recording_names: Collection[str]) -> None:
        self._tool_names: dict[str | None, str | None] = {}  # By call id.
        self._recording_names = recording_names

    def normalize_message(self, message: Message) -> dict[str, str]:
        """Remove times and arbitrary orders. Return the kind of each id that the runtime made."""
        generated_ids: dict[str, str] = {}
        for part in message.parts:
            text = part.holder[part.key]
            if part.kind == "tool_call":
                self._tool_names[part.call_id] = part.name
                # The runtime makes such a call by itself when background work finishes.
                if str(part.name).startswith("read_") and re.fullmatch(UUID, str(part.call_id)):
                    generated_ids[str(part.call_id)] = "call"
            elif isinstance(text, str) and part.kind == "tool_result":
                tool = self._tool_names.get(part.call_id)
                text = self._remove_recording(tool, text)
                part.holder[part.key] = _normalize_tool_result(tool, text, generated_ids)
            elif (
                isinstance(text, str)
                and message.role == "user"
                and (found := _TIMESTAMP.match(text))
            ):
                part.holder[part.key] = found[1] + text[found.end() :]
        return generated_ids

    def _remove_recording(self, tool: str | None, text: str) -> str:
        """Remove the lines that list or quote the recording, which differs between the runs."""
        for name in self._recording_names:
            if name in text and tool in (*_SEARCH_TOOLS, "view", "bash"):
                listing = r".*\s" if tool == "bash" else "(?!)"  # As from `ls -l` or `git status`.
                line = re.compile(
                    rf"(?:{listing})?(?:\S*/)?{re.escape(name)}|(?:\S*/)?{re.escape(name)}:.*"
                )
                text = "\n".join(
                    x
                    for x in text.split("\n")
                    if not (name in x[:4096] and line.fullmatch(x[:4096]))
                )
        return text


def _normalize_tool_result(tool: str | None, text: str, generated_ids: dict[str, str]) -> str:
    if found := _OUTPUT_FILE.match(text):
        generated_ids[found[1]] = "output file"
    elif tool in _SEARCH_TOOLS:
        return "" if text in _EMPTY_SEARCH_RESULTS else "\n".join(sorted(text.split("\n")))
    elif tool in _AGENT_TOOLS and (found := _AGENT_ID.match(text)):
        generated_ids[found[1]] = "agent"
        status, newline, answer = text.partition("\n")
        return _AGENT_TIMES.sub("", status) + newline + answer
    elif tool == "list_agents":
        return _LISTED_AGENT_TIME.sub("", text)
    return text
