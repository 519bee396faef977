// The buttons and forms that decide one revision of one approval. Another revision gets new ones.

import { call, explainFailure, isTransient, kept, Mutations, Refusal } from "../api.js";
import { button, complain, errorNote, fill, h } from "../text/dom.js";
import { parse, stringify } from "../text/json.js";
import { editor, textArea } from "./editor.js";

/** A click or key that was meant for what stood here before must not land on these buttons. */
const ARMING_MS = 500;
const SLOW_MS = 1500;
const OVERTAKEN = ["APPROVAL_SETTLED", "STALE_REVISION"];

/** @param {string} approvalId */
export function forgetDrafts(approvalId) {
  for (const name of kept.values.keys()) if (name.includes(approvalId)) kept.set(name.replace("fermata-", ""), "");
}

export class Controls {
  element = h("fieldset", { class: "controls", "aria-label": "Your decision" });
  #error = errorNote();
  #progress = h("p", { class: "note", role: "status" });
  #remember = h("input", { type: "checkbox" });
  #mutations = new Mutations();
  #armed = false;
  /** It was sent, and may have been stored. @type {Answer | undefined} */
  #unconfirmed;
  /** What the open form would send. @type {(() => Answer) | undefined} */
  #typed;
  #approval;
  #listener;

  /**
   * @param {Approval} approval As it is on screen.
   * @param {{onDecided: (approval: Approval, answer: Answer) => void, onLost: (answer: Answer) => void}} listener
   */
  constructor(approval, listener) {
    this.#approval = approval;
    this.#listener = listener;
    const open = this.#draft("open");
    this.#showButtons();
    if (open === "edit") void this.#edit();
    if (open === "deny") this.#deny();
    if (open === "respond") this.#respond();
    setTimeout(() => {
      this.#armed = true;
      this.element.classList.add("armed");
      for (const sender of this.element.querySelectorAll("[aria-disabled]")) sender.removeAttribute("aria-disabled");
    }, ARMING_MS);
  }

  /** A button that sends an answer shows that it does nothing yet. @param {HTMLElement} sender */
  #onceArmed(sender) {
    if (!this.#armed) sender.setAttribute("aria-disabled", "true");
    return sender;
  }

  /** The approval has been settled or edited. Finds out whether that was by this reader's answer. */
  overtaken() {
    if (this.element.disabled) return;
    // A repeat gets the first reply, or else a refusal.
    if (this.#unconfirmed) return void this.#send(this.#unconfirmed);
    if (!this.#typed) return;
    try {
      this.#listener.onLost(this.#typed());
    } catch {
      this.#listener.onLost({ verdict: "" });
    }
  }

  /** What was typed outlasts the form, a visit elsewhere and a reload. @param {string} name @param {string} [value] */
  #draft(name, value) {
    const { id, revision } = this.#approval;
    const key = `draft ${id} ${["open", "edit"].includes(name) ? revision : ""} ${name}`;
    if (value !== undefined) kept.set(key, value);
    return kept.get(key);
  }

  #showButtons() {
    this.#typed = undefined;
    this.#draft("open", "");
    const { question } = this.#approval;
    const buttons = h("div", { class: "buttons" }, ...(question ? this.#options(question) : this.#verdicts()));
    fill(this.element, this.#error, this.#progress, buttons, this.#rememberChoice());
  }

  #verdicts() {
    const repeats = this.#approval.kind === "APPROVAL_KIND_UNKNOWN_OUTCOME";
    const label = repeats
      ? "Send again"
      : this.#approval.preview_info?.failed
        ? "Approve without a preview"
        : "Approve";
    const send = () => void this.#send({ verdict: "VERDICT_APPROVE", remember: this.#remember.checked });
    const approve = button(label, "primary", send, "a");
    approve.dataset.confirm = "";
    approve.append(h("kbd", { class: "confirm", "aria-hidden": "true" }, "↵"));
    return [
      this.#onceArmed(approve),
      !this.#approval.may_have_run && button("Edit", "", () => void this.#edit(), "e"),
      button("Respond", "", () => this.#respond(), "r"),
      button("Deny", "danger", () => this.#deny(), "d"),
    ];
  }

  /** @param {Question} question */
  #options({ options }) {
    const choose = (/** @type {string} */ result) => void this.#send({ verdict: "VERDICT_RESPOND", result });
    return [
      ...options.map((option) => this.#onceArmed(button(option, "option", () => choose(option)))),
      button(options.length ? "Something else" : "Answer", options.length ? "" : "primary", () => this.#respond(), "r"),
      this.#onceArmed(button("Decline", "danger", () => void this.#send({ verdict: "VERDICT_DENY" }))),
    ];
  }

  #rememberChoice() {
    const { rememberable, rule, quorum } = this.#approval;
    const text = `Don't ask again under “${rule}” in this session${quorum > 1 ? `, if all ${quorum} choose this` : ""}`;
    return rememberable && h("label", { class: "choice" }, this.#remember, text);
  }

  async #edit() {
    const { id: approval_id, arguments_json: original, preview_info } = this.#approval;
    const waiting = h("p", { class: "hint", tabindex: "-1", "data-swallows-keys": "" }, "Getting the tool's form…");
    fill(this.element, waiting);
    waiting.focus();
    // Without a schema, the form goes by the arguments alone.
    const found = await call("GetApproval", { approval_id, with_parameters: true }, 7000).catch(() => undefined);
    const form = editor(this.#draft("edit") || original, found?.parameters_json ?? "", (text) =>
      this.#draft("edit", text),
    );
    const hint = preview_info
      ? "You see the new preview before you approve. An edit voids earlier votes."
      : "They are checked against the tool's schema and every rule. An edit voids earlier votes.";
    const action = preview_info ? "Preview these arguments" : "Approve with these arguments";
    const content = [form.element, h("p", { class: "hint" }, hint), this.#rememberChoice()];
    this.#showForm("edit", action, content, () => {
      const edited = form.read();
      const isSame = edited === stringify(parse(original));
      if (isSame && preview_info) throw new Error("Nothing is changed.");
      return { verdict: "VERDICT_APPROVE", arguments_json: isSame ? "" : edited, remember: this.#remember.checked };
    });
  }

  #deny() {
    const { content, read } = this.#textField(
      "deny",
      "Reason",
      "Optional. The model reads it, and can try something else.",
    );
    this.#showForm("deny", "Deny this call", content, () => ({ verdict: "VERDICT_DENY", reason: read() }));
    this.element.querySelector(".primary")?.classList.add("danger");
  }

  #respond() {
    const { question } = this.#approval;
    const schema = question?.answer_schema_json;
    const action = question ? "Send the answer" : "Send as the result";
    if (schema && JSON.parse(schema).properties) {
      const form = editor(this.#draft("form") || "{}", schema, (text) => this.#draft("form", text));
      return this.#showForm("respond", action, [form.element], () => ({
        verdict: "VERDICT_RESPOND",
        result: form.read(),
      }));
    }
    const hint = question ? "The run goes on with it." : "The tool does not run. The model gets this as its result.";
    const { content, read } = this.#textField(
      "respond",
      question ? "Answer" : "Result",
      schema ? `It must fit ${schema}` : hint,
    );
    this.#showForm("respond", action, content, () => {
      if (!read().trim()) throw new Error("Write something first: an empty answer would tell the model nothing.");
      return { verdict: "VERDICT_RESPOND", result: read() };
    });
  }

  /** @param {string} name @param {string} label @param {string} hint */
  #textField(name, label, hint) {
    const input = textArea(this.#draft(name), 3);
    input.addEventListener("input", () => this.#draft(name, input.value));
    const content = [h("label", { class: "field" }, h("b", {}, label), input), h("p", { class: "hint" }, hint)];
    return { content, read: () => input.value };
  }

  /** @param {string} name @param {string} action @param {Child[]} content @param {() => Answer} read Throws what is wrong. */
  #showForm(name, action, content, read) {
    this.#typed = read;
    this.#draft("open", name);
    const leave = () => {
      fill(this.#error);
      this.#showButtons();
      this.element.closest("main")?.focus({ preventScroll: true });
    };
    const submit = h("button", { class: "primary" }, action, h("kbd", { "aria-hidden": "true" }, "Ctrl ↵"));
    const buttons = h("div", { class: "buttons" }, this.#onceArmed(submit), button("Cancel", "", leave));
    const form = h(
      "form",
      { class: "field" },
      ...content,
      h("div", { class: "foot" }, this.#error, this.#progress, buttons),
    );
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      try {
        void this.#send(read());
      } catch (error) {
        complain(this.#error, error instanceof Error ? error.message : "");
      }
    });
    form.addEventListener("keydown", (event) => {
      if (event.key === "Escape" && !event.isComposing) leave();
      if (event.key !== "Enter") return;
      // Enter in a one-line field must not approve.
      if (event.target instanceof HTMLInputElement) event.preventDefault();
      if ((event.ctrlKey || event.metaKey) && !event.repeat) form.requestSubmit();
    });
    fill(this.#error);
    fill(this.element, form);
    const first = form.querySelector("textarea, input, select, button");
    if (first instanceof HTMLElement) first.focus();
  }

  /** @param {Answer} answer */
  async #send(answer) {
    if (!this.#armed || this.element.disabled) return;
    const { id: approval_id, revision } = this.#approval;
    const focused = document.activeElement;
    const slow = setTimeout(() => complain(this.#progress, "Sent. Waiting for the runner to confirm it…"), SLOW_MS);
    this.element.disabled = true;
    this.#unconfirmed = undefined;
    fill(this.#error);
    try {
      const { approval } = await this.#mutations.call("Decide", { ...answer, approval_id, revision });
      this.#showButtons();
      this.#listener.onDecided(approval, answer);
    } catch (error) {
      if (isTransient(error)) this.#unconfirmed = answer;
      const isLost = error instanceof Refusal && (OVERTAKEN.includes(error.reason ?? "") || !this.element.isConnected);
      if (isLost && !isTransient(error)) this.#listener.onLost(answer);
      complain(this.#error, explainFailure(error));
    } finally {
      clearTimeout(slow);
      fill(this.#progress);
      this.element.disabled = false;
      if (focused instanceof HTMLElement && focused.isConnected) focused.focus({ preventScroll: true });
    }
  }
}
