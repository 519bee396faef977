// The agent as a Restate workflow: every call is a ctx.run, the approval a durable promise.
// A promise resolves once, so a job with several approvals would need one name for each.
import { createServer } from "node:http2";
import * as restate from "@restatedev/restate-sdk";
import { callTool, chat, needsApproval, toolResult } from "./world.js";

/** @param {restate.WorkflowContext} ctx @param {ToolCall} call */
async function approved(ctx, call) {
  ctx.set("pending", call);
  const decision = await ctx.promise("decision");
  ctx.clear("pending");
  return decision === "approve";
}

/** @param {restate.WorkflowContext} ctx @param {string} prompt */
async function run(ctx, prompt) {
  /** @type {Message[]} */
  const messages = [{ role: "user", content: prompt }];
  for (;;) {
    const reply = await ctx.run("model", () => chat(messages));
    if (!reply.tool_calls) return reply.content;
    const [call] = reply.tool_calls;
    const allowed = !needsApproval(call) || (await approved(ctx, call));
    messages.push(reply, toolResult(call, allowed ? await ctx.run("tool", () => callTool(call)) : "denied"));
  }
}

/** @param {restate.WorkflowSharedContext} ctx @param {string} decision */
async function decide(ctx, decision) {
  await ctx.promise("decision").resolve(decision);
}

const agent = restate.workflow({ name: "agent", handlers: { run, decide } });
createServer(restate.createEndpointHandler({ services: [agent] })).listen(Number(process.env.PORT), "127.0.0.1");
