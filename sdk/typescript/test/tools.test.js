// From a function to a tool, and from its outcome to a result.

import assert from "node:assert/strict";
import { test } from "node:test";

import { toStandardJsonSchema } from "@valibot/to-json-schema";
import { Agent, Result, tool } from "fermata-agents";
import { call, script } from "fermata-agents/testing";
import { LosslessNumber } from "lossless-json";
import * as v from "valibot";
import { z } from "zod";

import { all, local, nextApproval } from "./support.js";

const run = () => {};

test("the model's schema comes from any Standard Schema that has one, or is given", () => {
  const parameters = { type: "object", properties: { order: { type: "number" } }, required: ["order"] };
  const valibot = v.object({ order: v.number() });
  for (const options of [
    { input: z.object({ order: z.number() }) },
    { input: toStandardJsonSchema(valibot) },
    { input: valibot, parameters },
  ]) {
    const { type, properties, required } = JSON.parse(tool({ name: "t", run, ...options }).declared.parameters_json);
    assert.deepEqual({ type, properties, required }, parameters);
  }
});

test("a mistake is named at once", () => {
  for (const [make, says] of [
    [() => tool({ name: "t", run, aprovers: ["ann"] }), /aprovers/],
    [() => tool({ name: "t", run, ask: () => true }), /CEL/],
    [() => tool({ name: "t", run, ask: false, quorum: 2 }), /nobody approves/],
    [() => tool({ name: "t", run, input: { type: "object" } }), /parameters/],
    [() => tool({ name: "t" }), /`run`/],
    [() => new Agent({ name: "a" }), /name comes first/],
    [() => new Agent("a", { tools: [run] }), /tool\(\)/],
    [() => new Agent("a", { rules: [{ tool: "*", action: "refuse" }] }), /allow, ask, deny/],
  ]) {
    assert.throws(make, says);
  }
});

test("a long number arrives with every digit, or the call does not run", async (t) => {
  const [order, rate, got] = [123456789012345678901234567890n, new LosslessNumber("0.10000000000000000001"), []];
  const input = z.object({ order: z.coerce.bigint(), rate: z.coerce.string() });
  const parameters = { type: "object" };
  const pay = tool({ name: "pay", input, parameters, run: (given, call) => got.push([given, call]) && given });
  const rounds = tool({
    name: "rounds",
    ask: false,
    input: z.object({ order: z.number() }),
    run: () => got.push("rounded"),
  });
  const agent = new Agent("shop", { tools: [pay, rounds] });
  const fermata = await local(t, script([call(pay, { order: 1, rate }), call(rounds, { order })], "{result}"), {
    agents: [agent],
  });
  const started = await fermata.start(agent, "Go", { context: { customer: order } });
  const approval = await nextApproval(started);
  await assert.rejects(approval.approve({ order }), /no option `order`/);
  await approval.approve({ arguments: { ...approval.arguments, order } });

  assert.match((await started.result()).text, new RegExp(`"order":${order},.*\\n.*did not run. order:.*at most 15`));
  const [[given, { idempotencyKey, context }], ...others] = got;
  assert.deepEqual(
    [given, idempotencyKey, context, others],
    [{ order, rate: rate.value }, approval.call_id, { customer: order }, []],
  );
});

test("whatever a function does gives one result", async (t) => {
  const image = { media_type: "image/png", data: "AAEC", name: "" };
  const circle = {};
  circle.self = circle;
  const behaviours = {
    nothing: [() => {}, "OK", "Done."],
    throws: [() => null.x, "ERROR", "TypeError"],
    rejects: [() => Promise.reject("no"), "ERROR", "no"],
    map: [() => new Map([["ids", new Set([1, new Error("no")])]]), "OK", '{"ids":[1,"Error: no"]}'],
    circle: [() => circle, "OK", "Circular"],
    surrogate: [() => "a\ud83db", "OK", "a\ufffdb"],
    huge: [() => "\x01é".repeat(4 << 20), "OK", "was cut.]"],
    image: [() => new Result({ text: "See.", attachments: [image] }), "OK", "See."],
  };
  const act = tool({ name: "act", ask: false, run: ({ how }) => behaviours[how][0]() });
  const agent = new Agent("odd", { tools: [act] });
  const fermata = await local(t, script(...Object.keys(behaviours).map((how) => call(act, { how })), "Done."), {
    agents: [agent],
  });
  const results = (await all(await fermata.start(agent, "Go"))).flatMap((event) => event.tool_call_finished ?? []);
  Object.values(behaviours).forEach(([, outcome, text], at) => {
    assert.ok(results[at].outcome === `OUTCOME_${outcome}` && results[at].text.includes(text), text);
  });
  assert.deepEqual(results.at(-1).attachments, [image]);
});
