// The entries of a timeline.

import { argumentsBlock, preview } from "./arguments.js";
import { badge, fill, folded, h, linkTo } from "./dom.js";
import { clock, count, decided, duration, isPending, stateBadge, tokensUsed, word } from "./words.js";

/**
 * @param {string} style
 * @param {string} who
 * @param {string} note
 * @param {string} time
 * @param {Child[]} content
 */
export function message(style, who, note, time, ...content) {
  const head = h(
    "p",
    { class: "line" },
    h("b", {}, who),
    h("span", { class: "hint" }, note),
    time && clock(time, "age"),
  );
  return h("li", { class: `entry ${style}` }, head, ...content);
}

/** @param {HTMLElement} text */
export const reasoning = (text) => h("details", { class: "reasoning" }, h("summary", {}, "Reasoning"), text);

/** @param {Child[]} content */
export const milestone = (...content) => h("li", { class: "entry milestone" }, ...content);

/** @param {string} id */
export const sessionLink = (id) => h("a", { href: linkTo("sessions", id) }, id);

/** @param {RunFinished} run */
export function runEnd({ status, steps, usage, error }) {
  const line = h("p", { class: "line" }, stateBadge(status), `${count(steps, "step")} · ${tokensUsed(usage)}`);
  return milestone(line, error && folded(error.message, "quote"));
}

/** @param {Approval} approval */
function approvalBadge(approval) {
  if (!isPending(approval)) return stateBadge(approval.state);
  const label = approval.question ? "awaits an answer" : "awaits approval";
  return h("a", { class: "badge live", href: linkTo("approvals", approval.id) }, label);
}

/** One tool call, from the model's request to its outcome. */
export class CallCard {
  #preview = h("code", { class: "clip" });
  #status = h("span", { class: "status" });
  #arguments = h("div");
  #story = h("div", { class: "story" });
  #json = "";
  #startedAt = "";
  #warned = false;
  /** How many decisions have been told, by approval. @type {Map<string, number>} */
  #told = new Map();
  /** @type {Map<string, HTMLElement>} */
  #relayed = new Map();

  /** @param {CallRef} call @param {boolean} highlighted */
  constructor(call, highlighted) {
    const summary = h("summary", { class: "line" }, h("b", {}, call.tool), this.#preview, this.#status);
    const details = h("details", {}, summary, this.#arguments);
    details.addEventListener("toggle", () => this.#drawArguments());
    const style = highlighted ? "entry call highlighted" : "entry call";
    this.element = h("li", { class: style }, h("div", { class: "box" }, details, this.#story));
    this.#setArguments(call);
  }

  /** @param {Approval} approval */
  asked(approval) {
    const told = this.#told.get(approval.id);
    if (told === undefined && approval.kind === "APPROVAL_KIND_UNKNOWN_OUTCOME") this.#tell("Sent, with no reply");
    if (told === undefined && approval.doubt) this.#tell(`In doubt: ${approval.doubt}.`);
    for (const decision of approval.decisions.slice(told)) {
      const original = decision.arguments_json && folded(this.#json, "quote output");
      this.#tell(...decided(decision), original && ". Before the edit:");
      this.#story.append(original, decision.reason && folded(decision.reason, "quote"));
    }
    if (approval.may_have_run && approval.kind !== "APPROVAL_KIND_UNKNOWN_OUTCOME" && !this.#warned) {
      this.#warned = true;
      this.#tell("Restored from a backup: this call may already have run");
    }
    this.#told.set(approval.id, approval.decisions.length);
    this.#setArguments(approval);
    fill(this.#status, approvalBadge(approval));
  }

  /** An approval of the sub-agent that this call started, or of one below it. @param {Approval} approval */
  relayed(approval) {
    const line = this.#relayed.get(approval.id) ?? this.#story.appendChild(h("p", { class: "line hint" }));
    this.#relayed.set(approval.id, line);
    fill(line, h("span", { class: "clip" }, `${approval.agent}: ${approval.tool}`), approvalBadge(approval));
  }

  /** @param {NonNullable<SessionEvent["tool_call_started"]>} call @param {string} time */
  started(call, time) {
    this.#startedAt = time;
    this.#setArguments(call);
    if (call.attempt > 1) this.#tell(`Sent again, attempt ${call.attempt}`);
    if (call.child_session_id) this.#tell("In the session ", sessionLink(call.child_session_id));
    if (call.wakes_at) this.#tell(`Until ${new Date(call.wakes_at).toLocaleString()}`);
    fill(this.#status, badge(call.client ? "with the caller" : call.wakes_at ? "sleeping" : "running", "live"));
  }

  /** @param {NonNullable<SessionEvent["tool_call_finished"]>} call @param {string} time */
  finished({ outcome, text, attachments }, time) {
    const took = this.#startedAt && duration(Date.parse(time) - Date.parse(this.#startedAt));
    fill(this.#status, took && h("span", { class: "hint took" }, took), stateBadge(outcome));
    if (text) this.#story.append(folded(text, `output ${word(outcome)}`));
    if (attachments.length) this.#tell(count(attachments.length, "attachment"));
  }

  /** @param {Child[]} content */
  #tell(...content) {
    this.#story.append(h("p", { class: "hint" }, ...content));
  }

  /** @param {CallRef} call */
  #setArguments({ arguments_json }) {
    if (!arguments_json || arguments_json === this.#json) return;
    this.#json = arguments_json;
    fill(this.#preview, preview(arguments_json));
    this.#drawArguments();
  }

  #drawArguments() {
    fill(this.#arguments, this.#arguments.closest("details")?.open && argumentsBlock(this.#json));
  }
}
