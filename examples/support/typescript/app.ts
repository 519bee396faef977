// A support backend: customers chat, and staff approve the larger refunds.

import { serve } from "@hono/node-server";
import { Agent, type Call, Fermata, FermataError, tool } from "fermata-agents";
import { Hono } from "hono";
import { stream } from "hono/streaming";
import { z } from "zod";

// In place of a database: what each customer has paid for each order, and the refunds by their key.
const PAID = new Map<unknown, Record<number, number>>([["ada", { 7: 150 }]]);
const refunds = new Map<string, { order: number; amount: number }>();
const ordersOf = (call: Call) => PAID.get(call.context.customer) ?? {};

const listOrders = tool({
  name: "list_orders",
  description: "The customer's orders, with what they paid.",
  ask: false,
  run: (_, call) => ordersOf(call),
});

const refund = tool({
  name: "refund",
  description: "Refund some or all of an order.",
  input: z.object({ order: z.int(), amount: z.int().positive() }),
  ask: "args.amount > 100",
  // Safe to run again after a crash, since it pays once for each key.
  ifUnknown: "retry",
  run({ order, amount }, call) {
    if (!refunds.has(call.idempotencyKey)) {
      const total = [...refunds.values()].reduce((sum, it) => sum + (it.order === order ? it.amount : 0), amount);
      if (total > (ordersOf(call)[order] ?? 0)) throw new Error("that is more than the customer has paid for this order");
      refunds.set(call.idempotencyKey, { order, amount });
    }
    return `Refunded ${amount} EUR for order ${order}.`;
  },
});

const support = new Agent("support", { instructions: "You help our customers.", tools: [listOrders, refund] });
const fermata = await new Fermata(process.env.FERMATA_RUNNER, { agents: [support] }).open();
const app = new Hono();

app.onError((error, c) => {
  if (error instanceof z.ZodError || error instanceof SyntaxError) return c.json({ message: error.message }, 422);
  if (!(error instanceof FermataError)) throw error;
  const status = error.isTransient ? 503 : error.code === "not_found" ? 404 : 409;
  return c.json({ reason: error.reason, message: error.message }, status);
});

app.post("/customers/:customer/messages", async (c) => {
  const [customer, { text }] = [c.req.param("customer"), z.object({ text: z.string() }).parse(await c.req.json())];
  const run = await fermata.start(support, text, { session: `customer-${customer}`, context: { customer } });
  c.header("content-type", "application/x-ndjson");
  return stream(c, async (out) => {
    const send = (line: object) => out.writeln(JSON.stringify(line));
    for await (const event of run.events({ signal: c.req.raw.signal })) {
      if (event.text || event.void) await send({ [event.kind]: event.text || event.void });
      else if (event.approval) await send({ waiting_for: event.approval.id });
      else if (event.run_finished) await send({ status: event.run_finished.status });
    }
  });
});

// For `useChat` and AG-UI. A customer reaches only the chat that has their name.
async function frontEnd(customer: string, chat: unknown, path: string, init: RequestInit): Promise<Response> {
  if (chat !== `customer-${customer}`) return new Response(`your chat's id is customer-${customer}`, { status: 403 });
  const headers = {
    // A token with only the role `caller`, so that customers cannot approve.
    authorization: `Bearer ${process.env.FERMATA_CHAT_TOKEN ?? "none"}`,
    "fermata-context": Buffer.from(JSON.stringify({ customer })).toString("latin1"),
    "content-type": "application/json",
  };
  const reply = await fetch(`${fermata.url}/chat/support/${path}?wait`, { ...init, headers });
  return new Response(reply.body, reply);
}

app.post("/customers/:customer/chat/:protocol{(?:ai-sdk|ag-ui)}", async (c) => {
  const [{ customer, protocol }, body] = [c.req.param(), z.looseObject({}).parse(await c.req.json())];
  const init = { method: "POST", body: JSON.stringify(body), signal: c.req.raw.signal };
  return frontEnd(customer, protocol === "ai-sdk" ? body.id : body.threadId, protocol, init);
});

app.get("/customers/:customer/chat/ai-sdk/:chat/:view{(?:stream|messages)}", (c) => {
  const { customer, chat, view } = c.req.param();
  return frontEnd(customer, chat, `ai-sdk/${encodeURIComponent(chat)}/${view}`, { signal: c.req.raw.signal });
});

app.get("/approvals", async (c) => {
  const pending = [];
  for await (const it of fermata.listApprovals({ agent: support.name })) {
    pending.push({ id: it.id, tool: it.tool, arguments: it.arguments_json });
  }
  return c.json(pending);
});

app.post("/approvals/:id", async (c) => {
  const { approve } = z.object({ approve: z.boolean() }).parse(await c.req.json());
  const approval = await fermata.getApproval(c.req.param("id"));
  return c.json({ state: (await (approve ? approval.approve() : approval.deny())).state });
});

serve({ fetch: app.fetch, hostname: "127.0.0.1", port: Number(process.env.PORT ?? 8000) });
