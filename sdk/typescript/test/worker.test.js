// Workers as real processes: killed, stopped, blocked and replaced.

import assert from "node:assert/strict";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { Agent, Fermata, tool } from "fermata-agents";
import { call, script } from "fermata-agents/testing";

import { eventually, folder, local, program } from "./support.js";

const APP = `
  import { existsSync } from "node:fs";
  import { setTimeout as sleep } from "node:timers/promises";
  import { Agent, Fermata, tool } from "fermata-agents";

  const { URL, GO, PROMPT, BLOCK, SERVE } = process.env;
  async function run(_, call) {
    console.log(call.idempotencyKey);
    if (BLOCK) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, Number(BLOCK));
    else while (!existsSync(GO)) await sleep(10);
    return "done by " + process.pid;
  }
  const agent = new Agent("app", { instructions: PROMPT, tools: [tool({ name: "work", ask: false, run })] });
  const fermata = await new Fermata(URL, { agents: [agent] }).open();
  const served = SERVE && fermata.serve();
  console.log("ready");
  await served;
`;
const WORKING = script(call("work"), "{result}");

async function startApp(t, fermata, env = {}) {
  const GO = join(folder(), "go");
  const app = program(t, APP, { URL: fermata.url, GO, ...env });
  assert.equal(await app.line(), "ready");
  return Object.assign(app, { go: () => writeFileSync(GO, "") });
}

test("a killed worker's call is unknown, and runs on no other", async (t) => {
  const fermata = await local(t, WORKING);
  const [doomed, run] = [await startApp(t, fermata), await fermata.start("app", "Go")];
  await doomed.line();
  const spare = await startApp(t, fermata);
  doomed.kill("SIGKILL");
  assert.match((await run.result()).text, /its worker went away/);
  spare.kill();
  assert.equal(await spare.line(), undefined);
});

for (const [env, ending] of [
  [{ SERVE: "1" }, [0, null]],
  [{}, [null, "SIGTERM"]],
]) {
  test(`SIGTERM lets the call end, with ${JSON.stringify(env)}`, async (t) => {
    const fermata = await local(t, WORKING);
    const [app, run] = [await startApp(t, fermata, env), await fermata.start("app", "Go")];
    await app.line();
    app.kill();
    app.go();
    assert.deepEqual([(await run.result()).text, await app.ended], [`done by ${app.pid}`, ending]);
  });
}

test("a function that blocks the event loop past the heartbeat's limit loses nothing", async (t) => {
  const fermata = await local(t, WORKING);
  const app = await startApp(t, fermata, { BLOCK: "12000" });
  assert.equal((await (await fermata.start("app", "Go")).result()).text, `done by ${app.pid}`);
});

test("the newer version is current until it is rolled back", async (t) => {
  const fermata = await local(t, script("Hello."));
  const prompt = async () => {
    for await (const event of await fermata.start("app", "Hi")) return event.run_started.instructions;
  };
  const apps = [];
  for (const PROMPT of ["old", "new", "old"]) apps.push(await startApp(t, fermata, { PROMPT }));
  assert.equal(await prompt(), "new");
  apps[1].kill();
  await eventually(async () => (await prompt()) === "old");
});

test("no more functions run than the limit, and a cancel reaches its function", async (t) => {
  const running = [];
  const work = tool({
    name: "work",
    ask: false,
    run: (_, call) => new Promise((end) => running.push({ ...call, end })),
  });
  const agent = new Agent("app", { tools: [work] });
  const fermata = await local(t, WORKING, { agents: [agent], maxCalls: 1 });
  const first = await fermata.start(agent, "Go");
  await eventually(() => running.length);
  const second = await fermata.start(agent, "Go");
  await Promise.all([once(running[0].signal, "abort"), first.cancel()]);
  await eventually(async () => !(await fermata.getSession(second.sessionId)).lease_holder);
  assert.equal(running.length, 1);
  running[0].end();
  (await eventually(() => running[1])).end("second");
  assert.equal((await second.result()).text, "second");
});

test("a host keeps standing by, and takes its agent back from an older version that was hosted", async (t) => {
  const [older, newer] = ["old", "new"].map((description) => new Agent("shop", { description }));
  const fermata = await local(t, script("Hello."), { agents: [older] });
  const canary = await new Fermata(fermata.url, { agents: [newer] }).open();
  t.after(() => canary.close());
  await fermata.putAgent(older);
  await eventually(async () => (await fermata.listAgents())[0].description === "new");
  await fermata.deleteAgent("shop");
  const again = await canary.call("PutAgent", { agent: newer.definition, take_over: true });
  assert.deepEqual([again.current_version, await fermata.listAgents()], ["", []]);
});
