// The lists of sessions, runs and decisions.

import { call } from "../api.js";
import { badge, h, linkTo, prose, sessionLink } from "../text/dom.js";
import { oneLine } from "../text/json.js";
import { clock, dollars, labelBadges, runStatus, sessionStatus, stateBadge, word } from "../text/words.js";
import { listView } from "./list.js";

const AGENT = { name: "agent", label: "Agent" };
const LABEL = { name: "label", label: "Label", example: "key=value" };
const PERIOD = [
  { name: "from", label: "From", type: "date" },
  { name: "to", label: "To", type: "date" },
];

/** A choice among an enum's values. @param {string} name @param {string} label @param {string} prefix @param {string[]} values */
function choice(name, label, prefix, values) {
  /** @type {[string, string][]} */
  const choices = values.map((value) => [prefix + value, word(value).replace(/^./, (first) => first.toUpperCase())]);
  return { name, label, choices: [/** @type {[string, string]} */ (["", "Any"]), ...choices] };
}

/** The filters as a request's fields. Days are the reader's own, and include the last. @param {URLSearchParams} query */
function filtersOf(query) {
  const get = (/** @type {string} */ name) => query.get(name) ?? undefined;
  const day = (/** @type {string} */ name, later = 0) => {
    const start = new Date(`${get(name)}T00:00`);
    return Number.isNaN(start.getTime()) ? undefined : new Date(Math.max(0, start.setDate(start.getDate() + later)));
  };
  const labels = () => {
    const [, key, value] = /^([^=]+)=(.*)$/.exec(get("label") ?? "") ?? [];
    if (get("label") && !key) throw new SyntaxError("write a label as key=value");
    return key ? { [key.trim()]: value.trim() } : {};
  };
  return { get, labels, agent: get("agent"), since: day("from"), until: day("to", 1) };
}

/** @param {string | undefined | false} text */
const aside = (text) => text && h("span", { class: "hint aside", dir: "auto" }, prose(text.slice(0, 300)));

/** @param {Record<string, string>} labels */
const badges = (labels) => Object.keys(labels).length > 0 && h("span", { class: "badges" }, ...labelBadges(labels));

/** @param {Visit} visit */
export function sessionsView(visit) {
  const view = listView(visit, {
    title: "Sessions",
    about: "Those at work come first, and then the rest by their last change.",
    filters: [choice("state", "State", "SESSION_STATE_", ["RUNNING", "WAITING", "IDLE"]), AGENT, LABEL, ...PERIOD],
    async load(paging) {
      const { get, labels, agent, since: updated_after, until: updated_before } = filtersOf(visit.query);
      const filter = { state: get("state"), agent, labels: labels(), updated_after, updated_before };
      const page = await call("ListSessions", { ...filter, ...paging, newest_first: true });
      return [page.sessions, page];
    },
    columns: [
      [
        "Session",
        (it) => [
          sessionLink(it.id),
          aside(it.parent_session_id && `Sub-agent of ${it.parent_session_id}`),
          aside(it.last_error?.message),
        ],
        "main",
      ],
      ["State", (it) => stateBadge(sessionStatus(it))],
      ["Agent", (it) => it.agent],
      ["Labels", (it) => badges(it.labels)],
      ["Cost", (it) => dollars(it.usage?.cost_micros), "number"],
      ["Changed", (it) => clock(it.updated_at, "age"), "number"],
    ],
  });
  const id = h("input", { required: "", placeholder: "Session id", "aria-label": "Session id", spellcheck: "false" });
  const form = h("form", { class: "open-session" }, id, h("button", {}, "Open"));
  form.onsubmit = (event) => {
    event.preventDefault();
    location.hash = linkTo("sessions", id.value.trim());
  };
  view.querySelector(".title")?.append(form);
  return view;
}

/** @param {Visit} visit */
export const runsView = (visit) =>
  listView(visit, {
    title: "Runs",
    about: "Those that have ended, the latest first.",
    filters: [
      choice("status", "Status", "RUN_STATUS_", ["FAILED", "LIMIT_REACHED", "CANCELLED", "COMPLETED"]),
      AGENT,
      LABEL,
      ...PERIOD,
    ],
    async load(paging) {
      const { get, labels, agent, since, until } = filtersOf(visit.query);
      const page = await call("ListRuns", { status: get("status"), agent, labels: labels(), since, until, ...paging });
      return [page.runs, page];
    },
    columns: [
      [
        "Session",
        (it) => [
          sessionLink(it.session_id),
          aside(it.text),
          aside(it.error && `${it.error.reason}: ${it.error.message}`),
        ],
        "main",
      ],
      ["Status", (it) => stateBadge(it.outcome === "OUTCOME_UNSPECIFIED" ? runStatus(it) : it.outcome)],
      ["Agent", (it) => it.agent],
      ["Labels", (it) => badges(it.labels)],
      ["Steps", (it) => String(it.steps), "number"],
      ["Cost", (it) => dollars(it.usage?.cost_micros), "number"],
      ["Ended", (it) => clock(it.finished_at, "age"), "number"],
    ],
  });

/** @param {DecisionRecord} decision @returns {Child[]} */
function callOf({ erased, tool, approval_id, summary, edited, decided_arguments_json, proposed_arguments_json }) {
  if (erased) return [h("b", {}, tool), aside("Its session was deleted.")];
  const line = (/** @type {string} */ text) => h("code", { class: "aside" }, text);
  return [
    h("a", { href: linkTo("approvals", approval_id) }, tool),
    aside(summary),
    line(oneLine(decided_arguments_json)),
    edited && line(`was ${oneLine(proposed_arguments_json)}`),
  ];
}

/** @param {DecisionRecord} decision @returns {Child[]} */
function outcomeOf({ sent, asked_again, outcome, approval_state, kind }) {
  const isOpen = outcome === "OUTCOME_UNSPECIFIED";
  if (sent) return [isOpen ? badge("sent", "live") : stateBadge(outcome)];
  if (asked_again) return [badge("asked again")];
  if (kind === "APPROVAL_KIND_QUESTION") return [badge("a question")];
  return [isOpen && word(approval_state) === "pending" ? stateBadge(approval_state) : badge("not sent")];
}

/** @param {Visit} visit */
export const decisionsView = (visit) =>
  listView(visit, {
    title: "Decisions",
    about: "Each person's answer, the latest first, and what came of the call.",
    filters: [
      choice("verdict", "Answer", "VERDICT_", ["APPROVE", "DENY", "RESPOND"]),
      { name: "by", label: "Person" },
      AGENT,
      ...PERIOD,
    ],
    async load(paging) {
      const { get, agent, since, until } = filtersOf(visit.query);
      const page = await call("ListDecisions", {
        verdict: get("verdict"),
        by: get("by"),
        agent,
        since,
        until,
        ...paging,
      });
      return [page.decisions, page];
    },
    columns: [
      ["Call", callOf, "main"],
      [
        "Answer",
        (it) => [
          stateBadge({ approve: "approved", deny: "denied", respond: "responded" }[word(it.verdict)] ?? "edited"),
          aside(it.reason),
        ],
      ],
      ["By", (it) => [it.by, aside(it.via && `via ${it.via}`)]],
      ["Outcome", outcomeOf],
      ["Agent", (it) => it.agent],
      ["When", (it) => clock(it.time, "age"), "number"],
    ],
  });
