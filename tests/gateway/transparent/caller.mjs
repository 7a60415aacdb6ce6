// Makes calls with the TypeScript SDK's client, and prints the tools and the answers.
// Usage: caller.mjs NODE_MODULES < {"servers": {NAME: PROGRAM}, "calls": [[NAME, TOOL, ARGUMENTS]]}
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";

const sdk = (name) => createRequire(`${process.argv[2]}/`)(`@modelcontextprotocol/sdk/client/${name}.js`);
const { servers, calls } = JSON.parse(readFileSync(0, "utf8"));

const [clients, tools, answers] = [new Map(), [], []];
for (const program of new Set(Object.values(servers).map((each) => JSON.stringify(each)))) {
  const client = new (sdk("index").Client)({ name: "test", version: "1" });
  await client.connect(new (sdk("stdio").StdioClientTransport)(JSON.parse(program)));
  clients.set(program, client);
  tools.push(...(await client.listTools()).tools);
}
for (const [server, name, given] of calls) {
  answers.push(await clients.get(JSON.stringify(servers[server])).callTool({ name, arguments: given }));
}
for (const client of clients.values()) await client.close();
console.log(JSON.stringify({ tools, answers }));
