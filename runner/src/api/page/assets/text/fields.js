// Arguments as people read them: named fields, texts as texts, and the exact JSON a click away.

import { replacement, textBlock } from "./diff.js";
import { button, exact, fill, h } from "./dom.js";
import { jsonBlock, parse } from "./json.js";

/** Past this many values, only the JSON is shown. */
const MOST_VALUES = 2000;
const DEEPEST = 5;
/** Without its quotes, such a text would pass for another, or for a value of another type. */
const NEEDS_QUOTES = /^$|^[\s"[{]|\s$|^(true|false|null|-?\d+(\.\d+)?(e[-+]?\d+)?)$/i;

/** All of the arguments: nothing is folded or scrolled away. @param {string} json @param {Child[]} heading */
export function argumentsBlock(json, ...heading) {
  const [body, readable] = [h("div", {}), readableForm(json)];
  const toggle = button("Exact JSON", "link", () => show(toggle.getAttribute("aria-pressed") === "false"));
  const show = (/** @type {boolean} */ asJson) => {
    toggle.setAttribute("aria-pressed", String(asJson));
    fill(body, asJson || !readable ? jsonBlock(json) : readable);
  };
  show(false);
  return h("div", { class: "arguments" }, h("div", { class: "label" }, ...heading, readable && toggle), body);
}

/** @param {string} json */
function readableForm(json) {
  try {
    const root = parse(json);
    if (root.kind !== "object" || size(root, 0) > MOST_VALUES) return undefined;
    return h("div", { class: "values" }, root.members.length ? value(root) : h("p", { class: "hint" }, "None"));
  } catch {
    return undefined;
  }
}

/** @param {JsonNode} node @param {number} depth @returns {number} */
function size(node, depth) {
  if (depth > DEEPEST) return Infinity;
  return "members" in node ? node.members.reduce((sum, [, it]) => sum + size(it, depth + 1), 1) : 1;
}

/** @param {JsonNode} node @returns {HTMLElement} */
function value(node) {
  if (node.kind === "literal") return h("code", { class: "literal" }, node.raw);
  if (node.kind === "string") {
    if (node.text.includes("\n")) return textBlock(node.text);
    return h("code", { class: "string" }, exact(NEEDS_QUOTES.test(node.text) ? `"${node.text}"` : node.text));
  }
  if (!node.members.length) return h("code", { class: "literal" }, node.kind === "array" ? "[]" : "{}");
  if (node.kind === "array") {
    return h("ol", { class: "items" }, ...node.members.map(([, item]) => h("li", {}, value(item))));
  }
  const list = h("dl", { class: "fields" });
  for (const [name, shown] of namedValues(node.members)) {
    list.append(h("div", { class: shown.matches("code") ? "" : "tall" }, h("dt", {}, name), h("dd", {}, shown)));
  }
  return list;
}

/**
 * A pair such as `oldText` and `newText` is one diff.
 * @param {[string, JsonNode][]} members
 * @returns {[string, HTMLElement][]}
 */
function namedValues(members) {
  const texts = new Map(members.flatMap(([key, it]) => (it.kind === "string" ? [[key, it.text]] : [])));
  const old = [...texts.keys()].find((key) => /^old_?(text|str|string|content)$/i.test(key)) ?? "";
  const now = `new${old.slice(3)}`;
  const [before, after] = [texts.get(old), texts.get(now)];
  if (before === undefined || after === undefined) return members.map(([key, it]) => [key, value(it)]);
  return members
    .filter(([key]) => key !== now)
    .map(([key, it]) => (key === old ? [`${old} → ${now}`, replacement(before, after)] : [key, value(it)]));
}
