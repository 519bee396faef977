// Says whether what is on screen is current. A stream stays open through an outage, so this keeps asking.

import { call, isTransient, pause, Refusal } from "./api.js";
import { byId, fill } from "./text/dom.js";

const EVERY_MS = 3000;
/** The runner gives its store three seconds. */
const TIMEOUT_MS = 5000;
const RECOVERS = "What you see may be out of date, and answers cannot be stored. This page recovers by itself.";

let stream = "";
let outage = "";

/** @param {"" | "Connecting" | "Reconnecting" | "Live"} state */
export function setStream(state) {
  stream = state;
  draw();
}

/** @param {AbortSignal} signal */
export async function watchHealth(signal) {
  signal.addEventListener("abort", () => setOutage(""));
  while (!signal.aborted) {
    await pause(document.hidden ? 60_000 : outage ? 1000 : EVERY_MS);
    const found = signal.aborted ? "" : await findOutage();
    if (!signal.aborted) setOutage(found);
  }
}

async function findOutage() {
  const isOutage = (/** @type {unknown} */ error) =>
    isTransient(error) && !(error instanceof Refusal && error.status === 429);
  // An empty period: the least that makes the store read.
  const read = call("ListDecisions", { until: new Date(0) }, TIMEOUT_MS);
  if (!(await read.then(() => false, isOutage))) return "";
  return (await call("Identify", {}, TIMEOUT_MS / 2).then(() => false, isOutage)) ? "runner" : "store";
}

/** @param {string} found */
function setOutage(found) {
  if (found === outage) return;
  outage = found;
  const what = outage === "store" ? "The runner cannot reach its store." : "The runner does not answer.";
  fill(byId("outage", HTMLElement), outage && `${what} ${RECOVERS}`);
  draw();
}

function draw() {
  const [element, text] = [byId("connection", HTMLElement), outage ? `No ${outage}` : stream];
  element.className = `connection ${outage ? "bad" : stream === "Live" ? "good" : "warn"}`;
  if (element.textContent !== text) fill(element, text);
}
