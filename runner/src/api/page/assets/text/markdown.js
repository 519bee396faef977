// A model's Markdown. The runner parses it, and the elements are made here from a fixed list. No image is fetched.

import { call } from "../api.js";
import { exact, fill, folded, h, prose } from "./dom.js";

/** A longer text stays plain. */
const MOST_CHARS = 100_000;
const DEEPEST = 20;
const MOST_KEPT = 5000;
const MAY_BE_MARKDOWN = /[*_`#>[|~<\\]|^\s*([-+]|\d+[.)])\s|^[-=]{3}/m;
const PLAIN = /** @type {const} */ (["p", "ul", "li", "blockquote", "code", "em", "strong", "s", "hr", "tr"]);

/** @type {Map<string, MarkdownToken[]>} */
const parsed = new Map();
/** @type {{texts: Set<string>, chars: number, done: Promise<void>} | undefined} */
let batch;
let queue = Promise.resolve();

export const forgetMarkdown = () => parsed.clear();

/** @param {string} text */
const needsParsing = (text) => text.length <= MOST_CHARS && MAY_BE_MARKDOWN.test(text) && !parsed.has(text);

/** Resolves once `markdown` can show the text at once. If the runner is out of reach, it stays plain. @param {string} text */
export function prepare(text) {
  if (!needsParsing(text)) return Promise.resolve();
  if (!batch || batch.chars + text.length > MOST_CHARS) {
    /** @type {Set<string>} */
    const texts = new Set();
    queue = queue.then(() => new Promise((resolve) => setTimeout(resolve))).then(() => parseAll(texts));
    batch = { texts, chars: 0, done: queue };
  }
  batch.texts.add(text);
  batch.chars += text.length;
  return batch.done;
}

/** @param {Set<string>} wanted */
async function parseAll(wanted) {
  if (batch?.texts === wanted) batch = undefined;
  const texts = [...wanted];
  const results = await call("Markdown", { texts }).catch(() => []);
  if (parsed.size > MOST_KEPT) parsed.clear();
  results.forEach((tokens, at) => parsed.set(texts[at], tokens));
}

/** @param {string} text */
export function markdown(text) {
  if (text.length > MOST_CHARS) return folded(text, "");
  const element = h("div", { class: "text" }, prose(text));
  const show = () => {
    const tokens = parsed.get(text);
    if (!tokens) return;
    element.classList.add("markdown");
    build(element, tokens);
  };
  if (needsParsing(text)) void prepare(text).then(show);
  else show();
  return element;
}

/** @param {HTMLElement} root @param {MarkdownToken[]} tokens */
function build(root, tokens) {
  fill(root);
  const open = [root];
  for (const token of tokens) {
    const parent = open.at(-1) ?? root;
    if (token === null) {
      open.pop();
    } else if (typeof token === "string") {
      parent.append(parent.closest("pre, code") ? exact(token) : prose(token));
    } else {
      open.push(open.length > DEEPEST ? parent : add(parent, ...token));
    }
  }
}

/** Gives the element that takes what follows. @param {HTMLElement} parent @param {string} kind @param {string} detail */
function add(parent, kind, detail) {
  const inner = {
    heading: () => h("p", { class: "heading" }),
    ol: () => h("ol", { start: detail }),
    pre: () => h("pre", { class: "code" }),
    table: () => h("table"),
    thead: () => h("tr", { class: "head" }),
    td: () => h(parent.matches(".head") ? "th" : "td"),
    link: () => link(detail),
    image: () => link(detail, "Image: "),
  }[kind];
  const element = inner?.() ?? h(PLAIN.find((tag) => tag === kind) ?? "span");
  if (element.matches("p, ul, ol, blockquote, table")) element.dir = "auto";
  parent.append(kind === "table" ? h("div", { class: "scrolls", tabindex: "0" }, element) : element);
  // A link's words may say anything, so its host stands beside them.
  if (element instanceof HTMLAnchorElement) parent.append(h("span", { class: "hint" }, ` (${element.host || detail})`));
  return element;
}

/** @param {string} address */
function link(address, lead = "") {
  if (!/^(https?:\/\/|mailto:)/i.test(address)) return h("span", { title: address }, lead);
  return h("a", { href: address, title: address, target: "_blank", rel: "noopener noreferrer" }, lead);
}
