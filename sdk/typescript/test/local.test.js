// `Fermata.local`. CI also runs these against the installed tarballs.

import assert from "node:assert/strict";
import { test } from "node:test";

import { Agent, Fermata, tool } from "fermata-agents";
import { call, script } from "fermata-agents/testing";

import { folder, local, program } from "./support.js";

const PROGRAM = `
  import { Agent, Fermata, tool } from "fermata-agents";
  import { call, script } from "fermata-agents/testing";

  const refund = tool({ name: "refund", ask: "args.amount > 100", run: ({ amount }) => (console.log("paying"), "Refunded " + amount) });
  const support = new Agent("support", { tools: [refund] });
  const main = script(call(refund, { amount: 120 }), "{result}");
  const fermata = await Fermata.local({ data: process.env.DATA, models: { main }, agents: [support] });
  const run = await fermata.start(support, "Refund order 7", { session: "order-7", requestId: "once" });
  for await (const { approval } of run) {
    if (approval) console.log(approval.id);
    if (approval && process.env.APPROVE) await approval.approve();
  }
  console.log((await run.result()).text);
  await fermata.close();
`;

test("an approval outlives a kill of the program", async (t) => {
  const DATA = folder();
  const first = program(t, PROGRAM, { DATA });
  const asked = await first.line();
  first.kill("SIGKILL");
  const second = program(t, PROGRAM, { DATA, APPROVE: "1" });
  assert.deepEqual([await second.line(), await second.line(), await second.line()], [asked, "paying", "Refunded 120"]);
  assert.deepEqual(await second.ended, [0, null]);
});

test("a run, its stream and its result outlive kills of the executable", async (t) => {
  const killed = [];
  const kill = () => killed.push(fermata.pid) && process.kill(fermata.pid, "SIGKILL");
  const refund = tool({ name: "refund", run: () => kill() && "Refunded." });
  const agent = new Agent("support", { tools: [refund] });
  const fermata = await local(t, script(["Grüße\u2028", call(refund)], "{result}"), { agents: [agent] });
  const [run, events] = [await fermata.start(agent, "Go"), []];
  for await (const event of run) {
    events.push(event);
    if (event.approval && kill()) await event.approval.approve();
  }
  assert.equal(events.map((event) => event.text).join(""), "Grüße\u2028Refunded.");
  assert.deepEqual(events.map((event) => Number(event.seq)).filter(Boolean), [1, 2, 3, 4, 5, 6, 7, 8]);
  assert.equal(new Set([...killed, fermata.pid]).size, 3);
  await fermata.close();
  assert.throws(() => process.kill(fermata.pid, 0), { code: "ESRCH" });
});

test("with no models it has the starter's, and a failure to start says why", async (t) => {
  const fermata = await local(t, undefined, { models: undefined, agents: [new Agent("assistant")] });
  assert.deepEqual(
    (await fermata.listAgents()).map((agent) => agent.version.length),
    [32],
  );
  await assert.rejects(Fermata.local({ data: folder(), models: { main: { modle: "x" } } }), /modle/);
});
