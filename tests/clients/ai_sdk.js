// What `useChat` is built on: node ai_sdk.js ai6|ai7 [sub-agent]

import assert from "node:assert/strict";

import { cue, pause, runner, until } from "./stage.js";

const ai = await import(process.argv[2]);
const api = `${runner}/chat/ops/ai-sdk`;
const ranHere = [];

/** As a page that has just loaded. */
async function load() {
  const state = {
    status: "ready",
    messages: await (await fetch(`${api}/c/messages`)).json(),
    pushMessage: (message) => state.messages.push(structuredClone(message)),
    popMessage: () => state.messages.pop(),
    replaceMessage: (index, message) => (state.messages[index] = structuredClone(message)),
    snapshot: structuredClone,
  };
  if (state.messages.length) await ai.validateUIMessages({ messages: state.messages });
  const chat = new (class extends ai.AbstractChat {})({
    id: "c",
    state,
    transport: new ai.DefaultChatTransport({ api }),
    sendAutomaticallyWhen({ messages }) {
      const has = (state) => messages.at(-1).parts.some((part) => part.state === state);
      const isDecided = has("approval-responded") && !has("approval-requested");
      return isDecided || ai.lastAssistantMessageIsCompleteWithToolCalls({ messages });
    },
    onToolCall({ toolCall: { toolName, toolCallId } }) {
      ranHere.push(toolName);
      if (toolName === "pick") void chat.addToolOutput({ tool: toolName, toolCallId, output: { picked: 1 } });
    },
  });
  await chat.resumeStream();
  assert.ifError(chat.error);
  return chat;
}

const parts = (chat) => chat.lastMessage.parts.filter((part) => part.type !== "step-start");
const shown = (chat) => parts(chat).map((part) => part.text ?? `${part.toolName} ${part.state}`);
const isSettled = (chat, last) => chat.status === "ready" && shown(chat).at(-1) === last;
const ASKED = ["One moment.", "refund approval-requested", "deploy approval-requested"];

async function throughCrashes() {
  let chat = await load();
  await chat.sendMessage({ text: "Refund 7" });
  assert.deepEqual(shown(chat), ASKED);
  await pause("paused");

  chat = await load();
  assert.deepEqual(shown(chat), ASKED);
  const [, refund, deploy] = parts(chat);
  await chat.addToolApprovalResponse({ id: refund.approval.id, approved: true });
  await chat.addToolApprovalResponse({ id: deploy.approval.id, approved: false, reason: "not now" });
  await until(() => shown(chat).at(-1) === "Refunded ");
  await pause("streaming");

  await until(() => chat.status === "error");
  await chat.resumeStream();
  assert.deepEqual(shown(chat), [
    "One moment.",
    "refund output-available",
    "deploy output-denied",
    "Refunded in full.",
  ]);
  assert.equal(chat.messages.length, 2);

  await chat.sendMessage({ text: "More" });
  const [question] = parts(chat);
  assert.deepEqual(question.input, { question: "Which?", options: ["a", "b"] });
  await chat.addToolOutput({ tool: "ask_user", toolCallId: question.toolCallId, output: "b" });
  await until(() => isSettled(chat, "pick approval-requested"));
  assert.deepEqual(ranHere, ["ask_user"]);
  await chat.addToolApprovalResponse({ id: parts(chat)[1].approval.id, approved: true });
  await until(() => isSettled(chat, "Done."));
  assert.deepEqual(shown(chat), ["ask_user output-available", "pick output-available", "Done."]);
  assert.deepEqual(ranHere, ["ask_user", "pick"]);

  const reloaded = await load();
  assert.deepEqual([reloaded.messages.length, shown(reloaded)], [4, shown(chat)]);
  await reloaded.regenerate();
  assert.deepEqual([(await load()).messages.length, shown(reloaded)], [4, shown(chat)]);
}

async function withSubAgent() {
  const chat = await load();
  await chat.sendMessage({ text: "> refund" });
  await chat.addToolApprovalResponse({ id: parts(chat).at(-1).approval.id, approved: true });
  await until(() => isSettled(chat, "((refund done))"));
}

await (process.argv[3] ? withSubAgent() : throughCrashes());
cue("the end");
