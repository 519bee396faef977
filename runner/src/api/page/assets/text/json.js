// Arguments are handled as tokens of text and never as values, which would round long numbers.

import { escapeHidden, h } from "./dom.js";

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[{}[\],:]|[^ \t\r\n{}[\],:"]+|"/g;
/** Past this many, tokens get no element of their own. */
const MOST_COLOURED = 5000;
const PREVIEW_CHARS = 200;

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

/** The start of the arguments, for one line. @param {string} json */
export function preview(json) {
  const start = tokens(json.slice(0, PREVIEW_CHARS)).map((token, at, all) =>
    token === ":" || token === "," ? `${token} ` : all[at + 1] === ":" ? token.slice(1, -1) : token,
  );
  const text = start.join("").slice(1);
  return json.length > PREVIEW_CHARS ? `${text}…` : text.slice(0, -1);
}

/** All of the arguments: nothing is folded or scrolled away. @param {string} json */
export function argumentsBlock(json) {
  const block = h("pre", { class: "code" });
  const laidOut = layOut(json);
  if (laidOut.length > MOST_COLOURED) {
    block.textContent = editable(json);
  } else {
    for (const { space, token, kind } of laidOut) block.append(space, h("span", { class: kind }, token));
  }
  return block;
}
