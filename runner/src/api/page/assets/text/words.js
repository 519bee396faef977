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

/** A time that `tick` keeps current. @param {string} time @param {"age" | "expiry"} kind */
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
  if (element.textContent !== text) element.textContent = text;
}

/** @param {number} number @param {string} noun */
export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

/** @param {Usage | undefined} usage */
export function tokensUsed(usage) {
  const [input, output] = [usage?.input_tokens, usage?.output_tokens].map((n) => BigInt(n ?? 0).toLocaleString("en"));
  const dollars = Number(usage?.cost_micros ?? 0) / 1e6;
  const cost = dollars
    ? ` · $${dollars.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: 6 })}`
    : "";
  return `${input} tokens in, ${output} out${cost}`;
}

/** `RUN_STATUS_LIMIT_REACHED` reads "limit reached". @param {string} value */
export const word = (value) =>
  String(value)
    .replace(/^(APPROVAL_STATE|SESSION_STATE|RUN_STATUS|OUTCOME|IF_BUSY|ROLE)_/, "")
    .replaceAll("_", " ")
    .toLowerCase();

const TONES = {
  good: ["ok", "approved", "responded", "completed"],
  bad: ["error", "denied", "failed"],
  warn: ["unknown", "expired", "limit reached"],
  live: ["pending", "waiting", "running"],
};

/** @param {string} value */
export function stateBadge(value) {
  const label = word(value);
  return badge(label, Object.entries(TONES).find(([, labels]) => labels.includes(label))?.[0]);
}

/** @param {Approval} approval */
export const isPending = (approval) => approval.state === "APPROVAL_STATE_PENDING";

/**
 * Word of one approval comes from several places, in any order. A restore marks it, and can take decisions back.
 * @param {Approval} approval
 * @param {Approval} known
 */
export function isLater(approval, known) {
  if (approval.may_have_run !== known.may_have_run) return approval.may_have_run;
  return isPending(known) && (!isPending(approval) || approval.decisions.length > known.decisions.length);
}

/** The votes that count: each person's latest, if it is about the current arguments. @param {Approval} approval */
export const standingVotes = ({ decisions, revision }) =>
  [...new Map(decisions.map((vote) => [vote.by, vote])).values()].filter((vote) => vote.revision === revision);

/** The size of the largest group that agrees about the current arguments. @param {Approval} approval */
export function votes(approval) {
  const standing = standingVotes(approval).filter((vote) => vote.verdict !== "VERDICT_DENY");
  const agreeing = standing.map((vote) =>
    standing.filter((it) => it.verdict === vote.verdict && it.result === vote.result),
  );
  return Math.max(0, ...agreeing.map((group) => group.length));
}

/** Who decided what. @param {Decision} decision @returns {Child[]} */
export function decided({ by, via, verdict, arguments_json, remember }) {
  const approved = arguments_json ? "edited and approved" : "approved";
  const did = verdict === "VERDICT_APPROVE" ? approved : verdict === "VERDICT_DENY" ? "denied" : "responded";
  return [h("b", {}, by), via && ` (via ${via})`, ` ${did}`, remember && ", for the rest of the session"];
}
