// Times, counts and enum values as people read them.

import { badge, h } from "./dom.js";

const URGENT_MS = 5 * 60_000;
let skew = 0;

/** Countdowns go by the runner's clock. @param {number} now */
export function setClock(now) {
  skew = now - Date.now();
}

/** @param {number} ms */
export function duration(ms) {
  if (ms < 1000) return `${Math.max(0, Math.round(ms))} ms`;
  return ms < 10_000 ? `${(ms / 1000).toFixed(1)} s` : span(ms);
}

/** @param {number} ms */
function span(ms) {
  const [seconds, minutes, hours, days] = [1e3, 6e4, 36e5, 864e5].map((unit) => Math.floor(ms / unit));
  if (days) return `${days} d ${hours % 24} h`;
  if (hours) return `${hours} h ${minutes % 60} min`;
  if (minutes >= 10) return `${minutes} min`;
  return minutes ? `${minutes} min ${seconds % 60} s` : `${seconds} s`;
}

/** A time that `tick` keeps current. @param {string} time @param {"age" | "expiry" | "due"} kind */
export function clock(time, kind) {
  const element = h("time", { datetime: time, class: kind });
  element.title = new Date(time).toLocaleString();
  show(element);
  return element;
}

export function tick() {
  document.querySelectorAll("time").forEach(show);
}

/** @param {HTMLTimeElement} element */
function show(element) {
  const left = Date.parse(element.dateTime) - Date.now() - skew;
  let text = left > -60_000 ? "just now" : `${span(-left).split(" ", 2).join(" ")} ago`;
  if (element.classList.contains("expiry")) {
    text = left > 0 ? `${span(left)} left` : "expired";
    element.classList.toggle("urgent", left < URGENT_MS);
  }
  if (element.classList.contains("due")) text = left >= 1000 ? `in ${span(left)}` : "in a moment";
  if (element.textContent !== text) element.textContent = text;
}

/** @param {number} number @param {string} noun */
export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

/** @param {string | number | undefined} micros */
export function dollars(micros) {
  const amount = Number(micros ?? 0) / 1e6;
  const maximumFractionDigits = amount < 0.001 ? 6 : amount < 1 ? 4 : 2;
  return `$${amount.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits })}`;
}

/** @param {string | number | undefined} number */
export const figure = (number) => BigInt(number ?? 0).toLocaleString("en");

/** @param {Usage | undefined} usage */
export function tokensUsed(usage) {
  const [isGuess, cost] = [usage?.estimated_tokens, usage?.cost_micros].map((it) => Number(it ?? 0) > 0);
  const counted = `${figure(usage?.input_tokens)} tokens in, ${figure(usage?.output_tokens)} out`;
  const guess = isGuess && `about ${figure(usage?.estimated_tokens)} tokens uncounted`;
  return [counted, guess, cost && dollars(usage?.cost_micros)].filter(Boolean).join(" · ");
}

/** `RUN_STATUS_LIMIT_REACHED` reads "limit reached". @param {string} value */
export const word = (value) =>
  String(value)
    .replace(/^(APPROVAL_STATE|SESSION_STATE|RUN_STATUS|OUTCOME|IF_BUSY|ROLE|VERDICT)_/, "")
    .replaceAll("_", " ")
    .toLowerCase();

const TONES = {
  good: ["ok", "approved", "responded", "completed", "alive"],
  bad: ["error", "denied", "failed", "gone"],
  warn: ["unknown", "expired", "limit reached", "cut off", "refused", "delayed", "draining"],
  live: ["pending", "waiting", "running", "scheduled", "sleeping"],
};

/** How a run ended. One that completed may still have no whole answer. @param {{status: string, stop_reason: string}} end */
export function runStatus({ status, stop_reason }) {
  const flaw = { STOP_REASON_OUTPUT_LIMIT: "cut off", STOP_REASON_REFUSAL: "refused" }[stop_reason];
  return (status === "RUN_STATUS_COMPLETED" && flaw) || word(status);
}

/** A session's state, with what holds it up or how its latest run ended. @param {Session} session */
export function sessionStatus({ state, last_error, next_retry_at, open_calls }) {
  const plain = word(state);
  if (plain === "idle" && last_error) return /^MAX_|BUDGET/.test(last_error.reason) ? "limit reached" : "failed";
  if (plain !== "running") return plain;
  if (last_error) return "delayed";
  if (open_calls.length && open_calls.every((call) => call.state === "CALL_STATE_SLEEPING")) return "sleeping";
  return next_retry_at ? "scheduled" : plain;
}

/** @param {Record<string, string>} labels */
export const labelBadges = (labels) =>
  Object.entries(labels).map(([name, value]) => badge(`${name}=${value}`, "plain"));

/** @param {string} value */
export function stateBadge(value) {
  const label = word(value);
  return badge(label, Object.entries(TONES).find(([, labels]) => labels.includes(label))?.[0]);
}
