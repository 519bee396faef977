// One approval. Its arguments are replaced only when the reader asks for that.

import { call, explain } from "./api.js";
import { argumentsBlock } from "./arguments.js";
import { Controls } from "./decision.js";
import { badge, button, fill, folded, h, linkTo, withKey } from "./dom.js";
import { sessionLink } from "./entries.js";
import { Feed } from "./session.js";
import { clock, decided, isLater, isPending, standingVotes, stateBadge, votes, word } from "./words.js";

export class ApprovalView {
  element = h("article", { class: "approval" });
  #head = h("header");
  #proposed = h("section", { "aria-label": "Before the edit", hidden: "" });
  #arguments = h("section", { "aria-label": "Arguments" });
  #actions = h("div", { class: "actions" });
  #notice = h("div", { role: "status", tabindex: "-1", "data-swallows-keys": "" });
  #votes = h("section", { class: "votes", "aria-label": "Votes" });
  /** @type {Approval | undefined} */
  #latest;
  /** The revision whose arguments are on screen. */
  #shown = 0;
  /** @type {Map<string, string>} */
  #drafts = new Map();
  #id;
  #identity;
  #signal;
  #goToNext;

  /**
   * @param {string} id
   * @param {Approval | undefined} known
   * @param {Identity} identity
   * @param {AbortSignal} signal
   * @param {() => void} goToNext
   */
  constructor(id, known, identity, signal, goToNext) {
    this.#id = id;
    this.#identity = identity;
    this.#signal = signal;
    this.#goToNext = goToNext;
    if (known) this.learn(known);
    else void this.#load();
  }

  async #load() {
    try {
      this.learn((await call("GetApproval", { approval_id: this.#id })).approval);
    } catch (error) {
      const again = button("Try again", "", () => void this.#load());
      const note = h("p", { class: "note bad", role: "alert" }, `Cannot show this approval: ${explain(error)}`, again);
      if (!this.#latest) fill(this.element, note);
    }
  }

  /** @param {Approval} approval */
  learn(approval) {
    const known = this.#latest;
    if (approval.id !== this.#id || (known && !isLater(approval, known))) return;
    this.#latest = approval;
    const typing = this.#actions.querySelector("textarea:focus:enabled");
    if (!known) this.#build(approval);
    const marked = approval.may_have_run !== known?.may_have_run && approval.revision === this.#shown;
    if (!known || !isPending(approval) || marked) this.#showRevision(approval);
    this.#draw(approval);
    // The rest of an interrupted sentence must not be read as shortcuts.
    if (typing && !typing.isConnected) this.#notice.focus();
  }

  /** @param {Approval} approval */
  #build(approval) {
    const feed = new Feed(approval.session_id, this.#signal, {
      onApproval: (news) => this.learn(news),
      callId: approval.call_id,
    });
    const session = withKey(h("a", { href: linkTo("sessions", approval.session_id) }, "Open the session"), "s");
    fill(
      this.element,
      h(
        "div",
        { class: "card" },
        this.#head,
        this.#proposed,
        this.#arguments,
        this.#notice,
        this.#actions,
        this.#votes,
      ),
      h("div", { class: "section-head" }, h("h2", {}, "Conversation"), session),
      feed.element,
    );
  }

  /** @param {Approval} approval */
  #showRevision(approval) {
    this.#shown = approval.revision;
    const edited = approval.revision > 1 && badge(`edited · revision ${approval.revision}`, "warn");
    fill(this.#arguments, h("h2", { class: "label" }, "Arguments", edited), argumentsBlock(approval.arguments_json));
    if (approval.question) drawQuestion(this.#arguments, approval.question, approval);
    this.#arguments.classList.remove("stale");
    const proposed = approval.proposed_arguments_json;
    this.#proposed.hidden = !proposed;
    fill(
      this.#proposed,
      h("h2", { class: "label" }, "Proposed, before the edit"),
      proposed && argumentsBlock(proposed),
    );
    if (!isPending(approval) || this.#whyNot(approval)) return fill(this.#actions);
    const controls = new Controls(approval, this.#drafts, (after, answer) => {
      this.learn(after);
      // Whoever made an edit has seen it.
      if (answer.arguments_json === after.arguments_json) this.#accept(after);
      this.element.closest("main")?.focus({ preventScroll: true });
    });
    fill(this.#actions, controls.element);
  }

  /** @param {Approval} approval */
  #accept(approval) {
    if (approval.revision !== this.#shown) this.#showRevision(approval);
    this.#draw(this.#latest ?? approval);
  }

  /** Why the reader may not decide, if so. @param {Approval} approval */
  #whyNot({ approvers, question }) {
    const { name, roles } = this.#identity;
    if (question && roles.includes("caller")) return "";
    if (!roles.includes("approver")) return "Your token can read approvals, but lacks the role approver.";
    return approvers.length && !approvers.includes(name) ? "You are not among this rule's approvers." : "";
  }

  /** @param {Approval} approval */
  #draw(approval) {
    drawHead(this.#head, approval);
    drawVotes(this.#votes, approval);
    if (!isPending(approval)) {
      const next = button("Next approval", "", this.#goToNext, "j");
      fill(this.#notice, h("p", { class: "note" }, h("span", {}, ending(approval)), next));
    } else if (approval.revision !== this.#shown) {
      const editor = approval.decisions.find((decision) => decision.revision === approval.revision)?.by ?? "Someone";
      const review = button("Show the new arguments", "", () => {
        this.#accept(approval);
        this.element.closest("main")?.focus();
      });
      const text = `${editor} changed the arguments while you were reading. Those above will not run.`;
      fill(this.#notice, h("p", { class: "note warn" }, h("span", {}, text), review));
      this.#arguments.classList.add("stale");
      fill(this.#actions);
    } else {
      const voted = approval.decisions.some((it) => it.by === this.#identity.name && it.revision === approval.revision);
      const text = voted ? "Your vote is in. The call waits for the others." : this.#whyNot(approval);
      fill(this.#notice, text && h("p", { class: voted ? "note good" : "note" }, text));
    }
  }
}

/** @param {Approval} approval */
function ending({ state, question }) {
  const endings = new Map([
    ["approved", "Approved, with the arguments above."],
    ["denied", question ? "Declined." : "Denied. The model is told."],
    ["responded", question ? "Answered." : "Answered in the tool's place."],
    ["expired", "Nobody decided in time."],
    ["withdrawn", "Withdrawn: a cancel or a newer message came first."],
  ]);
  return endings.get(word(state)) ?? "Settled.";
}

/**
 * A tool's question stands above the arguments of its call. Those of `ask_user` would only repeat it.
 * @param {HTMLElement} section
 * @param {NonNullable<Approval["question"]>} question
 * @param {Approval} approval
 */
function drawQuestion(section, { text, answer_schema_json }, { tool }) {
  if (tool === "ask_user" && !answer_schema_json) fill(section);
  section.prepend(h("h2", { class: "label" }, "Question"), folded(text, "question"));
  if (!answer_schema_json) return;
  section.append(h("h2", { class: "label" }, "The answer must fit"), argumentsBlock(answer_schema_json));
}

/** @param {HTMLElement} head @param {Approval} approval */
function drawHead(head, approval) {
  /** @param {string} name @param {Child} value */
  const fact = (name, value) => value && h("div", {}, h("dt", {}, name), h("dd", {}, value));
  const cause =
    approval.kind === "APPROVAL_KIND_UNKNOWN_OUTCOME"
      ? "It was sent and got no reply"
      : "Its outcome may have been lost, as when a backup is restored";
  const warning = h(
    "span",
    {},
    h("b", {}, "This call may already have run. "),
    `${cause}. Check its effect first: approving sends it with the same idempotency key.`,
  );
  fill(
    head,
    h("div", { class: "title" }, h("h1", {}, approval.tool), stateBadge(approval.state)),
    h(
      "dl",
      { class: "facts" },
      fact("Rule", approval.rule),
      fact("Agent", approval.agent),
      fact("Session", sessionLink(approval.session_id)),
      fact("On behalf of", approval.ancestor_session_ids[0] && sessionLink(approval.ancestor_session_ids[0])),
      fact("Asked", clock(approval.requested_at, "age")),
      fact("Expiry", isPending(approval) && approval.expires_at && clock(approval.expires_at, "expiry")),
    ),
    approval.may_have_run && h("p", { class: "note warn" }, warning),
    approval.doubt && h("p", { class: "note warn" }, h("span", {}, h("b", {}, "In doubt: "), `${approval.doubt}.`)),
  );
}

/** @param {HTMLElement} section @param {Approval} approval */
function drawVotes(section, approval) {
  const { quorum, approvers, decisions, revision } = approval;
  const agreed = votes(approval);
  const pips = Array.from({ length: quorum }, (_, at) => h("i", { class: at < agreed ? "cast" : "" }));
  const progress = h(
    "p",
    { class: "quorum" },
    h("span", { class: "pips", "aria-hidden": "true" }, ...pips),
    h("b", {}, `${agreed} of ${quorum} agreed`),
    approvers.length > 0 && h("span", { class: "hint" }, `Approvers: ${approvers.join(", ")}`),
  );
  const standing = standingVotes(approval);
  const cast = decisions.map((decision) =>
    h(
      "li",
      { class: standing.includes(decision) ? "" : "void" },
      h(
        "p",
        { class: "line" },
        h("span", {}, ...decided(decision)),
        !standing.includes(decision) && badge(decision.revision < revision ? "voided by an edit" : "replaced"),
        clock(decision.time, "age"),
      ),
      decision.reason && folded(decision.reason, "quote"),
      decision.result && folded(decision.result, "quote"),
    ),
  );
  fill(section, (quorum > 1 || approvers.length > 0) && progress, cast.length > 0 && h("ul", {}, ...cast));
}
