// The Node SDK's handler under `conform`: default forwarding, plus the optional features.
import { CopilotRequestHandler, CopilotWebSocketForwarder } from "@github/copilot-sdk";

const FIELDS = ["sessionId", "agentId", "parentAgentId", "agentInvocationId", "interactionType"];
const RAISE_MESSAGE = "the request has the header x-inferwire-raise";

function getIdentityHeaders(context) {
  const fields = context.headers["x-inferwire-echo"] ? FIELDS : [];
  return fields
    .filter((field) => context[field] != null)
    .map((field) => [
      `x-inferwire-${field.replace(/[A-Z]/g, "-$&").toLowerCase()}`,
      encodeURIComponent(context[field]),
    ]);
}

async function* generateFailingBody() {
  yield Buffer.from("partial");
  throw new Error(RAISE_MESSAGE);
}

class PrintingForwarder extends CopilotWebSocketForwarder {
  sendRequestMessage(data, context = this.context) {
    const value = encodeURIComponent(context.agentInvocationId ?? "");
    console.error(`inferwire-message-invocation-id: ${value}`);
    return super.sendRequestMessage(data, context);
  }
}

export class TestHandler extends CopilotRequestHandler {
  sendRequest(request, context) {
    const [raise] = context.headers["x-inferwire-raise"] ?? [];
    if (raise === "after-data") return Promise.resolve(new Response(ReadableStream.from(generateFailingBody())));
    if (raise !== undefined) throw new Error(RAISE_MESSAGE);
    for (const [name, value] of getIdentityHeaders(context)) request.headers.set(name, value);
    return super.sendRequest(request, context);
  }

  openWebSocket(context) {
    if (context.headers["x-inferwire-raise"]) throw new Error(RAISE_MESSAGE);
    if (!context.headers["x-inferwire-echo"]) return super.openWebSocket(context);
    for (const [name, value] of getIdentityHeaders(context)) context.headers[name] = [value];
    return Promise.resolve(new PrintingForwarder(context));
  }
}
