// An application on the official Node SDK: node app.mjs SETTINGS_JSON SCENARIO...
// It runs each scenario, and prints the results as one JSON object.
import fs from "node:fs";
import path from "node:path";
import { CopilotClient, approveAll, defineTool } from "@github/copilot-sdk";

const settings = JSON.parse(process.argv[2]);
const cwd = process.cwd();
const PIXEL =
  "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";

const callTool = (name, args) => `use ${name} ${JSON.stringify(args)}`;
const delegate = (name, prompt, agent_type = "explore", more = {}) =>
  callTool("task", { description: name, prompt, agent_type, name, ...more });
const makeConfig = (more) => ({
  streaming: true,
  onPermissionRequest: approveAll,
  ...settings,
  ...more,
});
const ask = async (session, prompt, more) =>
  (await session.sendAndWait({ prompt, ...more }, 120_000))?.data.content;

async function askAll(client, config, ...prompts) {
  const session = await client.createSession(makeConfig(config));
  const answers = [];
  for (const prompt of prompts) answers.push(await ask(session, prompt));
  return answers;
}

async function withClient(options, run) {
  const client = new CopilotClient(options);
  await client.start();
  try {
    return await run(client);
  } finally {
    await client.stop();
  }
}

const scenarios = {
  chat: (client) => askAll(client, {}, "hi", "and again"),
  tools: (client) =>
    askAll(
      client,
      {},
      callTool("view", { path: `${cwd}/a.txt` }),
      callTool("bash", { command: `cat '${cwd}/b.txt'`, description: "read" }),
      callTool("grep", { pattern: "note a", output_mode: "content" }),
      callTool("glob", { pattern: "b.*" }),
    ),
  search: (client) =>
    askAll(
      client,
      {},
      callTool("grep", { pattern: "note a", output_mode: "content" }),
      callTool("glob", { pattern: "*" }),
      callTool("bash", { command: "ls", description: "list" }),
    ),
  custom_tool(client) {
    const parameters = { type: "object", properties: { city: { type: "string" } } };
    const handler = ({ city }) => `sunny in ${city}`;
    const tools = [defineTool("weather", { description: "Weather", parameters, handler })];
    return askAll(client, { tools }, callTool("weather", { city: "Zürich" }));
  },
  permissions: (client) =>
    askAll(
      client,
      { onPermissionRequest: () => ({ kind: "reject", feedback: "not allowed" }) },
      callTool("bash", { command: "touch denied.txt", description: "write" }),
      "after the denial",
    ),
  mcp(client) {
    const args = [path.join(import.meta.dirname, "mcp.mjs")];
    const mcpServers = { demo: { command: process.execPath, args, tools: ["*"] } };
    return askAll(client, { mcpServers }, callTool("demo-echo", { text: "over MCP" }));
  },
  async images(client) {
    fs.writeFileSync("pixel.png", Buffer.from(PIXEL, "base64"));
    const modelCapabilities = { supports: { vision: true } };
    const session = await client.createSession(makeConfig({ modelCapabilities }));
    const blob = { type: "blob", data: PIXEL, mimeType: "image/png" };
    const file = { type: "file", path: `${cwd}/pixel.png` };
    return [
      await ask(session, "describe the blob", { attachments: [blob] }),
      await ask(session, "describe the file", { attachments: [file] }),
    ];
  },
  subagents: (client) =>
    askAll(
      client,
      {},
      [
        delegate("first", callTool("view", { path: `${cwd}/a.txt` })),
        delegate("second", callTool("view", { path: `${cwd}/b.txt` }), "general-purpose"),
      ].join("\n"),
    ),
  async compaction(client) {
    const session = await client.createSession(makeConfig());
    await ask(session, "before the compaction");
    const { success } = await session.rpc.history.compact();
    return [success, await ask(session, "after the compaction")];
  },
  async background_compaction(client) {
    const infiniteSessions = { enabled: true, backgroundCompactionThreshold: 0.001 };
    const session = await client.createSession(makeConfig({ infiniteSessions }));
    const answers = [];
    for (let turn = 0; turn < 6; turn++) answers.push(await ask(session, `slow turn ${turn}`));
    return answers;
  },
  async abort(client) {
    const session = await client.createSession(makeConfig());
    const unsubscribe = session.on("assistant.message_delta", () => {
      unsubscribe();
      session.abort();
    });
    const outcome = await ask(session, "endless").catch((error) => error.message);
    return [outcome, await ask(session, "after the abort")];
  },
  concurrent_sessions: (client) =>
    Promise.all([1, 2, 3].map((n) => askAll(client, {}, `session ${n}`, "next"))),
  async resume() {
    const sessionId = await withClient({}, async (client) => {
      const session = await client.createSession(makeConfig());
      await ask(session, callTool("view", { path: `${cwd}/b.txt` }));
      return session.sessionId;
    });
    return withClient({}, async (client) => [
      await ask(await client.resumeSession(sessionId, makeConfig()), "after the restart"),
    ]);
  },
  two_clients: () =>
    Promise.all([1, 2].map((n) => withClient({}, (client) => askAll(client, {}, `client ${n}`)))),
  async replaced_prompt(client) {
    const systemMessage = { mode: "replace", content: "Be brief." };
    const session = await client.createSession(makeConfig({ systemMessage }));
    const attachments = [{ type: "file", path: `${cwd}/a.txt` }];
    return [
      await ask(session, "read the attachment", { attachments }),
      await ask(session, callTool("view", { path: `${cwd}/b.txt` })),
    ];
  },
  empty_mode: () =>
    withClient({ mode: "empty", baseDirectory: process.env.COPILOT_HOME }, async (client) => {
      const session = await client.createSession(makeConfig({ availableTools: [] }));
      const attachments = [{ type: "file", path: `${cwd}/b.txt` }];
      return [await ask(session, "in empty mode", { attachments })];
    }),
  async directories(client) {
    const names = ["billing", "search"];
    if (process.env.REVERSED) names.reverse();
    const answers = {};
    for (const name of names) {
      fs.mkdirSync(name, { recursive: true });
      answers[name] = await askAll(client, { workingDirectory: path.resolve(name) }, "count");
    }
    return answers;
  },
  async restarts() {
    const answers = [];
    for (let count = 0; count < Number(process.env.RESTARTS ?? 2); count++) {
      const run = (client) => askAll(client, {}, "count").catch((error) => error.message);
      answers.push(await withClient({}, run));
    }
    return answers;
  },
};

const results = {};
await withClient({}, async (client) => {
  for (const name of process.argv.slice(3)) {
    results[name] = await scenarios[name](client).catch((error) => ({ error: error.message }));
  }
});
console.log(JSON.stringify(results));
