// A window on one session's log. While it reaches the log's end, it follows.

import { call, explain, isTransient, keepUp, Refusal, watch } from "../api.js";
import { isPending } from "../approvals/votes.js";
import { button, errorNote, fill, h } from "../text/dom.js";
import { prepare } from "../text/markdown.js";
import { keepingPlace } from "./scroll.js";
import { Timeline } from "./timeline.js";

const EVENTS_AT_ONCE = 100;
/** Before a settled approval. */
const LEAD_EVENTS = 40;
/** A window that has followed for this long lets go of its start. */
const MOST_EVENTS = 3000;
/** How a stream says that the log on screen is no longer the store's, as after a restore. */
const LOG_REPLACED = ["SEQ_BEYOND_LOG", "SESSION_NOT_FOUND"];

export class Feed {
  #earlier = button("Show earlier events", "quiet wide", () => void this.#extend(-1));
  #later = button("Show later events", "quiet wide", () => void this.#extend(1));
  #error = errorNote();
  /** The events on screen are those after `#first`, up to `#last`. */
  #first = 0;
  #last = 0;
  /** Ends what the window before was doing. */
  #window = new AbortController();
  #timeline;
  #id;
  #options;

  /** @param {string} id @param {AbortSignal} signal @param {FeedOptions} options */
  constructor(id, signal, options) {
    this.#id = id;
    this.#options = options;
    this.#timeline = new Timeline(options);
    this.#earlier.hidden = this.#later.hidden = true;
    this.element = h("div", { class: "feed" }, this.#earlier, this.#timeline.element, this.#later, this.#error);
    signal.addEventListener("abort", () => this.#window.abort());
    const { around } = options;
    void this.#open((end) => (around && !isPending(around) ? this.#around(around, end) : this.#tail(end)));
  }

  async showStart() {
    if (this.#first > 0) await this.#open(() => this.#read(0, 2 * EVENTS_AT_ONCE));
  }

  async showEnd() {
    if (!this.#later.hidden) await this.#open((end) => this.#tail(end));
  }

  /** Resolves once the window is on screen. @param {(end: number) => Promise<SessionEvent[]>} load @returns {Promise<void>} */
  #open(load) {
    this.#window.abort();
    const window = (this.#window = new AbortController());
    let isShown = false;
    return new Promise((resolve) => {
      const attempt = async () => {
        if (!isShown) {
          const end = Number((await call("GetSession", { session_id: this.#id })).session.last_seq);
          const events = await load(end);
          if (window.signal.aborted) return;
          this.#timeline.dropDraft();
          this.#show(events);
          this.#later.hidden = this.#last >= end;
          isShown = true;
          resolve();
        }
        if (this.#later.hidden) await this.#follow(window.signal);
      };
      void keepUp(window.signal, attempt, (error) => {
        const isReplaced = isShown && error instanceof Refusal && LOG_REPLACED.includes(error.reason ?? "");
        if (isReplaced) void this.#open((end) => this.#tail(end));
        else if (!isTransient(error)) fill(this.#error, `Cannot show this session: ${explain(error)}`);
        return isTransient(error);
      });
    });
  }

  /** @param {SessionEvent[]} events */
  #show(events) {
    [this.#first, this.#last] = [Number(events[0]?.seq ?? 1) - 1, Number(events.at(-1)?.seq ?? 0)];
    this.#timeline.replace(events);
    this.#earlier.hidden = this.#first === 0;
    fill(this.#error);
  }

  /** @param {AbortSignal} signal */
  async #follow(signal) {
    const request = { session_id: this.#id, after_seq: this.#last, follow: !document.hidden };
    const linger = () => (document.hidden ? 1000 : document.hasFocus() ? Infinity : 3000);
    for await (const { event, delta } of watch("WatchSession", request, signal, linger)) {
      if (delta) this.#timeline.addDelta(delta);
      if (!event) continue;
      await prepared([event]);
      if (signal.aborted) return;
      this.#last = Number(event.seq);
      this.#timeline.add(event);
      this.#options.onEvent?.(event);
      const { events } = this.#timeline;
      if (events.length > MOST_EVENTS && this.#options.isAtEnd?.()) this.#show(events.slice(-EVENTS_AT_ONCE));
    }
  }

  /** @param {number} after_seq @param {number} most @param {(event: SessionEvent) => boolean} isLast */
  async #read(after_seq, most, isLast = () => false) {
    const events = [];
    for await (const { event } of watch("WatchSession", { session_id: this.#id, after_seq }, this.#window.signal)) {
      if (event) events.push(event);
      if (events.length === most || (event && isLast(event))) break;
    }
    return events;
  }

  /** @param {number} end */
  async #tail(end) {
    return prepared(await this.#read(Math.max(0, end - EVENTS_AT_ONCE), EVENTS_AT_ONCE));
  }

  /** From shortly before an approval to its call's end. It is found by its time. @param {Approval} approval @param {number} end */
  async #around({ requested_at, call_id }, end) {
    let [before, after] = [0, end];
    while (after - before > LEAD_EVENTS / 2) {
      const middle = Math.floor((before + after) / 2);
      const [event] = await this.#read(middle, 1);
      if (event && Date.parse(event.time) < Date.parse(requested_at)) before = middle;
      else after = middle;
    }
    const isLast = (/** @type {SessionEvent} */ event) =>
      event.tool_call_finished?.call_id === call_id && end - Number(event.seq) > LEAD_EVENTS / 4;
    return prepared(await this.#read(Math.max(0, before - LEAD_EVENTS), 10 * EVENTS_AT_ONCE, isLast));
  }

  /** @param {1 | -1} direction */
  async #extend(direction) {
    const [{ signal }, most] = [this.#window, 2 * EVENTS_AT_ONCE];
    const after = direction > 0 ? this.#last : Math.max(0, this.#first - most);
    this.#earlier.disabled = this.#later.disabled = true;
    try {
      const more = await prepared(await this.#read(after, direction > 0 ? most : this.#first - after));
      const { element, events } = this.#timeline;
      if (signal.aborted || (direction < 0 && after + more.length !== this.#first)) return;
      keepingPlace(element, () => this.#show(direction > 0 ? events.concat(more) : more.concat(events)));
      if (direction > 0) this.#later.hidden = more.length < most;
    } catch (error) {
      fill(this.#error, `Cannot load more events: ${explain(error)}`);
    } finally {
      this.#earlier.disabled = this.#later.disabled = false;
    }
  }
}

/** Has their Markdown ready, so that nothing jumps once they are shown. @param {SessionEvent[]} events */
async function prepared(events) {
  const turns = events.flatMap((event) => event.model_responded ?? []);
  await Promise.all(turns.map(({ parts }) => prepare(parts.map((part) => part.text ?? "").join(""))));
  return events;
}
