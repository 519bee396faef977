// The AG-UI client, which checks every event that it gets: node ag_ui.js

import assert from "node:assert/strict";

import { HttpAgent } from "@ag-ui/client";

import { cue, pause, runner, until } from "./stage.js";

console.warn = (...words) => assert.fail(words.join(" "));
const load = () => new HttpAgent({ url: `${runner}/chat/ops/ag-ui`, threadId: "c" });
const shown = (agent) => agent.messages.filter((it) => it.role !== "tool" && it.content).map((it) => it.content);

/** Gives the run's outcome. */
async function run(agent, ...payloads) {
  let outcome;
  const resume = agent.pendingInterrupts.map(({ id }, at) => ({
    interruptId: id,
    status: "resolved",
    payload: payloads[at],
  }));
  const tools = [{ name: "pick", description: "Picks one.", parameters: { type: "object" } }];
  await agent.runAgent({ resume, tools }, { onRunFinishedEvent: ({ event }) => void (outcome = event.outcome) });
  return outcome;
}

let agent = load();
agent.addMessage({ id: "1", role: "user", content: "Refund 7" });
const asked = await run(agent);
assert.deepEqual(
  asked.interrupts.map((it) => it.reason),
  ["tool_call", "tool_call"],
);
const before = agent.messages;
await pause("paused");

agent = load();
assert.deepEqual(await run(agent), asked);
assert.deepEqual(agent.messages, before);
const cut = run(agent, { approved: true, editedArgs: { order: 8 } }, { approved: false }).catch(() => {});
await until(() => shown(agent).at(-1) === "Refunded ");
await pause("streaming");

await cut;
assert.equal((await run(agent)).type, "success");
assert.deepEqual(shown(agent), ["Refund 7", "One moment.", "Refunded in full."]);
assert.equal(agent.messages[1].toolCalls[0].function.arguments, '{"order":8}');

agent.addMessage({ id: "2", role: "user", content: "More" });
assert.equal((await run(agent)).interrupts[0].message, "Which?");
assert.equal((await run(agent, "b")).interrupts[0].message, "Run pick?");
const [toolCallId] = (await run(agent, { approved: true })).pendingToolCallIds;
assert.deepEqual(agent.messages.at(-1).toolCalls, [
  { id: toolCallId, type: "function", function: { name: "pick", arguments: "{}" } },
]);
agent.addMessage({ id: "3", role: "tool", toolCallId, content: '{"picked":1}' });
await run(agent);
assert.deepEqual(shown(agent).slice(3), ["More", "Done."]);
assert.equal(agent.messages.filter((it) => it.role === "tool").length, 4);
cue("the end");
