"""The Python SDK as a provider, with its default forwarding.

It connects to $INFERWIRE_RUNTIME or, if that is unset, spawns $COPILOT_CLI_PATH on stdio and runs
the turns that bench/stdio.py sends.
"""

import asyncio
import json
import os
import re
import runpy
import sys
from pathlib import Path
from typing import Any

import copilot  # type: ignore[import-not-found, unused-ignore]


async def run_turns(client: Any) -> None:
    session: Any = None
    while line := (await asyncio.to_thread(sys.stdin.buffer.readline)).decode().strip():
        if line.startswith("{"):
            if session:
                await session.disconnect()
            provider = {
                re.sub("[A-Z]", r"_\g<0>", key).lower(): value
                for key, value in json.loads(line).items()
            }
            session = await client.create_session(
                model="bench",
                streaming=True,
                provider=provider,
                on_permission_request=copilot.PermissionHandler.approve_all,
            )
            reply = "ready"
        else:
            reply = (await session.send_and_wait(line)).data.content
        sys.stdout.buffer.write(f"{reply}\n".encode())
        sys.stdout.buffer.flush()


async def main() -> None:
    options: dict[str, Any]
    if address := os.environ.get("INFERWIRE_RUNTIME"):
        options = {"connection": copilot.RuntimeConnection.for_uri(address)}
    else:
        connection = copilot.RuntimeConnection.for_stdio(path=os.environ["COPILOT_CLI_PATH"])
        options = {"connection": connection, "use_logged_in_user": False}
    handler_class = copilot.CopilotRequestHandler
    if "INFERWIRE_TEST_HANDLER" in os.environ:
        handler_class = runpy.run_path(str(Path(__file__).with_name("handler.py")))["TestHandler"]
    client = copilot.CopilotClient(**options, request_handler=handler_class())
    await client.start()
    if not address:
        await run_turns(client)
    await asyncio.Event().wait()


asyncio.run(main())
