// One session: where it stands, its timeline, and what can be done about it.

import { call, explainFailure, isTransient, keepUp, Mutations } from "../api.js";
import { ApprovalCard } from "../approvals/approval.js";
import { textArea } from "../approvals/editor.js";
import { button, complain, errorNote, facts, fill, h, linkTo, note, sessionLink } from "../text/dom.js";
import { clock, count, labelBadges, runStatus, sessionStatus, stateBadge, tokensUsed } from "../text/words.js";
import { composer } from "./composer.js";
import { trouble } from "./entries.js";
import { Feed } from "./feed.js";
import { Follower } from "./scroll.js";

/** @param {string} id @param {Visit} visit */
export const sessionView = (id, visit) => new SessionView(id, visit).element;

class SessionView {
  #state = h("span");
  #facts = h("div");
  #approvals = h("div", { class: "pending" });
  #standing = h("div", { role: "status" });
  #error = errorNote();
  #mutations = new Mutations();
  /** @type {Map<string, ApprovalCard>} */
  #cards = new Map();
  /** The latest run's, if the timeline has it. @type {{runId: string, end: RunFinished} | undefined} */
  #ended;
  /** @type {Session | undefined} */
  #session;
  #isStale = true;
  #isRefreshing = false;
  #drawn = "";
  #id;
  #identity;
  #composer;

  /** @param {string} id @param {Visit} visit */
  constructor(id, { identity, signal, query }) {
    this.#id = id;
    this.#identity = identity;
    this.element = h("article", { class: "session" });
    const follower = new Follower(this.element, signal);
    const feed = new Feed(id, signal, {
      isAtEnd: () => follower.isOn,
      onEvent: (event) => this.#hear(event),
      onRunEnd: (runId, end) => (this.#ended = { runId, end }),
      fork: this.#may("caller") ? (runId, step) => this.#askToFork(runId, step) : undefined,
      cancel: this.#may("caller", "operator") ? (run_id) => void this.#act("CancelRun", { run_id }) : undefined,
    });
    const toEnd = () => void feed.showEnd().then(() => follower.toEnd());
    const toStart = () => {
      follower.toStart();
      void feed.showStart().then(() => follower.toStart());
    };
    this.#composer = composer(id, () => ({ session_id: id }), toEnd);
    this.#composer.form.hidden = !this.#may("caller");
    if (query.has("write")) this.#composer.input.dataset.first = "";
    const jumps = [button("Start", "quiet", toStart, "t"), button("End", "quiet", toEnd, "b")];
    fill(
      this.element,
      h(
        "header",
        { class: "bar title" },
        h("h1", { class: "clip" }, id),
        this.#state,
        h("span", { class: "jumps" }, ...jumps),
      ),
      this.#facts,
      feed.element,
      this.#approvals,
      h("div", { class: "foot" }, this.#error, this.#standing, this.#composer.form),
    );
    void keepUp(
      signal,
      () => this.#refresh(),
      (error) => (this.#isStale = isTransient(error)),
    );
  }

  /** @param {string[]} roles */
  #may(...roles) {
    return roles.some((role) => this.#identity.roles.includes(role));
  }

  /** @param {SessionEvent} event */
  #hear({ approval_requested, approval_decided, run_started, run_finished }) {
    const approval = (approval_requested ?? approval_decided)?.approval;
    if (approval) this.#cards.get(approval.id)?.learn(approval);
    if (run_started) this.#ended = undefined;
    this.#isStale = true;
    // The next look is a second away, and these should show at once.
    if ((approval || run_finished) && !this.#isRefreshing) this.#refresh().catch(() => (this.#isStale = true));
  }

  async #refresh() {
    if (this.#isStale && !this.#isRefreshing) {
      [this.#isStale, this.#isRefreshing] = [false, true];
      const { session } = await call("GetSession", { session_id: this.#id }).finally(
        () => (this.#isRefreshing = false),
      );
      // A pause or a delay can begin without an event.
      this.#isStale ||= session.state === "SESSION_STATE_RUNNING";
      this.#session = session;
    }
    if (this.#session) this.#draw(this.#session);
  }

  /** @param {Session} session */
  #draw(session) {
    this.#drawApprovals(session.pending_approvals);
    const [plain, ended] = [sessionStatus(session), this.#ended ? runStatus(this.#ended.end) : ""];
    const status = plain === "idle" && ["cut off", "refused"].includes(ended) ? ended : plain;
    const labels = labelBadges(session.labels);
    if (session.parent_session_id) this.#composer.form.hidden = true;
    const drawn = JSON.stringify([status, session.last_error, session.next_retry_at, session.pending_approvals.length]);
    if (drawn !== this.#drawn) {
      fill(this.#state, stateBadge(status));
      fill(this.#standing, this.#whatNext(session, status));
    }
    const shown = facts([
      ["Agent", session.agent],
      ["Sub-agent of", session.parent_session_id && sessionLink(session.parent_session_id)],
      ["Began", clock(session.created_at, "age")],
      ["Log", count(Number(session.last_seq), "event")],
      ["Used", tokensUsed(session.usage)],
      ["Labels", labels.length > 0 && h("span", { class: "badges" }, ...labels)],
    ]);
    if (shown.textContent !== this.#facts.textContent) fill(this.#facts, shown);
    this.#drawn = drawn;
  }

  /** @param {Approval[]} pending */
  #drawApprovals(pending) {
    for (const [id, card] of this.#cards) {
      const isAsked = pending.some((approval) => approval.id === id);
      if (card.isPending && !isAsked) void card.check();
      if (card.lost || card.isPending || isAsked) continue;
      card.element.remove();
      this.#cards.delete(id);
    }
    // One at a time: the buttons of a second could slide under a click that was meant for the first.
    const next = pending.find(({ id }) => !this.#cards.has(id));
    if (!next || [...this.#cards.values()].some((card) => card.isPending)) return;
    const card = new ApprovalCard(next, this.#identity);
    this.#cards.set(next.id, card);
    this.#approvals.append(card.element);
  }

  /** What has happened, what comes next, and what the reader can do. @param {Session} session @param {string} status */
  #whatNext({ last_error, next_retry_at, pending_approvals, current_run_id, parent_session_id }, status) {
    const due = next_retry_at && clock(next_retry_at, "due");
    const why = (last_error?.message ?? (this.#ended ? trouble(this.#ended.end) : ""))
      .replace(/\.?\s*$/, ". ")
      .slice(0, 500);
    const isOwn = this.#may("caller") && !parent_session_id;
    const cancel =
      this.#may("caller", "operator") &&
      button("Cancel the run", "", () => void this.#act("CancelRun", { run_id: current_run_id }));
    const retry = isOwn && button("Retry", "", () => void this.#act("RetryRun", {}));
    const goOn =
      isOwn &&
      button("Ask it to go on", "", () => void this.#act("StartRun", { text: "Go on from where you stopped." }));
    const { runId = "", end } = this.#ended ?? {};
    const fork =
      isOwn && button("Try again in a fork", "", () => this.#askToFork(runId, Math.max(0, (end?.steps ?? 0) - 1)));
    const awaited = pending_approvals.length ? count(pending_approvals.length, "answer") : "its caller's result";
    /** @type {Record<string, [string, Child[], Child]>} */
    const standings = {
      running: ["", ["The run is under way."], cancel],
      sleeping: ["", ["The run sleeps, and goes on by itself."], cancel],
      scheduled: ["", ["The run begins ", due, "."], cancel],
      waiting: ["live", [`The run waits for ${awaited}.`], cancel],
      delayed: [
        "warn",
        [h("b", {}, "Delayed: "), why, "It goes on by itself", due && ", and tries again ", due, "."],
        cancel,
      ],
      failed: ["bad", [h("b", {}, "The run failed: "), why, "A retry goes on from where it stopped."], retry],
      "limit reached": [
        "warn",
        [h("b", {}, "The run hit a limit: "), why, "A retry goes on from where it stopped."],
        retry,
      ],
      "cut off": ["warn", [why], goOn],
      refused: ["warn", [why], fork],
    };
    if (!standings[status]) return undefined;
    const [tone, words, action] = standings[status];
    const shown = note(tone, ...words);
    shown.append(action || "");
    return shown;
  }

  /** @param {"CancelRun" | "RetryRun" | "StartRun"} route @param {object} request */
  async #act(route, request) {
    fill(this.#error);
    await this.#mutations
      .call(route, { session_id: this.#id, ...request })
      .catch((error) => complain(this.#error, explainFailure(error)));
  }

  /** @param {string} run_id @param {number} after_step */
  #askToFork(run_id, after_step) {
    const [input, error] = [textArea("", 3), errorNote()];
    const form = h(
      "form",
      { class: "field" },
      h("h2", {}, after_step ? `Fork after step ${after_step}` : "Fork from the message"),
      h(
        "p",
        { class: "muted" },
        "A new session goes on from there. This one stays, and what its later calls did is not undone.",
      ),
      h("label", { class: "field" }, h("b", {}, "A message to go on with (optional)"), input),
      error,
      h(
        "div",
        { class: "buttons" },
        h("button", { class: "primary" }, "Start the fork"),
        button("Cancel", "", () => dialog.close()),
      ),
    );
    const dialog = h("dialog", { class: "card", "aria-label": "Fork" }, form);
    dialog.onclose = () => dialog.remove();
    form.onsubmit = (event) => {
      event.preventDefault();
      this.#mutations.call("ForkSession", { session_id: this.#id, run_id, after_step, text: input.value }).then(
        ({ session_id }) => (location.hash = linkTo("sessions", session_id)),
        (failure) => complain(error, explainFailure(failure)),
      );
    };
    this.element.append(dialog);
    dialog.showModal();
  }
}
