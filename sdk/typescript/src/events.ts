// A run's events as a program sees them: stored ones, and text that adds up whatever was missed.

import type { Approval } from "./approval.js";
import type * as wire from "./wire.js";

const ENVELOPE = ["session_id", "run_id", "seq", "time", "actor"] as const;
type StoredKind = Exclude<keyof wire.Event, (typeof ENVELOPE)[number]>;
type Channel = "text" | "reasoning";

/** A stored event, or a piece of the model's turn, whose `seq` is "0". */
export interface Event extends wire.Event {
  /** The name of the field that is set. A later release may add some. */
  kind: StoredKind | Channel | "void";
  /** More of the model's text. */
  text: string;
  /** More of its reasoning, where the provider shows that. */
  reasoning: string;
  /** The latest text, which is taken back: that attempt was lost, and the turn begins anew. */
  void: string;
  /** With `approval_requested`, if that is still to be answered. */
  approval?: Approval;
}

const NO_TEXT = { text: "", reasoning: "", void: "" };

export function stored(event: wire.Event): Event {
  const kind = Object.keys(event).find((key) => !ENVELOPE.some((it) => it === key)) as StoredKind;
  return { ...event, ...NO_TEXT, kind };
}

/** What has been shown of the turn in progress. */
export class Turn {
  #finishedStep = 0;
  #step = 0;
  #attempt = 0;
  #shown = { text: "", reasoning: "" };
  /** Offsets count UTF-8. */
  #bytes = { text: 0, reasoning: 0 };

  constructor(readonly ids: { session_id: string; run_id: string }) {}

  *add(delta: wire.Delta): Generator<Event> {
    const order = delta.step - this.#step || delta.attempt - this.#attempt;
    if (delta.step <= this.#finishedStep || order < 0) return;
    if (order > 0) yield* this.void();
    [this.#step, this.#attempt] = [delta.step, delta.attempt];
    const channel = delta.text ? "text" : "reasoning";
    const seen = this.#bytes[channel] - Number(delta.offset);
    // After a gap, nothing more is shown until the turn is stored.
    if (seen >= 0) yield* this.#show(channel, Buffer.from(delta[channel] ?? "").toString("utf8", seen));
  }

  *finish(turn: wire.ModelResponded): Generator<Event> {
    const whole = (channel: Channel) => turn.parts.map((part) => part[channel] ?? "").join("");
    if (!whole("text").startsWith(this.#shown.text)) yield* this.void();
    for (const channel of ["reasoning", "text"] as const) {
      const [all, shown] = [whole(channel), this.#shown[channel]];
      if (all.startsWith(shown)) yield* this.#show(channel, all.slice(shown.length));
    }
    this.#clear();
    this.#finishedStep = turn.step;
  }

  *void(): Generator<Event> {
    const { text } = this.#shown;
    this.#clear();
    if (text) yield this.#piece("void", text);
  }

  #clear(): void {
    [this.#shown, this.#bytes] = [
      { text: "", reasoning: "" },
      { text: 0, reasoning: 0 },
    ];
  }

  *#show(channel: Channel, more: string): Generator<Event> {
    this.#shown[channel] += more;
    this.#bytes[channel] += Buffer.byteLength(more);
    if (more) yield this.#piece(channel, more);
  }

  #piece(kind: Channel | "void", text: string): Event {
    return { ...this.ids, seq: "0", actor: "", ...NO_TEXT, kind, [kind]: text };
  }
}
