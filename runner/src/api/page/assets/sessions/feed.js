// Follows one session: the end of its log at first, and earlier events on demand.

import { call, explain, isTransient, keepUp, Refusal, watch } from "./api.js";
import { badge, button, fill, h } from "./dom.js";
import { Timeline } from "./timeline.js";
import { count, stateBadge, tokensUsed } from "./words.js";

const EVENTS_AT_ONCE = 100;
/** How a stream says that the log on screen is no longer the store's, as after a restore. */
const LOG_REPLACED = ["SEQ_BEYOND_LOG", "SESSION_NOT_FOUND"];

export class Feed {
  element = h("div", { class: "feed" });
  #earlier = button("Show earlier events", "quiet wide", () => void this.#loadEarlier());
  #error = h("p", { class: "note bad", role: "alert" });
  /** The events on screen are those after `#first`, up to `#last`. */
  #first = -1;
  #last = -1;
  #timeline;
  #id;
  #signal;
  #options;

  /**
   * @param {string} id
   * @param {AbortSignal} signal
   * @param {{callId?: string, onApproval?: (approval: Approval) => void, onChange?: () => void}} options
   */
  constructor(id, signal, options) {
    this.#id = id;
    this.#signal = signal;
    this.#options = options;
    this.#timeline = new Timeline(options.callId ?? "");
    this.#earlier.hidden = true;
    this.element.append(this.#earlier, this.#timeline.element, this.#error);
    void keepUp(
      signal,
      () => this.#follow(),
      (error) => {
        if (this.#first >= 0 && error instanceof Refusal && LOG_REPLACED.includes(error.reason ?? "")) {
          this.#startOver();
          return true;
        }
        fill(this.#error, !isTransient(error) && `Cannot show this session: ${explain(error)}`);
        return isTransient(error);
      },
    );
  }

  #startOver() {
    const stale = this.#timeline.element;
    this.#timeline = new Timeline(this.#options.callId ?? "");
    stale.replaceWith(this.#timeline.element);
    this.#first = this.#last = -1;
    this.#earlier.hidden = true;
  }

  async #follow() {
    if (this.#first < 0) {
      const { session } = await call("GetSession", { session_id: this.#id });
      this.#first = this.#last = Math.max(0, Number(session.last_seq) - EVENTS_AT_ONCE);
      this.#earlier.hidden = this.#first === 0;
    }
    const request = { session_id: this.#id, after_seq: this.#last, follow: !document.hidden };
    const linger = () => (document.hidden ? 1000 : document.hasFocus() ? Infinity : 3000);
    for await (const { event, delta } of watch("WatchSession", request, this.#signal, linger)) {
      if (delta) this.#timeline.addDelta(delta);
      if (!event) continue;
      this.#last = Number(event.seq);
      this.#timeline.add(event);
      if (event.approval_decided) this.#options.onApproval?.(event.approval_decided.approval);
      this.#options.onChange?.();
    }
  }

  async #loadEarlier() {
    const after_seq = Math.max(0, this.#first - 2 * EVENTS_AT_ONCE);
    const events = [];
    this.#earlier.disabled = true;
    fill(this.#error);
    try {
      for await (const { event } of watch("WatchSession", { session_id: this.#id, after_seq }, this.#signal)) {
        if (event) events.push(event);
        if (after_seq + events.length === this.#first) break;
      }
      if (after_seq + events.length === this.#first) {
        this.#first = after_seq;
        this.#timeline.prepend(events);
      }
    } catch (error) {
      fill(this.#error, `Cannot load earlier events: ${explain(error)}`);
    }
    this.#earlier.disabled = false;
    this.#earlier.hidden = this.#first === 0;
  }
}

/** @param {string} id @param {AbortSignal} signal */
export function sessionView(id, signal) {
  const title = h("h1", {}, id);
  const head = h("header", { class: "card" }, h("div", { class: "title" }, title));
  let stale = true;

  async function refresh() {
    const { session } = await call("GetSession", { session_id: id });
    // A pause or a delay can begin without an event.
    stale ||= session.state === "SESSION_STATE_RUNNING";
    const labels = Object.entries(session.labels).map(([name, value]) => badge(`${name}: ${value}`, "plain"));
    const facts = [`Agent ${session.agent}`, count(Number(session.last_seq), "event"), tokensUsed(session.usage)];
    fill(
      head,
      h("div", { class: "title" }, title, stateBadge(session.state)),
      h("p", { class: "summary" }, facts.join(" · "), ...labels),
      session.last_error && h("p", { class: "note warn" }, session.last_error.message),
    );
  }

  const refreshIfStale = async () => {
    if (!stale) return;
    stale = false;
    await refresh();
  };
  void keepUp(signal, refreshIfStale, (error) => (stale = isTransient(error)));
  const feed = new Feed(id, signal, { onChange: () => (stale = true) });
  return h(
    "article",
    { class: "session" },
    head,
    h("div", { class: "section-head" }, h("h2", {}, "Timeline")),
    feed.element,
  );
}
