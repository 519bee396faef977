// The agent loop with no durability at all: the best that the world allows.
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { callTool, chat, needsApproval, toolResult } from "./world.js";

/** @type {Map<string, (decision: string) => void>} */
const waiting = new Map();
/** @param {string} id */
const approved = async (id) => (await new Promise((resolve) => waiting.set(id, resolve))) === "approve";

/** @param {Job} job */
async function run({ id, prompt }) {
  /** @type {Message[]} */
  const messages = [{ role: "user", content: prompt }];
  for (;;) {
    const reply = await chat(messages);
    if (!reply.tool_calls) return reply.content;
    const [call] = reply.tool_calls;
    const allowed = !needsApproval(call) || (await approved(id));
    messages.push(reply, toolResult(call, allowed ? await callTool(call) : "denied"));
  }
}

/** @param {{id: string, decision: string}} request */
function decide({ id, decision }) {
  waiting.get(id)?.(decision);
  return waiting.delete(id);
}

/** @type {Record<string, (request: any) => unknown>} */
const routes = { run, decide, submit: (job) => void run(job), pending: () => [...waiting.keys()], health: () => true };
createServer({ keepAliveTimeout: 600_000 }, async (request, response) => {
  const args = request.method === "POST" ? await json(request) : {};
  response.end(JSON.stringify(await routes[String(request.url).slice(1)](args)));
}).listen(Number(process.env.PORT), "127.0.0.1");
