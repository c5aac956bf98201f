// An MCP server on stdio with one tool, `echo`.
import readline from "node:readline";

const inputSchema = { type: "object", properties: { text: { type: "string" } } };
const methods = {
  initialize: ({ protocolVersion }) => ({
    protocolVersion,
    capabilities: { tools: {} },
    serverInfo: { name: "demo", version: "1" },
  }),
  "tools/list": () => ({ tools: [{ name: "echo", description: "Echo", inputSchema }] }),
  "tools/call": (params) => ({ content: [{ type: "text", text: params.arguments.text }] }),
};

for await (const line of readline.createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line);
  if (id === undefined) continue;
  const reply = methods[method]
    ? { result: methods[method](params) }
    : { error: { code: -32601, message: "method not found" } };
  console.log(JSON.stringify({ jsonrpc: "2.0", id, ...reply }));
}
