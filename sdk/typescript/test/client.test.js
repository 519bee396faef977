// Runs and approvals.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { test } from "node:test";

import { Agent, Fermata, tool } from "fermata-agents";
import { call, script } from "fermata-agents/testing";

import { Turn } from "../dist/events.js";
import { all, local, nextApproval } from "./support.js";

const refund = tool({
  name: "refund",
  ask: "args.amount > 100",
  deny: "args.amount > 1000",
  summary: "Pay {args.amount}",
  run: () => "paid",
});
const shop = new Agent("shop", { tools: [refund] });

async function serve(t, handler) {
  const server = createServer(handler).listen(0, "127.0.0.1");
  await once(server, "listening");
  t.after(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}

test("a condition decides who is asked, and nobody is asked twice", async (t) => {
  const turns = [5, 500, 5000].map((amount) => call(refund, { amount }));
  const fermata = await local(t, script(...turns, "Done."), { agents: [shop] });
  const run = await fermata.start(shop, "Go", { session: "s" });
  const approval = await nextApproval(run);
  assert.equal(approval.summary, "Pay 500");
  assert.deepEqual(
    (await all(fermata.listApprovals())).map((it) => it.arguments),
    [{ amount: 500 }],
  );
  await assert.rejects(run.result({ signal: AbortSignal.timeout(50) }), { name: "TimeoutError" });
  await approval.respond("by hand");
  await assert.rejects(approval.deny(), { name: "FermataError", reason: "APPROVAL_SETTLED" });
  assert.equal((await all(run))[0].kind, "approval_decided");

  const again = await all(await fermata.attach("s"));
  assert.deepEqual(
    again.flatMap((event) => event.tool_call_finished?.outcome ?? []),
    ["OUTCOME_OK", "OUTCOME_OK", "OUTCOME_DENIED"],
  );
  assert.ok(again.every((event) => !event.approval));
});

test("a start whose reply is lost goes to the next runner, and makes one run", async (t) => {
  const { url } = await local(t, script("Hello."), { agents: [shop] });
  const statuses = [];
  const lossy = await serve(t, async (request, response) => {
    const headers = { "content-type": "application/json" };
    statuses.push((await fetch(url + request.url, { method: "POST", headers, body: await buffer(request) })).status);
    response.destroy();
  });
  const fermata = new Fermata([lossy, url]);
  const run = await fermata.start("shop", "Hi", { session: "s", ifBusy: "queue" });
  await run.result();
  const starts = (await all(fermata.events("s"))).filter((event) => event.run_started);
  assert.deepEqual([statuses, starts.map((event) => event.run_id)], [[200], [run.id]]);
});

test("the text of a lost attempt is taken back", async (t) => {
  const answers = [];
  const base_url = await serve(t, (_, response) => {
    const [content, finish_reason] = answers.push(response) === 1 ? ["Draft", null] : ["Final", "stop"];
    response.setHeader("content-type", "text/event-stream");
    response[finish_reason ? "end" : "write"](
      `data: ${JSON.stringify({ choices: [{ delta: { content }, finish_reason }] })}\n\n`,
    );
  });
  const [fermata, shown] = [await local(t, { model: "m", base_url }, { agents: [shop] }), []];
  for await (const event of await fermata.start(shop, "Hi")) {
    if (event.text || event.void) shown.push(`${event.kind} ${event.text || event.void}`);
    if (event.text === "Draft") answers[0].destroy();
  }
  assert.deepEqual(shown, ["text Draft", "void Draft", "text Final"]);
});

test("text adds up when deltas overlap, are missed or come late", () => {
  const turn = new Turn({ session_id: "s", run_id: "r" });
  const add = (offset, text, attempt = 2) => [...turn.add({ step: 1, attempt, offset: String(offset), text })];
  const finish = () => [...turn.finish({ step: 1, parts: [{ text: "é😀abcd" }] })];
  const events = [add(0, "é😀"), add(2, "😀a"), add(0, "stale", 1), add(8, "c"), finish(), add(0, "late", 3)];
  assert.deepEqual(
    events.flat().map((event) => event.text),
    ["é😀", "a", "bcd"],
  );
});

test("approvals are watched once each through a restart", async (t) => {
  const fermata = await local(t, script(call(refund, { amount: 500 }), "Done."), { agents: [shop] });
  await Promise.all([fermata.start(shop, "Go"), fermata.start(shop, "Go")]);
  const watch = fermata.watchApprovals();
  const [{ value: first }] = [await watch.next(), await watch.next()];
  process.kill(fermata.pid, "SIGKILL");
  await first.deny("No.");
  const { value: changed } = await watch.next();
  assert.deepEqual([changed.id, changed.state], [first.id, "APPROVAL_STATE_DENIED"]);
  await watch.return();
});

test("a run that does not complete throws its reason, and can be retried", async (t) => {
  const agent = new Agent("short", { maxSteps: 1, defaultAction: "allow" });
  const fermata = await local(t, script(call("pick"), "Picked {result}."), { agents: [agent] });
  const start = () => fermata.start(agent, "Go", { clientTools: [{ name: "pick" }] });
  const [run, cancelled] = [await start(), await start()];
  await fermata.submitToolResult(run.sessionId, (await run.wait()).session.open_calls[0].call_id, "red");
  await assert.rejects(run.result(), { name: "RunError", reason: "MAX_STEPS" });
  assert.equal((await (await fermata.retry(run.sessionId)).result()).text, "Picked red.");
  await cancelled.cancel();
  await assert.rejects(cancelled.result(), { reason: "CANCELLED" });
  await fermata.deleteAgent("short");
  await assert.rejects(start(), { reason: "AGENT_NOT_FOUND" });
});

test("a wrong address is named", async (t) => {
  const stranger = new Fermata(await serve(t, (_, response) => response.end("<html>")));
  await assert.rejects(stranger.listAgents(), { reason: "NOT_A_RUNNER" });
  const rude = new Fermata(await serve(t, (_, response) => response.destroy()), { retryFor: 100, log() {} });
  await assert.rejects(rude.listAgents(), { reason: "RUNNER_UNREACHABLE", message: /127.0.0.1/ });
});
