// The buttons and forms that decide one revision of one approval. Another revision gets new ones.

import { call, explain, isTransient, requestId } from "./api.js";
import { compact, editable } from "./arguments.js";
import { button, fill, h } from "./dom.js";

/** A click or key that was meant for what stood here before must not land on these buttons. */
const ARMING_MS = 500;

export class Controls {
  element = h("fieldset", { class: "controls", "aria-label": "Your decision" });
  #body = h("div");
  #error = h("p", { class: "note bad", role: "alert" });
  #remember = h("input", { type: "checkbox" });
  #armed = false;
  /** The same answer keeps its id, so that trying again cannot count twice. */
  #attempt = { answer: "", id: "" };
  #approval;
  #drafts;
  #onDecided;

  /**
   * @param {Approval} approval As it is on screen.
   * @param {Map<string, string>} drafts What was typed, by field. It outlives the forms.
   * @param {(approval: Approval, answer: Answer) => void} onDecided
   */
  constructor(approval, drafts, onDecided) {
    this.#approval = approval;
    this.#drafts = drafts;
    this.#onDecided = onDecided;
    this.element.append(this.#body, this.#error);
    this.#showButtons();
    setTimeout(() => {
      this.#armed = true;
      this.element.classList.add("armed");
      this.element.querySelector("[aria-disabled]")?.removeAttribute("aria-disabled");
    }, ARMING_MS);
  }

  #showButtons() {
    if (this.#approval.question) return this.#showOptions(this.#approval.question.options);
    const repeats = this.#approval.kind === "APPROVAL_KIND_UNKNOWN_OUTCOME";
    const send = () => void this.#send({ verdict: "VERDICT_APPROVE", remember: this.#remember.checked });
    const approve = button(repeats ? "Send again" : "Approve", "primary", send, "a");
    approve.dataset.confirm = "";
    approve.append(h("kbd", { class: "confirm", "aria-hidden": "true" }, "↵"));
    if (!this.#armed) approve.setAttribute("aria-disabled", "true");
    fill(
      this.#body,
      h(
        "div",
        { class: "buttons" },
        approve,
        !this.#approval.may_have_run && button("Edit", "", () => this.#edit(), "e"),
        button("Respond", "", () => this.#respond(), "r"),
        button("Deny", "danger", () => this.#deny(), "d"),
      ),
      this.#rememberChoice(),
    );
  }

  /** @param {string[]} options */
  #showOptions(options) {
    const toAnswer = (/** @type {string} */ result) => ({ verdict: "VERDICT_RESPOND", result });
    const write = () => this.#showForm("Answer", "The run goes on with it.", "Send the answer", "", toAnswer);
    fill(
      this.#body,
      h(
        "div",
        { class: "buttons" },
        ...options.map((option) => button(option, "option", () => void this.#send(toAnswer(option)))),
        button(options.length ? "Something else" : "Answer", options.length ? "" : "primary", write, "r"),
        button("Decline", "danger", () => void this.#send({ verdict: "VERDICT_DENY" })),
      ),
    );
  }

  #rememberChoice() {
    const text = `Don't ask again under “${this.#approval.rule}” in this session`;
    return this.#approval.rememberable && h("label", { class: "choice" }, this.#remember, text);
  }

  #edit() {
    const original = editable(this.#approval.arguments_json);
    const hint = "They are checked against the tool's schema and every rule. An edit voids earlier votes.";
    const label = `Arguments to run instead of revision ${this.#approval.revision}`;
    const form = this.#showForm(label, hint, "Approve with these arguments", original, (text) => {
      const edited = compact(text);
      const arguments_json = edited === compact(original) ? "" : edited;
      return { verdict: "VERDICT_APPROVE", arguments_json, remember: this.#remember.checked };
    });
    form.classList.add("editor");
    form.lastElementChild?.before(this.#rememberChoice() || "");
  }

  #deny() {
    const hint = "Optional. The model reads it, and can try something else.";
    const form = this.#showForm("Reason", hint, "Deny this call", "", (reason) => ({
      verdict: "VERDICT_DENY",
      reason,
    }));
    form.querySelector(".primary")?.classList.add("danger");
  }

  #respond() {
    const hint = "The tool does not run. The model gets this as its result.";
    this.#showForm("Result", hint, "Send as the result", "", (result) => ({ verdict: "VERDICT_RESPOND", result }));
  }

  /**
   * @param {string} label
   * @param {string} hint
   * @param {string} action
   * @param {string} initial
   * @param {(text: string) => Answer} toAnswer
   */
  #showForm(label, hint, action, initial, toAnswer) {
    const input = h("textarea", { id: "answer", "aria-describedby": "answer-hint", autocapitalize: "off" });
    input.value = this.#drafts.get(label) ?? initial;
    input.rows = Math.min(20, input.value.split("\n").length + 2);
    input.spellcheck = false;
    input.addEventListener("input", () => this.#drafts.set(label, input.value));
    const leave = () => {
      fill(this.#error);
      this.#showButtons();
      this.element.closest("main")?.focus({ preventScroll: true });
    };
    const form = h(
      "form",
      { class: "field" },
      h("label", { for: "answer" }, label),
      input,
      h("p", { id: "answer-hint", class: "hint" }, hint),
      h(
        "div",
        { class: "buttons" },
        h("button", { class: "primary" }, action, h("kbd", { "aria-hidden": "true" }, "Ctrl ↵")),
        button("Cancel", "", leave),
      ),
    );
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      try {
        void this.#send(toAnswer(input.value));
      } catch (error) {
        fill(this.#error, `That is not JSON: ${error instanceof Error ? error.message : ""}`);
      }
    });
    form.addEventListener("keydown", (event) => {
      if (event.key === "Escape" && !event.isComposing) leave();
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && !event.repeat) form.requestSubmit();
    });
    fill(this.#body, form);
    input.focus();
    return form;
  }

  /** @param {Answer} answer */
  async #send(answer) {
    if (!this.#armed || this.element.disabled) return;
    const text = JSON.stringify(answer);
    if (this.#attempt.answer !== text) this.#attempt = { answer: text, id: requestId() };
    const { id: approval_id, revision } = this.#approval;
    const focused = document.activeElement;
    this.element.disabled = true;
    fill(this.#error);
    try {
      const { approval } = await call("Decide", { ...answer, approval_id, revision, request_id: this.#attempt.id });
      this.#showButtons();
      this.#onDecided(approval, answer);
    } catch (error) {
      const advice = isTransient(error) ? "Not confirmed, and safe to try again" : "Refused";
      fill(this.#error, `${advice}: ${explain(error)}`);
    } finally {
      this.element.disabled = false;
      if (focused instanceof HTMLElement && focused.isConnected) focused.focus();
    }
  }
}
