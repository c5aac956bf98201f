"""The official Python SDK as a provider, on a vendored core.

pip install github-copilot-sdk==1.0.28 websockets attrs brotli backports.zstd
inferwire vendor --with asyncio --with forwarding examples/python_sdk/provider_core
INFERWIRE_RUNTIME=HOST:PORT python examples/python_sdk/provider.py
"""

import asyncio
import os
import signal
import sys

import copilot
from glue import VendoredClient
from upstream import ForwardingHandler


async def main():
    stopping = asyncio.Event()
    for number in () if sys.platform == "win32" else (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    connection = copilot.RuntimeConnection.for_uri(
        os.environ["INFERWIRE_RUNTIME"], connection_token=os.environ.get("COPILOT_CONNECTION_TOKEN")
    )
    async with VendoredClient(connection=connection, request_handler=ForwardingHandler()):
        print("registered", flush=True)
        await stopping.wait()


if __name__ == "__main__":
    asyncio.run(main())
