// Calls through a gateway.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { Agent, tool } from "fermata-agents";
import { z } from "zod";

import { folder, local, nextApproval } from "./support.js";

test("a program calls a worker's tool once, and learns of a denial", async (t) => {
  const paid = [];
  const run = ({ order }) => `paid ${paid.push(order)}`;
  const refund = tool({ name: "refund", input: z.object({ order: z.bigint() }), run });
  const config = join(folder(), "fermata.toml");
  writeFileSync(config, 'models.main.script = [{ text = "Unused." }]\ngateways.desk.agent = "shop"\n');
  const agents = [new Agent("shop", { tools: [refund] })];
  const fermata = await local(t, undefined, { models: undefined, config, agents });

  const call = () => fermata.callTool("desk", "refund", { order: 2n ** 70n }, { requestId: "mine" });
  await (await nextApproval(await call())).approve();
  assert.equal((await (await call()).result()).text, "paid 1");

  const denied = await fermata.callTool("desk", "refund", { order: 2n ** 71n });
  await (await nextApproval(denied)).deny("too late");
  await assert.rejects(denied.result(), { name: "RunError", reason: "OUTCOME_DENIED", message: /too late/ });
  await assert.rejects(fermata.callTool("desk", "wipe"), { reason: "TOOL_NOT_FOUND" });
  assert.deepEqual(paid, [2n ** 70n]);
});
