// The list of pending approvals. A row only opens its approval, so a list that shifts decides nothing.

import { keepUp, watch } from "../api.js";
import { setStream } from "../health.js";
import { badge, byId, escapeHidden, h, linkTo, prose } from "../text/dom.js";
import { oneLine } from "../text/json.js";
import { clock } from "../text/words.js";
import { agreeing, isLater, isPending } from "./votes.js";

const ROWS_AT_ONCE = 100;

export class Inbox {
  /** @type {Map<string, Approval>} */
  #pending = new Map();
  /** @type {WeakMap<Approval, HTMLLIElement>} */
  #rows = new WeakMap();
  /** @type {WeakMap<Approval, string>} */
  #searchable = new WeakMap();
  #limit = ROWS_AT_ONCE;
  #selected = "";
  #drawing = false;
  #caughtUp = false;
  #filter = byId("filter", HTMLInputElement);
  #more = byId("more-rows", HTMLButtonElement);

  /** @type {(approval: Approval) => void} */
  onApproval = () => {};
  onDrawn = () => {};

  /** @param {AbortSignal} signal */
  constructor(signal) {
    this.#filter.oninput = () => this.#showRows(ROWS_AT_ONCE);
    this.#more.onclick = () => this.#showRows(this.#limit + ROWS_AT_ONCE);
    this.#draw();
    setStream("Connecting");
    void keepUp(
      signal,
      () => this.#follow(signal),
      () => {
        setStream("Reconnecting");
        // Whatever the status: a proxy may answer 404 while its runner restarts.
        return true;
      },
    );
  }

  /** Oldest first, so that a new approval moves no other. */
  matching() {
    const words = comparable(this.#filter.value)
      .split(/[\s…]+/)
      .filter(Boolean);
    const matches = (/** @type {Approval} */ it) => {
      const text = this.#searchable.get(it) ?? searchable(it);
      this.#searchable.set(it, text);
      return words.every((word) => text.includes(word));
    };
    const all = [...this.#pending.values()];
    return (words.length ? all.filter(matches) : all).sort((one, other) => (one.id < other.id ? -1 : 1));
  }

  /** @param {string} id */
  get(id) {
    return this.#pending.get(id);
  }

  /** @param {string} id */
  select(id) {
    this.#selected = id;
    const at = this.matching().findIndex((approval) => approval.id === id);
    this.#showRows(at === this.#limit ? at + ROWS_AT_ONCE : this.#limit);
    document.querySelector("#rows [aria-current]")?.scrollIntoView({ block: "nearest" });
  }

  /** The one after or before the selected one, which may have left the list. @param {1 | -1} step */
  neighbour(step) {
    const all = step === 1 ? this.matching() : this.matching().reverse();
    const beyond = all.find(({ id }) => (step === 1 ? id > this.#selected : id < this.#selected));
    return beyond ?? (all.some(({ id }) => id === this.#selected) ? undefined : all.at(-1));
  }

  /** @param {AbortSignal} signal */
  async #follow(signal) {
    // What was settled during a break is not sent, so each connection builds the list anew.
    /** @type {Map<string, Approval>} */
    const fresh = new Map();
    if (!this.#caughtUp) this.#pending = fresh;
    let current = false;
    const linger = () => (current && document.hidden ? 0 : Infinity);
    for await (const { approval, caught_up } of watch("WatchApprovals", {}, signal, linger)) {
      if (approval) {
        const known = this.#pending.get(approval.id);
        if (isPending(approval)) fresh.set(approval.id, known && !isLater(approval, known) ? known : approval);
        else fresh.delete(approval.id);
        this.onApproval(approval);
      } else if (caught_up) {
        this.#pending = fresh;
        this.#caughtUp = current = true;
        setStream("Live");
      }
      if (!this.#drawing) {
        this.#drawing = true;
        setTimeout(() => signal.aborted || this.#draw(), 50);
      }
    }
  }

  /** @param {number} limit */
  #showRows(limit) {
    this.#limit = limit;
    this.#draw();
  }

  #draw() {
    this.#drawing = false;
    const [list, matching, total] = [byId("rows", HTMLUListElement), this.matching(), this.#pending.size];
    const rows = matching.slice(0, this.#limit).map((approval) => this.#row(approval));
    // Rows that stay are left alone, and so keep the focus.
    const kept = new Set(/** @type {Element[]} */ (rows));
    for (const row of [...list.children]) if (!kept.has(row)) row.remove();
    rows.forEach((row, at) => list.children[at] === row || list.insertBefore(row, list.children[at] ?? null));

    const counter = byId("count", HTMLElement);
    const number = this.#caughtUp ? total.toLocaleString("en") : "";
    if (counter.textContent !== number) counter.textContent = number;
    byId("waiting", HTMLElement).textContent = total ? number : "";
    document.title = total ? `(${total}) Fermata` : "Fermata";
    const none = total ? "Nothing matches." : "Nothing is waiting. New approvals appear here by themselves.";
    byId("no-rows", HTMLElement).textContent = this.#caughtUp && !rows.length ? none : "";
    this.#more.hidden = matching.length === rows.length;
    this.#more.textContent = `Show more (${(matching.length - rows.length).toLocaleString("en")} left)`;
    if (this.#caughtUp) this.onDrawn();
  }

  /** @param {Approval} approval */
  #row(approval) {
    const row = this.#rows.get(approval) ?? newRow(approval);
    this.#rows.set(approval, row);
    if (approval.id === this.#selected) row.firstElementChild?.setAttribute("aria-current", "true");
    else row.firstElementChild?.removeAttribute("aria-current");
    return row;
  }
}

/** @param {string} text */
const comparable = (text) => text.normalize("NFKC").toLowerCase().replaceAll("...", "…");

/** All of its call, as sent and as shown, and all that its row says. @param {Approval} approval */
function searchable(approval) {
  const { tool, rule, agent, session_id, id, summary, question, arguments_json, labels } = approval;
  const shown = `${tool} ${agent} · ${session_id} ${oneLine(arguments_json, Infinity)}`;
  const rest = [rule, id, summary, question?.text, arguments_json, ...flags(approval).map(([label]) => label)];
  const labelled = Object.entries(labels).map((pair) => pair.join("="));
  return comparable([...new Set([shown, escapeHidden(shown)]), ...rest, ...labelled].join(" "));
}

/** Each with its tone. @param {Approval} approval */
function flags(approval) {
  const { question, may_have_run, doubt, preview_info, quorum, revision } = approval;
  return [
    question && ["question", "live"],
    may_have_run && ["may have run", "warn"],
    doubt && ["in doubt", "warn"],
    preview_info?.failed && ["no preview", "warn"],
    preview_info?.changes && revision === 1 && ["changed", "warn"],
    quorum > 1 && [`${agreeing(approval).length} of ${quorum}`, "live"],
  ].filter((flag) => Array.isArray(flag));
}

/** @param {Approval} approval */
function newRow(approval) {
  const sentence = (approval.question?.text ?? approval.summary).slice(0, 200);
  const link = h(
    "a",
    { class: "row", href: linkTo("approvals", approval.id) },
    h(
      "span",
      { class: "line" },
      h("b", { class: "clip" }, approval.tool),
      ...flags(approval).map(([label, tone]) => badge(label, tone)),
      clock(approval.requested_at, "age"),
    ),
    sentence && h("span", { class: "clip", dir: "auto" }, prose(sentence)),
    !approval.question && h("code", { class: "clip" }, oneLine(approval.arguments_json) || "no arguments"),
    h(
      "span",
      { class: "line hint" },
      h("span", { class: "clip" }, `${approval.agent} · ${approval.session_id}`),
      approval.expires_at && clock(approval.expires_at, "expiry"),
    ),
  );
  return h("li", {}, link);
}
