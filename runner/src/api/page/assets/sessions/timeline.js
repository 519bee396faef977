// Folds a session's events and deltas into a transcript.

import { badge, button, fill, folded, h, sessionLink } from "../text/dom.js";
import { markdown } from "../text/markdown.js";
import { tokensUsed, word } from "../text/words.js";
import { CallCard } from "./call.js";
import { attachments, Draft, message, milestone, reasoning, runEnd } from "./entries.js";

export class Timeline {
  #entries = h("ol", { class: "timeline" });
  #live = h("ol", { class: "timeline streaming", "aria-busy": "true" });
  /** Messages that wait for their run. They join the rest when it starts. */
  #queue = h("ol", { class: "timeline queue" });
  element = h("div", {}, this.#entries, this.#live, this.#queue);
  /** @type {SessionEvent[]} */
  events = [];
  /** @type {Map<string, CallCard>} */
  #calls = new Map();
  /** By run. @type {Map<string, HTMLElement>} */
  #queued = new Map();
  /** @type {Set<string>} */
  #opened = new Set();
  /** @type {Draft | undefined} */
  #draft;
  /** The run that the latest event was of, unless that has ended. */
  #current = "";
  #options;

  /** @param {FeedOptions} options */
  constructor(options) {
    this.#options = options;
  }

  /** @param {SessionEvent} event */
  add(event) {
    this.events.push(event);
    this.#show(event);
    if (event.model_responded || (event.run_finished && event.run_id === this.#draft?.first.run_id)) {
      this.#draft = undefined;
      fill(this.#live);
    }
  }

  /** Shows these in place of all before. @param {SessionEvent[]} events */
  replace(events) {
    [this.events, this.#current] = [events, ""];
    for (const shown of [this.#calls, this.#queued]) shown.clear();
    for (const list of [this.#entries, this.#queue]) fill(list);
    for (const event of events) this.#show(event);
  }

  dropDraft() {
    this.#draft = undefined;
    fill(this.#live);
  }

  /** @param {Delta} delta */
  addDelta(delta) {
    const first = this.#draft?.first;
    const sameStep = first?.run_id === delta.run_id && first.step === delta.step;
    if (!this.#draft || !sameStep || delta.attempt > first.attempt) {
      this.#draft = new Draft(delta);
      fill(this.#live, this.#draft.element);
    }
    if (delta.attempt === this.#draft.first.attempt) this.#draft.add(delta);
  }

  /** The key finds the entry again after `replace`. @param {SessionEvent} event @param {HTMLElement} entry */
  #append({ seq }, entry) {
    entry.dataset.key = `${seq} ${entry.className}`;
    this.#entries.append(entry);
  }

  /** @param {SessionEvent} event */
  #show(event) {
    const { approval, via_call_id } = event.approval_requested ?? event.approval_decided ?? {};
    const { actor, time } = event;
    if (!event.message_received && !event.run_finished && !event.history_imported) this.#current = event.run_id;
    if (event.run_started) {
      this.#showStart(event, event.run_started);
    } else if (event.message_received) {
      this.#showReceived(event, event.message_received);
    } else if (event.history_imported) {
      for (const { role, text, tool_calls, attachments: files } of event.history_imported.messages) {
        const calls = tool_calls.map((call) => folded(`${call.tool} ${call.arguments_json}`, "output"));
        this.#append(
          event,
          message("imported", word(role), "imported", "", folded(text, ""), attachments(files), ...calls),
        );
      }
    } else if (event.model_responded) {
      this.#showTurn(event, event.model_responded);
    } else if (event.history_summarized) {
      const { text, facts, failure } = event.history_summarized;
      const summary = folded([text, ...facts].join("\n"), "quote");
      this.#append(event, message("imported", "Summary", failure || "of what the model no longer sees", time, summary));
    } else if (approval && via_call_id) {
      this.#card({ call_id: via_call_id, tool: "sub-agent" }).relayed(approval);
    } else if (approval) {
      this.#card(approval).asked(approval);
    } else if (event.tool_call_started) {
      this.#card(event.tool_call_started).started(event.tool_call_started, time);
    } else if (event.tool_call_reconciled) {
      this.#card(event.tool_call_reconciled).reconciled(event.tool_call_reconciled);
    } else if (event.tool_call_finished) {
      this.#card(event.tool_call_finished).finished(event.tool_call_finished, time);
    } else if (event.cancel_requested) {
      this.#append(event, milestone(`${actor} cancelled the run`));
    } else if (event.run_finished) {
      this.#showEnd(event, event.run_finished);
    }
  }

  /** @param {SessionEvent} event @param {Said} said */
  #said({ actor, time }, said, how = "") {
    const note = [!["anonymous", "fermata"].includes(actor) && `via ${actor}`, how].filter(Boolean).join(" · ");
    return message("user", "User", note, time, folded(said.text, ""), attachments(said.attachments));
  }

  /** @param {SessionEvent} event @param {NonNullable<SessionEvent["run_started"]>} run */
  #showStart(event, run) {
    const { parent, fork, not_before, retry_of, gateway_call } = run;
    const note = (/** @type {Child[]} */ ...content) => this.#append(event, milestone(...content));
    const [above, queued] = [parent?.ancestors.at(-1), this.#queued.get(event.run_id)];
    if (above) note("A sub-agent of ", sessionLink(above.session_id));
    if (fork) note(`Forked after step ${fork.after_step} of `, sessionLink(fork.session_id));
    if (fork?.later_calls.length)
      note(`There, these have run since, and are not undone: ${fork.later_calls.map((it) => it.tool).join(", ")}`);
    if (not_before) note(`Not before ${new Date(not_before).toLocaleString()}`);
    if (queued) {
      this.#dequeue(event, queued, false);
    } else if (retry_of) {
      note(`${event.actor} retried the run`);
    } else if (gateway_call) {
      note(`${event.actor} made a call through the gateway ${gateway_call.gateway}`);
      this.#card(gateway_call.call);
    } else if (run.text || run.attachments.length) {
      this.#append(event, this.#said(event, run));
    }
  }

  /** @param {SessionEvent} event @param {NonNullable<SessionEvent["message_received"]>} said */
  #showReceived(event, said) {
    if (said.if_busy === "IF_BUSY_STEER") return this.#append(event, this.#said(event, said, "added to the run"));
    const [entry, { cancel }] = [this.#said(event, said), this.#options];
    const withdraw = cancel && button("Withdraw", "link", () => cancel(event.run_id));
    entry.querySelector("time")?.before(h("span", { class: "place" }, badge("queued", "live"), withdraw));
    this.#queued.set(event.run_id, entry);
    if (said.if_busy === "IF_BUSY_INTERRUPT") this.#queue.prepend(entry);
    else this.#queue.append(entry);
  }

  /** @param {SessionEvent} event @param {HTMLElement} entry @param {boolean} isCancelled */
  #dequeue(event, entry, isCancelled) {
    this.#queued.delete(event.run_id);
    entry.querySelector(".place")?.replaceChildren(isCancelled ? badge("cancelled before it was read") : "");
    entry.classList.toggle("imported", isCancelled);
    this.#append(event, entry);
  }

  /** @param {SessionEvent} event @param {RunFinished} end */
  #showEnd(event, end) {
    const queued = this.#queued.get(event.run_id);
    if (queued) return this.#dequeue(event, queued, true);
    if (this.#current && this.#current !== event.run_id)
      return this.#append(event, milestone("A queued message was cancelled"));
    this.#current = "";
    this.#append(event, runEnd(end));
    this.#options.onRunEnd?.(event.run_id, end);
  }

  /** @param {SessionEvent} event @param {ModelResponded} turn */
  #showTurn(event, { parts, step, usage, model, output_problem, asked_again }) {
    const thought = parts.map((part) => part.reasoning ?? "").join("");
    const text = parts.map((part) => part.text ?? "").join("");
    // What was being read stays open.
    const isRead = Boolean(this.#draft?.reasoning.open);
    const thinking = thought && reasoning(isRead ? markdown(thought) : folded(thought, ""));
    if (thinking) thinking.open = isRead;
    const note = [`step ${step}`, model, tokensUsed(usage)].filter(Boolean).join(" · ");
    const misfit = output_problem
      ? `It does not fit the output schema: ${output_problem}`
      : asked_again && "That was no answer, so the model is asked again.";
    const entry = message(
      "model",
      "Model",
      note,
      event.time,
      thinking,
      text && markdown(text),
      misfit && folded(misfit, "quote"),
    );
    const { fork } = this.#options;
    if (fork) entry.querySelector("time")?.before(button("Fork", "link", () => fork(event.run_id, step)));
    this.#append(event, entry);
    for (const { tool_call } of parts) if (tool_call) this.#card(tool_call);
  }

  /** The call may have begun before the events at hand. @param {CallRef} call */
  #card(call) {
    let card = this.#calls.get(call.call_id);
    if (!card) {
      card = new CallCard(call, this.#opened);
      card.element.dataset.key = call.call_id;
      card.element.classList.toggle("highlighted", call.call_id === this.#options.around?.call_id);
      this.#calls.set(call.call_id, card);
      this.#entries.append(card.element);
    }
    return card;
  }
}
