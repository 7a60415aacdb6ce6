// Walks a workflow with the TypeScript SDK's client. Usage: client.mjs NODE_MODULES (URL | COMMAND ARGS...)
import { createRequire } from "node:module";

const [modules, target, ...args] = process.argv.slice(2);
const sdk = (name) => createRequire(`${modules}/`)(`@modelcontextprotocol/sdk/client/${name}.js`);

const client = new (sdk("index").Client)({ name: "test", version: "1" });
await client.connect(
  target.startsWith("http://")
    ? new (sdk("streamableHttp").StreamableHTTPClientTransport)(new URL(target))
    : new (sdk("stdio").StdioClientTransport)({ command: target, args }),
);
const call = (name, given) => client.callTool({ name, arguments: given });
const follow = async (link, more) => (await call(link.method, { ...link.args, ...more })).structuredContent;

const { tools } = await client.listTools();
const { items } = (await call("gateway.search", { query: "rollout" })).structuredContent;
const started = await follow(items[0].item.links[0], { input: { build: 1 } });
const tested = await follow(started.links[0], { arguments: { score: 90 } });
const refused = await follow(tested.links[0]);
const session = (await call("workflow.start", {})).structuredContent;
const picture = await call("workflow.submit", {
  workflowId: session.workflow.id,
  expectedVersion: session.workflow.version,
  transition: "crm.picture",
});
const unknown = await call("workflow.get", { workflowId: "none" });
await client.close();

console.log(
  JSON.stringify({
    tools: tools.length,
    state: tested.workflow.state,
    refused: refused.error.code,
    image: picture.content[1],
    unknown: [unknown.isError, unknown.structuredContent.error.code],
  }),
);
