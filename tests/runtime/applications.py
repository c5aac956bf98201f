"""Applications on the official SDKs. They do not import inferwire."""

import functools
import json
import sysconfig
from pathlib import Path

from inferwire.errors import InferwireError
from inferwire_conformance.adapters import prepare_provider
from tests.support.runtime import provider_settings
from tests.support.tools import skip_outside_ci

PROGRAM = str(Path(sysconfig.get_path("scripts")) / "inferwire-runtime")

NODE = """
import { CopilotClient, RuntimeConnection, approveAll } from "@github/copilot-sdk";

const client = new CopilotClient({ connection: RuntimeConnection.%(connection)s() });
await client.start();
const session = await client.createSession({
  model: "test-model", streaming: true, provider: %(provider)s, onPermissionRequest: approveAll,
});
console.log((await session.sendAndWait({ prompt: "hi" })).data.content);
const errors = await client.stop();
if (errors.length) throw errors[0];
"""

PYTHON = """
import asyncio, copilot

async def main():
    client = copilot.CopilotClient(connection=copilot.RuntimeConnection.%(connection)s())
    await client.start()
    session = await client.create_session(
        model="test-model", streaming=True, provider=%(provider)s,
        on_permission_request=copilot.PermissionHandler.approve_all,
    )
    print((await session.send_and_wait("hi")).data.content)
    await client.stop()

asyncio.run(main())
"""


@functools.cache
def _get_sdk_command(name):
    try:
        return prepare_provider(name).command
    except InferwireError as error:
        skip_outside_ci(str(error))


def write_node_application(directory, url, link="stdio"):
    """Write the application into `directory`, and return the command that runs it."""
    node, adapter = _get_sdk_command("node")
    (directory / "node_modules").symlink_to(Path(adapter).parent / "node_modules")
    parts = {"connection": f"for{link.title()}", "provider": json.dumps(provider_settings(url))}
    (directory / "app.mjs").write_text(NODE % parts)
    return [node, "app.mjs"]


def write_python_application(directory, url, link="stdio"):
    provider = {"type": "openai", "base_url": url, "api_key": provider_settings(url)["apiKey"]}
    (directory / "app.py").write_text(PYTHON % {"connection": f"for_{link}", "provider": provider})
    return [_get_sdk_command("python")[0], "app.py"]
