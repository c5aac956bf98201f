// The Node SDK as a provider, with its default forwarding. It connects to $INFERWIRE_RUNTIME or,
// if that is unset, spawns $COPILOT_CLI_PATH on stdio and runs the turns that bench/stdio.py sends.
import { createInterface } from "node:readline";
import { CopilotClient, CopilotRequestHandler, RuntimeConnection, approveAll } from "@github/copilot-sdk";

async function runTurns(client) {
  let session;
  for await (const line of createInterface({ input: process.stdin })) {
    if (line.startsWith("{")) {
      await session?.disconnect();
      session = await client.createSession({
        model: "bench", streaming: true, provider: JSON.parse(line), onPermissionRequest: approveAll,
      });
      console.log("ready");
    } else {
      console.log((await session.sendAndWait({ prompt: line })).data.content);
    }
  }
}

const { INFERWIRE_RUNTIME: address, COPILOT_CLI_PATH: path, INFERWIRE_NO_HANDLER } = process.env;
const Handler = process.env.INFERWIRE_TEST_HANDLER
  ? (await import("./handler.mjs")).TestHandler
  : CopilotRequestHandler;
const client = new CopilotClient({
  ...(address
    ? { connection: RuntimeConnection.forUri(address) }
    : { connection: RuntimeConnection.forStdio({ path }), useLoggedInUser: false }),
  requestHandler: INFERWIRE_NO_HANDLER ? undefined : new Handler(),
});
await client.start();
if (!address) await runTurns(client);
// An application outlives its link. Exiting with it would hide what the SDK leaves open.
setInterval(() => {}, 2 ** 30);
