// Arguments are handled as tokens of text and never as values, which would round long numbers.

import { escapeHidden, h } from "./dom.js";

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[{}[\],:]|[^ \t\r\n{}[\],:"]+|"/g;
/** Past this many, tokens get no element of their own. */
const MOST_COLOURED = 5000;

/** @param {string} json @returns {string[]} */
const tokens = (json) => json.match(TOKEN) ?? [];

/** Each token, with the white space that goes before it. @param {string} json */
function layOut(json) {
  let depth = 0;
  return tokens(json).map((token, at, all) => {
    const previous = all[at - 1];
    const [opened, closes] = [previous === "{" || previous === "[", token === "}" || token === "]"];
    depth = Math.max(0, depth + Number(opened) - Number(closes));
    const breaks = opened !== closes || previous === ",";
    const space = breaks ? `\n${"  ".repeat(depth)}` : previous === ":" ? " " : "";
    return { space, token, kind: kindOf(token, all[at + 1]) };
  });
}

/** @param {string} token @param {string | undefined} next */
function kindOf(token, next) {
  if (token.startsWith('"')) return next === ":" ? "key" : "string";
  return "{}[],:".includes(token) ? "mark" : "literal";
}

/** Indented, with hidden characters escaped. It means what `json` means. @param {string} json */
export const editable = (json) =>
  layOut(json)
    .map(({ space, token }) => space + escapeHidden(token))
    .join("");

/** The same tokens with no space between. Throws if `json` is not JSON. @param {string} json */
export function compact(json) {
  // Only for its verdict: without it, `1 2` would become `12`.
  JSON.parse(json);
  return tokens(json).join("");
}

/** Each value keeps the text that it was written as. Throws if `json` is not JSON. @param {string} json */
export function parse(json) {
  JSON.parse(json);
  const rest = tokens(json).reverse();
  /** @returns {JsonNode} */
  const read = () => {
    const raw = rest.pop() ?? "";
    if (raw.startsWith('"')) return { kind: "string", raw, text: JSON.parse(raw) };
    if (raw !== "{" && raw !== "[") return { kind: "literal", raw };
    /** @type {[string, JsonNode][]} */
    const members = [];
    while (rest.at(-1) !== "}" && rest.at(-1) !== "]") {
      const key = raw === "{" ? JSON.parse(rest.splice(-2)[1]) : String(members.length + 1);
      members.push([key, read()]);
      if (rest.at(-1) === ",") rest.pop();
    }
    rest.pop();
    return { kind: raw === "{" ? "object" : "array", members };
  };
  return read();
}

/** @param {JsonNode} node @returns {string} */
export function stringify(node) {
  if ("raw" in node) return node.raw;
  if (node.kind === "array") return `[${node.members.map(([, item]) => stringify(item))}]`;
  return `{${node.members.map(([key, value]) => `${JSON.stringify(key)}:${stringify(value)}`)}}`;
}

/** The arguments on one line, with texts as they read. @param {string} json */
export function oneLine(json, chars = 200) {
  /** @param {JsonNode} node @returns {string} */
  const flatten = (node) => {
    if (node.kind === "string") return `"${node.text.replace(/\r?\n/g, " ↵ ").replaceAll("\t", " ")}"`;
    if (node.kind === "literal") return node.raw;
    if (node.kind === "array") return `[${node.members.map(([, item]) => flatten(item)).join(", ")}]`;
    return `{${node.members.map(([key, value]) => `${key}: ${flatten(value)}`).join(", ")}}`;
  };
  let text = json;
  try {
    text = flatten(parse(json)).replace(/^\{(.*)\}$/s, "$1");
  } catch {
    // An imported call may hold anything.
  }
  return text.length > chars ? `${text.slice(0, chars).replace(/[\ud800-\udbff]$/, "")}…` : text;
}

/** All of the arguments: nothing is folded or scrolled away. @param {string} json */
export function jsonBlock(json) {
  const block = h("pre", { class: "code" });
  const laidOut = layOut(json);
  if (laidOut.length > MOST_COLOURED) {
    block.textContent = editable(json);
  } else {
    for (const { space, token, kind } of laidOut) block.append(space, h("span", { class: kind }, token));
  }
  return block;
}
