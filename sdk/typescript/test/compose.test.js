// Typed answers, questions, timers, sub-agents, forks, documents and money.

import assert from "node:assert/strict";
import { test } from "node:test";

import { Agent, tool } from "fermata-agents";
import { call, script } from "fermata-agents/testing";
import { z } from "zod";

import { local } from "./support.js";

test("an answer has its type and every digit", async (t) => {
  const Invoice = z.object({ number: z.bigint(), due: z.iso.date().transform((it) => new Date(it)) });
  const clerk = new Agent("clerk", { output: Invoice });
  const given = { number: 2n ** 70n, due: "2027-01-31" };
  const model = script(call("final_answer", { due: 1 }), call("final_answer", given));
  const fermata = await local(t, model, { agents: [clerk] });
  const answer = async (run) => (await (await run).result()).output;
  const invoice = { ...given, due: new Date(given.due) };
  assert.deepEqual(await answer(fermata.start(clerk, "Read it", { session: "s" })), invoice);
  assert.deepEqual(await answer(fermata.attach("s", { output: Invoice })), invoice);
  assert.deepEqual(await answer(fermata.attach("s")), given);
  const refined = fermata.attach("s", { output: Invoice.refine(() => false, "too late") });
  await assert.rejects(answer(refined), { reason: "INVALID_OUTPUT", message: "the answer: too late" });
  const misfit = fermata.start(clerk, "Read it", { output: z.array(z.number()) });
  await assert.rejects(answer(misfit), { name: "RunError", reason: "INVALID_OUTPUT" });
  await assert.rejects(fermata.start(clerk, "Read it", { output: { type: "thing" } }), /schema/);
});

test("a sub-agent is hosted with its parent, and asks through the parent's run", async (t) => {
  const [asked, paid] = [[], []];
  const refund = tool({ name: "refund", run: ({ order }) => paid.push(order) && "paid" });
  const payer = new Agent("payer", { model: "small", tools: [refund], builtins: ["ask_user", "sleep"] });
  const lead = new Agent("lead", { tools: [payer] });
  const asking = call("ask_user", { question: "Which?", options: ["7", "8"] });
  const small = script(asking, call("sleep", { seconds: 0.01 }), call(refund, { order: 7 }), "It is {result}");
  const main = script(call("payer", { task: "Refund it" }), "{result}.");
  const fermata = await local(t, main, { agents: [lead], models: { main, small } });
  const run = await fermata.start(lead, "Go");
  for await (const { approval } of run) {
    if (!approval) continue;
    asked.push(approval.question?.options ?? approval.agent);
    await (approval.question ? approval.answer("7") : approval.approve());
  }
  assert.equal((await run.result()).text, "It is paid.");
  assert.deepEqual(asked, [["7", "8"], "payer"]);
  assert.deepEqual(
    (await fermata.getUsage()).rows.map((row) => `${row.agent} ${row.model_calls}`),
    ["lead 2", "payer 4"],
  );

  const fork = await fermata.fork(run.sessionId, { afterStep: 1, newSession: "again" });
  assert.deepEqual([fork.sessionId, (await fork.result()).text, paid], ["again", "It is paid.", [7]]);
  await assert.rejects(fermata.fork(run.sessionId, { afterStep: 9 }), /step/);
});

test("a run takes files, waits for its time and keeps to its limits", async (t) => {
  const agent = new Agent("reader", { builtins: ["sleep"], compaction: "summary", fallback: ["spare"] });
  const main = script(call("sleep", { seconds: 0 }));
  const fermata = await local(t, main, { agents: [agent], models: { main, spare: main } });
  const notBefore = new Date(Date.now() + 86_400_000);
  const attachments = [new File(["id\n7\n"], "orders.csv"), new File(["%PDF-1.7"], "scan")];
  const run = await fermata.start(agent, "Read", { attachments, notBefore });
  for await (const { run_started } of run) {
    assert.match(run_started.text, /orders.csv]\nid\n7/);
    assert.equal(run_started.attachments[0].media_type, "application/pdf");
    assert.deepEqual(new Date(run_started.not_before), notBefore);
    break;
  }
  await run.cancel();

  await assert.rejects(
    (await fermata.start(agent, "Go", { maxSteps: 2 })).result(),
    (error) => error.finished.steps === 2,
  );
  await assert.rejects(fermata.start(agent, "Go", { maxCost: 2.5 }), /price/);
  await assert.rejects(fermata.start(agent, "Go", { maxCost: 0 }), /above zero/);
  assert.deepEqual(await fermata.listSchedules(), []);
  const all = async (items, field) => {
    const found = [];
    for await (const item of items) found.push(item[field]);
    return found;
  };
  assert.deepEqual(await all(fermata.listRuns(), "status"), ["RUN_STATUS_LIMIT_REACHED", "RUN_STATUS_CANCELLED"]);
  const [cancelled] = await all(fermata.listRuns({ status: "RUN_STATUS_CANCELLED" }), "session_id");
  assert.ok((await all(fermata.listSessions(), "id")).includes(cancelled));
  assert.deepEqual(await all(fermata.listSessions({ labels: { no: "such" } }), "id"), []);
  for (const filter of [{ labels: { no: "such" } }, { until: new Date(1000) }])
    assert.deepEqual(await all(fermata.listRuns(filter), "id"), []);
  await assert.rejects(all(fermata.listRuns({ since: "2027-01-01" })), /is a Date, and not "2027-01-01"/);
  for (const list of ["listRuns", "listSessions", "listApprovals"])
    await assert.rejects(all(fermata[list]({ customer: "ada" })), /has no option `customer`/);
});
