// The entries of a timeline, but for calls.

import { fill, folded, h, prose } from "../text/dom.js";
import { markdown } from "../text/markdown.js";
import { clock, count, runStatus, stateBadge, tokensUsed } from "../text/words.js";

/** SVG is left out, since it is a document. */
const PICTURES = /^image\/(png|jpeg|gif|webp)$/;

/** @param {string} style @param {string} who @param {string} note @param {string} time @param {Child[]} content */
export function message(style, who, note, time, ...content) {
  const head = h(
    "p",
    { class: "line" },
    h("b", {}, who),
    h("span", { class: "hint" }, note),
    time && clock(time, "age"),
  );
  return h("li", { class: `entry ${style}` }, head, ...content);
}

/** @param {HTMLElement} text */
export const reasoning = (text) => h("details", { class: "reasoning" }, h("summary", {}, "Reasoning"), text);

/** @param {Child[]} content */
export const milestone = (...content) => h("li", { class: "entry milestone" }, ...content);

/** Only what is stored is shown. An address is named, and never fetched. @param {Attachment[]} files */
export function attachments(files) {
  const shown = files.map(({ media_type, data, url, name }) => {
    if (data && PICTURES.test(media_type)) {
      return h("img", { src: `data:${media_type};base64,${data}`, alt: name || "An attached image" });
    }
    return h("span", { class: "badge plain" }, [name, media_type, url].filter(Boolean).join(" · ") || "A file");
  });
  return shown.length > 0 && h("div", { class: "attachments" }, ...shown);
}

/** Why a run's end is no answer, if it is none. @param {RunFinished} end */
export function trouble(end) {
  const flaw = {
    "cut off": "The answer stops short: the model reached its output limit.",
    refused: "The model, or its provider's filter, refused to answer.",
  }[runStatus(end)];
  return flaw ?? end.error?.message ?? "";
}

/** @param {RunFinished} end */
export function runEnd(end) {
  const totals = h("span", {}, `${count(end.steps, "step")} · ${tokensUsed(end.usage)}`);
  const why = trouble(end);
  return milestone(h("p", { class: "line" }, stateBadge(runStatus(end)), totals), why && folded(why, "quote"));
}

/** One attempt at a turn, as it streams. Each paragraph gets its Markdown once it is whole. */
export class Draft {
  #whole = h("div", { class: "paragraphs" });
  #tail = h("div", { class: "text caret" });
  #thinking = h("div", { class: "text" });
  #texts = { tail: "", thinking: "" };
  #isDrawn = true;
  reasoning = reasoning(this.#thinking);

  /** @param {Delta} first */
  constructor(first) {
    this.first = first;
    this.reasoning.hidden = true;
    const note = `step ${first.step}${first.attempt > 1 ? ` · attempt ${first.attempt}` : ""}`;
    this.element = message("model", "Model", note, "", this.reasoning, this.#whole, this.#tail);
  }

  /** @param {Delta} delta */
  add({ text, reasoning, offset }) {
    const strand = reasoning === undefined ? "tail" : "thinking";
    // After a reconnection the text comes again from its start.
    if (offset === "0") this.#texts[strand] = "";
    if (offset === "0" && strand === "tail") fill(this.#whole);
    this.#texts[strand] += text ?? reasoning ?? "";
    if (this.#isDrawn) requestAnimationFrame(() => this.#draw());
    this.#isDrawn = false;
  }

  #draw() {
    const { tail, thinking } = this.#texts;
    const whole = tail.slice(0, Math.max(0, tail.lastIndexOf("\n\n")));
    // Not from within a fenced block.
    if (whole && whole.split("```").length % 2) {
      this.#whole.append(markdown(whole));
      this.#texts.tail = tail.slice(whole.length + 2);
    }
    fill(this.#tail, prose(this.#texts.tail));
    if (thinking.length !== this.#thinking.textContent?.length) fill(this.#thinking, prose(thinking));
    this.reasoning.hidden = !thinking;
    this.#isDrawn = true;
  }
}
