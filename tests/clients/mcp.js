// The official TypeScript MCP clients: node mcp.js 1-http|1-stdio|2-http|2-stdio TOKEN

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";

import * as two from "@modelcontextprotocol/client";
import { StdioClientTransport as StdioTwo } from "@modelcontextprotocol/client/stdio";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

import { cue, runner } from "./stage.js";

const [kind, token] = process.argv.slice(2);
const http = [new URL(`${runner}/mcp/desk`), { requestInit: { headers: { authorization: `Bearer ${token}` } } }];
const env = { FERMATA_RUNNER: runner, FERMATA_TOKEN: token };
const stdio = { command: process.env.FERMATA_BIN, args: ["mcp", "desk"], env };
const transport = {
  "1-http": () => new StreamableHTTPClientTransport(...http),
  "1-stdio": () => new StdioClientTransport(stdio),
  "2-http": () => new two.StreamableHTTPClientTransport(...http),
  "2-stdio": () => new StdioTwo(stdio),
}[kind]();
const about = { name: "test", version: "1" };
const client = kind[0] === "1" ? new Client(about) : new two.Client(about, { versionNegotiation: { mode: "auto" } });
await client.connect(transport);
if (kind[0] === "2") assert.equal(client.getNegotiatedProtocolVersion(), "2026-07-28");

const { tools } = await client.listTools();
assert.deepEqual(tools[0].inputSchema.properties, { order: { type: "integer" } });
const refund = () => client.callTool({ name: "refund", arguments: { order: 7 } });
const waiting = await refund();
assert.match(waiting.content[0].text, /has not run yet/);
assert.deepEqual(await refund(), waiting);

const wait = () => client.callTool({ name: "fermata_wait", arguments: { id: waiting._meta["fermata/id"] } });
const first = wait();
cue("waiting");
let result = await first.catch(() => undefined);
while (!result || result.isError) result = await wait().catch(() => sleep(50));
assert.deepEqual(result.content, [{ type: "text", text: "refund done" }]);
assert.match((await refund()).content[1].text, /stored result/);
await client.close();
cue("the end");
