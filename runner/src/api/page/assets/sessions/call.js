// One tool call in a timeline, from the model's request to its outcome.

import { decided, isPending, remembered, settlers } from "../approvals/votes.js";
import { badge, fill, folded, h, linkTo, prose, sessionLink } from "../text/dom.js";
import { argumentsBlock } from "../text/fields.js";
import { oneLine } from "../text/json.js";
import { count, duration, stateBadge, tokensUsed, word } from "../text/words.js";
import { attachments } from "./entries.js";

/** @type {Record<string, string>} */
const FINDINGS = {
  FINDING_DONE: "No reply came. Its tool's reconcile found that it had taken effect, and gave this result.",
  FINDING_NOT_DONE: "No reply came. Its tool's reconcile found that it had not taken effect.",
};

/** @param {Approval} approval */
function approvalBadge(approval) {
  const label = isPending(approval)
    ? approval.question
      ? "awaits an answer"
      : "awaits approval"
    : word(approval.state);
  return h("a", { class: isPending(approval) ? "badge live" : "badge", href: linkTo("approvals", approval.id) }, label);
}

export class CallCard {
  #line = h("code", { class: "clip" });
  #status = h("span", { class: "status" });
  #arguments = h("div", { hidden: "" });
  #story = h("div", { class: "story" });
  #summary = h("p", { class: "text" });
  #json = "";
  /** Of the attempt that is in flight. */
  #startedAt = "";
  #attempts = 0;
  #warned = false;
  /** Its latest since it was last sent. @type {Approval | undefined} */
  #approval;
  /** How many decisions have been told, by approval. @type {Map<string, number>} */
  #told = new Map();
  /** @type {Map<string, HTMLElement>} */
  #relayed = new Map();
  #opener;

  /** @param {CallRef} call @param {Set<string>} opened The ids of the calls whose arguments are shown. */
  constructor(call, opened) {
    this.#opener = h("button", { type: "button", class: "opener" }, h("b", {}, call.tool), this.#line);
    const show = (/** @type {boolean} */ isOpen) => {
      if (isOpen) opened.add(call.call_id);
      else opened.delete(call.call_id);
      this.#opener.setAttribute("aria-expanded", String(isOpen));
      this.#arguments.hidden = !isOpen;
      this.#drawArguments();
    };
    this.#opener.onclick = () => show(!opened.has(call.call_id));
    const head = h("div", { class: "line" }, this.#opener, this.#status);
    this.element = h("li", { class: "entry call" }, h("div", { class: "box" }, head, this.#arguments, this.#story));
    this.#setArguments(call);
    show(opened.has(call.call_id));
  }

  /** @param {Approval} approval */
  asked(approval) {
    const told = this.#told.get(approval.id);
    if (told === undefined) this.#introduce(approval);
    for (const decision of approval.decisions.slice(told)) {
      const original = decision.arguments_json && folded(oneLine(this.#json, Infinity), "quote output");
      this.#tell(...decided(decision, approval), original && ". Before the edit:");
      this.#story.append(original, decision.reason && folded(decision.reason, "quote"));
    }
    if (!isPending(approval) && remembered(approval)) this.#tell(remembered(approval));
    if (approval.may_have_run && approval.kind !== "APPROVAL_KIND_UNKNOWN_OUTCOME" && !this.#warned) {
      this.#warned = true;
      this.#tell("Restored from a backup: this call may already have run");
    }
    this.#told.set(approval.id, approval.decisions.length);
    [this.#approval, this.#startedAt] = [approval, ""];
    this.#setArguments(approval);
    if (!approval.question) fill(this.#summary, prose(approval.summary));
    fill(this.#status, approvalBadge(approval));
  }

  /** @param {Approval} approval */
  #introduce({ kind, doubt, question, summary, preview_info }) {
    if (kind === "APPROVAL_KIND_UNKNOWN_OUTCOME" && this.#startedAt)
      this.#tell(`Attempt ${this.#attempts} got no reply`);
    if (question) this.#story.append(folded(question.text, ""));
    if (summary && !this.#told.size) this.#story.append(this.#summary);
    if (preview_info?.changes) this.#tell("Its preview had changed, so it was not sent, and people were asked again");
    if (doubt) this.#tell(`In doubt: ${doubt}.`);
  }

  /** An approval of the sub-agent that this call started, or of one below it. @param {Approval} approval */
  relayed(approval) {
    const line = this.#relayed.get(approval.id) ?? this.#story.appendChild(h("p", { class: "line hint" }));
    this.#relayed.set(approval.id, line);
    fill(line, h("span", { class: "clip" }, `${approval.agent}: ${approval.tool}`), approvalBadge(approval));
  }

  /** @param {NonNullable<SessionEvent["tool_call_started"]>} call @param {string} time */
  started(call, time) {
    const goesOn = Boolean(this.#approval?.question);
    if (this.#startedAt) this.#tell(`Attempt ${this.#attempts} got no reply`);
    this.#attempts = goesOn ? this.#attempts : this.#attempts ? this.#attempts + 1 : call.attempt;
    [this.#startedAt, this.#approval] = [time, undefined];
    this.#setArguments(call);
    if (goesOn) this.#tell("Went on with that answer");
    else if (this.#attempts > 1) this.#tell(`Sent again, attempt ${this.#attempts}`);
    if (call.child_session_id) this.#tell("A sub-agent, in the session ", sessionLink(call.child_session_id));
    if (call.wakes_at) this.#tell(`Until ${new Date(call.wakes_at).toLocaleString()}`);
    fill(this.#status, badge(call.client ? "with the caller" : call.wakes_at ? "sleeping" : "running", "live"));
  }

  /** @param {NonNullable<SessionEvent["tool_call_reconciled"]>} found */
  reconciled({ finding, detail }) {
    this.#startedAt = "";
    this.#tell(FINDINGS[finding] ?? "No reply came, and its tool's reconcile could not tell what became of it.");
    if (!FINDINGS[finding]) this.#story.append(folded(detail, "quote output"));
  }

  /** @param {NonNullable<SessionEvent["tool_call_finished"]>} call @param {string} time */
  finished({ outcome, text, attachments: files, usage }, time) {
    const answered = this.#approval?.state === "APPROVAL_STATE_RESPONDED" && word(outcome) === "ok" && this.#approval;
    const replied = this.#startedAt && ["ok", "error"].includes(word(outcome));
    const took = replied && duration(Date.parse(time) - Date.parse(this.#startedAt));
    const measures = [this.#attempts > 1 && count(this.#attempts, "attempt"), took].filter(Boolean).join(", the last ");
    const state = answered ? badge(`answered by ${settlers(answered)}`, "live plain") : stateBadge(outcome);
    fill(this.#status, measures && h("span", { class: "hint took" }, measures), state);
    if (answered && !answered.question) this.#tell(`The tool did not run${answered.may_have_run ? " again" : ""}.`);
    this.#story.append(text && folded(text, `output ${word(outcome)}`), attachments(files) || "");
    if (usage) this.#tell(`The sub-agent used ${tokensUsed(usage)}`);
  }

  /** @param {Child[]} content */
  #tell(...content) {
    this.#story.append(h("p", { class: "hint" }, ...content));
  }

  /** @param {CallRef} call */
  #setArguments({ arguments_json }) {
    if (!arguments_json || arguments_json === this.#json) return;
    this.#json = arguments_json;
    fill(this.#line, oneLine(arguments_json));
    this.#drawArguments();
  }

  #drawArguments() {
    fill(this.#arguments, !this.#arguments.hidden && this.#json && argumentsBlock(this.#json, "Arguments"));
  }
}
