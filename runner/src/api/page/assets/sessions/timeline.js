// Folds a session's events and deltas into a transcript.

import { fill, folded, h, prose } from "./dom.js";
import { CallCard, message, milestone, reasoning, runEnd, sessionLink } from "./entries.js";
import { count, tokensUsed, word } from "./words.js";

export class Timeline {
  #entries = h("ol", { class: "timeline" });
  #live = h("ol", { class: "timeline streaming", "aria-busy": "true" });
  element = h("div", {}, this.#entries, this.#live);
  /** @type {SessionEvent[]} */
  #events = [];
  /** @type {Map<string, CallCard>} */
  #calls = new Map();
  /** @type {Draft | undefined} */
  #draft;
  #highlighted;

  /** @param {string} highlighted The id of a call. */
  constructor(highlighted) {
    this.#highlighted = highlighted;
  }

  /** @param {SessionEvent} event */
  add(event) {
    if (event.model_responded || (event.run_finished && event.run_id === this.#draft?.first.run_id)) {
      this.#draft = undefined;
      fill(this.#live);
    }
    this.#events.push(event);
    this.#show(event);
  }

  /** @param {SessionEvent[]} earlier */
  prepend(earlier) {
    this.#events = earlier.concat(this.#events);
    this.#calls.clear();
    fill(this.#entries);
    for (const event of this.#events) this.#show(event);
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

  /** @param {SessionEvent} event */
  #show(event) {
    const said = event.run_started ?? event.message_received;
    const { approval, via_call_id } = event.approval_requested ?? event.approval_decided ?? {};
    const { actor, time } = event;
    if (event.run_started) this.#showOrigin(event.run_started);
    if (event.run_started?.retry_of) {
      this.#entries.append(milestone(`${actor} retried the run`));
    } else if (event.run_started?.gateway_call) {
      const { gateway, call } = event.run_started.gateway_call;
      this.#entries.append(milestone(`${actor} made a call through the gateway ${gateway}`));
      this.#card(call);
    } else if (said) {
      const via = !["anonymous", "fermata"].includes(actor) && `via ${actor}`;
      const busy = event.message_received && `sent while busy: ${word(event.message_received.if_busy)}`;
      const note = [via, busy].filter(Boolean).join(" · ");
      const files = said.attachments.length > 0 && count(said.attachments.length, "attachment");
      const attached = files && h("p", { class: "hint" }, files);
      this.#entries.append(message("user", "User", note, time, folded(said.text, ""), attached));
    } else if (event.history_imported) {
      for (const { role, text, tool_calls } of event.history_imported.messages) {
        const calls = tool_calls.map((call) => folded(`${call.tool} ${call.arguments_json}`, "output"));
        this.#entries.append(message("imported", word(role), "imported", "", folded(text, ""), ...calls));
      }
    } else if (event.model_responded) {
      this.#showTurn(event.model_responded, time);
    } else if (event.history_summarized) {
      const { text, facts, failure } = event.history_summarized;
      const summary = folded([text, ...facts].join("\n"), "quote");
      this.#entries.append(
        message("imported", "Summary", failure || "of what the model no longer sees", time, summary),
      );
    } else if (approval && via_call_id) {
      this.#card({ call_id: via_call_id, tool: "sub-agent" }).relayed(approval);
    } else if (approval) {
      this.#card(approval).asked(approval);
    } else if (event.tool_call_started) {
      this.#card(event.tool_call_started).started(event.tool_call_started, time);
    } else if (event.tool_call_finished) {
      this.#card(event.tool_call_finished).finished(event.tool_call_finished, time);
    } else if (event.cancel_requested) {
      this.#entries.append(milestone(`${actor} cancelled the run`));
    } else if (event.run_finished) {
      this.#entries.append(runEnd(event.run_finished));
    }
  }

  /** @param {NonNullable<SessionEvent["run_started"]>} run */
  #showOrigin({ parent, fork, not_before }) {
    const above = parent?.ancestors.at(-1);
    if (above) this.#entries.append(milestone("A sub-agent of ", sessionLink(above.session_id)));
    if (fork) this.#entries.append(milestone(`Forked after step ${fork.after_step} of `, sessionLink(fork.session_id)));
    if (not_before) this.#entries.append(milestone(`Not before ${new Date(not_before).toLocaleString()}`));
  }

  /** @param {ModelResponded} turn @param {string} time */
  #showTurn({ parts, step, usage, model, output_problem }, time) {
    const texts = parts.map((part) =>
      part.text ? folded(part.text, "") : part.reasoning && reasoning(folded(part.reasoning, "")),
    );
    const note = [`step ${step}`, model, tokensUsed(usage)].filter(Boolean).join(" · ");
    const misfit = output_problem && folded(`It does not fit the output schema: ${output_problem}`, "quote");
    this.#entries.append(message("model", "Model", note, time, ...texts, misfit));
    for (const { tool_call } of parts) if (tool_call) this.#card(tool_call);
  }

  /** The call may have begun before the events at hand. @param {CallRef} call */
  #card(call) {
    let card = this.#calls.get(call.call_id);
    if (!card) {
      card = new CallCard(call, call.call_id === this.#highlighted);
      this.#calls.set(call.call_id, card);
      this.#entries.append(card.element);
    }
    return card;
  }
}

/** One attempt at a turn, as it streams. */
class Draft {
  #text = h("div", { class: "text caret" });
  #thought = h("div", { class: "text" });
  #reasoning = reasoning(this.#thought);

  /** @param {Delta} first */
  constructor(first) {
    this.first = first;
    this.#reasoning.hidden = true;
    const note = `step ${first.step}${first.attempt > 1 ? ` · attempt ${first.attempt}` : ""}`;
    this.element = message("model", "Model", note, "", this.#reasoning, this.#text);
  }

  /** @param {Delta} delta */
  add({ text, reasoning, offset }) {
    const target = reasoning === undefined ? this.#text : this.#thought;
    if (reasoning) this.#reasoning.hidden = false;
    // After a reconnection the text comes again from its start.
    if (offset === "0") fill(target);
    target.append(prose(text ?? reasoning ?? ""));
  }
}
