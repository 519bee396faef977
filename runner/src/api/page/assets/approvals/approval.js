// One approval. Its arguments are replaced only when the reader asks for that.

import { call, explain } from "../api.js";
import { Feed } from "../sessions/feed.js";
import { badge, button, fill, folded, h, linkTo, note, withKey } from "../text/dom.js";
import { argumentsBlock } from "../text/fields.js";
import { stateBadge, word } from "../text/words.js";
import { Controls, forgetDrafts } from "./controls.js";
import { ending, head, revision, section, whyNot } from "./parts.js";
import { isLater, isPending, isSamePerson, settlers, standingVotes, votesOf } from "./votes.js";

export class ApprovalCard {
  #head = h("header");
  #revision = h("div");
  #notice = h("div", { role: "status", tabindex: "-1", "data-swallows-keys": "" });
  #actions = h("div", { class: "actions" });
  #votes = h("div", { class: "votes" });
  element = h("div", { class: "card approval" }, this.#head, this.#revision, this.#notice, this.#actions, this.#votes);
  /** The reader's answer, sent or half typed, if another came first. @type {Answer | undefined} */
  lost;
  /** The revision whose arguments are on screen. */
  #shown = 0;
  /** @type {Controls | undefined} */
  #controls;
  #latest;
  #identity;
  #goToNext;

  /** @param {Approval} approval @param {Identity} identity @param {() => void} [goToNext] Set in the inbox. */
  constructor(approval, identity, goToNext) {
    this.#latest = approval;
    this.#identity = identity;
    this.#goToNext = goToNext;
    this.#showRevision(approval);
    this.#draw();
  }

  get isPending() {
    return isPending(this.#latest);
  }

  /** @param {Approval} approval */
  learn(approval) {
    const known = this.#latest;
    if (approval.id !== known.id || !isLater(approval, known)) return;
    this.#latest = approval;
    const typing = this.#actions.querySelector("form :focus");
    if (!isPending(approval) || approval.revision !== this.#shown) this.#controls?.overtaken();
    const marked = approval.may_have_run !== known.may_have_run && approval.revision === this.#shown;
    if (!isPending(approval) || marked) this.#showRevision(approval);
    this.#draw();
    // The rest of an interrupted sentence must not be read as shortcuts.
    if (typing && !typing.isConnected) this.#notice.focus();
  }

  /** Asks how it stands now. If that fails, a stream brings the same news. */
  async check() {
    const found = await call("GetApproval", { approval_id: this.#latest.id }).catch(() => undefined);
    if (found) this.learn(found.approval);
  }

  /** @param {Approval} approval */
  #showRevision(approval) {
    this.#shown = approval.revision;
    this.#revision.classList.remove("stale");
    fill(this.#revision, ...revision(approval));
    this.#controls = undefined;
    if (!isPending(approval)) forgetDrafts(approval.id);
    if (isPending(approval) && !whyNot(approval, this.#identity)) {
      this.#controls = new Controls(approval, {
        onDecided: (after, answer) => this.#decided(after, answer),
        onLost: (answer) => void this.#lose(answer),
      });
    }
    fill(this.#actions, this.#controls?.element);
  }

  /** @param {Approval} after @param {Answer} answer */
  #decided(after, answer) {
    this.lost = undefined;
    this.learn(after);
    // Whoever made an edit has seen it.
    if (answer.arguments_json === after.arguments_json && after.revision !== this.#shown) this.#showRevision(after);
    this.#draw();
    this.element.closest("main")?.focus({ preventScroll: true });
    this.#notice.scrollIntoView({ block: "nearest" });
  }

  /** @param {Answer} answer */
  async #lose(answer) {
    this.lost = answer;
    await this.check();
    this.#draw();
    this.#notice.firstElementChild?.scrollIntoView({ block: "nearest" });
  }

  #draw() {
    const approval = this.#latest;
    const who = this.lost && !isPending(approval) && settlers(approval);
    const state = who ? badge(`${word(approval.state)} by ${who}`, "warn plain") : stateBadge(approval.state);
    fill(this.#head, ...head(approval, state, this.#goToNext ? "h1" : "h2"));
    fill(this.#votes, ...votesOf(approval));
    const lead = this.lost && h("b", {}, "Your answer was not applied. ");
    if (!isPending(approval)) {
      const ended = note(lead ? "bad" : "", lead, ending(approval));
      if (this.#goToNext) ended.append(button("Next approval", "", this.#goToNext, "j"));
      fill(this.#notice, ended, this.lost && unapplied(this.lost));
    } else if (approval.revision !== this.#shown) {
      const editor = approval.decisions.filter((decision) => decision.arguments_json).at(-1)?.by ?? "Someone";
      const changed = note(
        "warn",
        lead,
        `${editor} changed the arguments while you were reading. Those above will not run.`,
      );
      changed.append(button("Show the new arguments", "", () => this.#review()));
      fill(this.#notice, changed, this.lost && unapplied(this.lost));
      this.#revision.classList.add("stale");
      fill(this.#actions);
    } else {
      fill(this.#notice, this.#standing());
    }
  }

  #review() {
    this.lost = undefined;
    this.#showRevision(this.#latest);
    this.#draw();
    this.element.closest("main")?.focus();
  }

  #standing() {
    const [approval, { name: by, subject }] = [this.#latest, this.#identity];
    const isMine = (/** @type {Decision} */ vote) => isSamePerson(vote, { by, subject });
    if (standingVotes(approval).some(isMine)) return note("good", "Your vote is in. The call waits for the others.");
    if (approval.decisions.slice(-1).some(isMine)) {
      return note("live", "Your edit is stored, and not yet approved. Read its preview first.");
    }
    const why = whyNot(approval, this.#identity);
    return why && note("", why);
  }
}

/** So that nothing typed is lost. @param {Answer} answer */
function unapplied({ arguments_json, reason, result }) {
  const text = reason || result;
  if (arguments_json) return section("Your edit", argumentsBlock(arguments_json, "Your edit, which did not run"));
  return text && section("Your text", h("div", { class: "label" }, "What you wrote"), folded(text, "quote"));
}

/** An approval with what led to it. @param {string} id @param {Approval | undefined} known @param {Visit} visit @param {() => void} goToNext */
export function approvalView(id, known, { identity, signal }, goToNext) {
  const element = h("article");
  /** @type {ApprovalCard | undefined} */
  let card;

  /** @param {Approval} approval */
  function learn(approval) {
    if (approval.id !== id || signal.aborted) return;
    if (card) return card.learn(approval);
    card = new ApprovalCard(approval, identity, goToNext);
    const feed = new Feed(approval.session_id, signal, {
      around: approval,
      onEvent: ({ approval_decided }) => approval_decided && learn(approval_decided.approval),
    });
    const session = withKey(h("a", { href: linkTo("sessions", approval.session_id) }, "Open the session"), "s");
    fill(
      element,
      card.element,
      h("div", { class: "section-head" }, h("h2", {}, "What led to it"), session),
      feed.element,
    );
  }

  async function load() {
    try {
      learn((await call("GetApproval", { approval_id: id })).approval);
    } catch (error) {
      const again = button("Try again", "", () => void load());
      if (!card)
        fill(
          element,
          h("p", { class: "note bad", role: "alert" }, `Cannot show this approval: ${explain(error)}`, again),
        );
    }
  }

  if (known) learn(known);
  else void load();
  return { element, learn };
}
