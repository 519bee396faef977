// Texts of several lines, and diffs. A line that wraps is indented, so that it never passes for two.

import { exact, h } from "./dom.js";

/** Past this many, lines get no element of their own. */
const MOST_LINES = 5000;

/** @param {string} text */
const isDiff = (text) => /^@@ -\d+(,\d+)? \+\d+(,\d+)? @@/m.test(text);

/** @param {string} text */
const linesOf = (text) => text.split(/(?<!\r)\n/.test(text) ? "\n" : "\r\n");

/** @param {string} style @param {[string, string][]} lines Each with its own style. */
function block(style, lines) {
  const element = h("pre", { class: `code lines ${style}` });
  if (lines.length > MOST_LINES) element.append(exact(lines.map(([, text]) => text).join("\n")));
  else for (const [kind, text] of lines) element.append(h("span", { class: kind }, exact(text)));
  return element;
}

/** All of a text: in colours if it is a unified diff, and otherwise with its lines numbered. @param {string} text */
export function textBlock(text) {
  const lines = linesOf(text);
  if (lines.length > 1 && !lines.at(-1)) lines.pop();
  if (!isDiff(text))
    return block(
      lines.length > 1 ? "numbered" : "",
      lines.map((line) => ["", line]),
    );
  let inHunk = false;
  return block(
    "diff",
    lines.map((line) => {
      inHunk = line.startsWith("@@") || (inHunk && /^([-+ \\]|$)/.test(line));
      // Only a diff's own headings are dimmed, or one such line could hide a whole script.
      if (!inHunk || line.startsWith("@@"))
        return [/^(@@|diff --git|index|---|\+\+\+) /.test(line) ? "about" : "", line];
      return [line.startsWith("+") ? "added" : line.startsWith("-") ? "removed" : "", line];
    }),
  );
}

/** A text and its replacement. The lines that they share at either end stand once. @param {string} before @param {string} after */
export function replacement(before, after) {
  const [old, now] = [before, after].map((text) => (text ? text.split("\n") : []));
  const most = Math.min(old.length, now.length);
  let [start, end] = [0, 0];
  while (start < most && old[start] === now[start]) start++;
  while (start + end < most && old.at(-1 - end) === now.at(-1 - end)) end++;
  /** @param {string} kind @param {string} sign @param {string[]} lines @returns {[string, string][]} */
  const marked = (kind, sign, lines) => lines.map((line) => [kind, sign + line]);
  return block("diff", [
    ...marked("", " ", old.slice(0, start)),
    ...marked("removed", "-", old.slice(start, old.length - end)),
    ...marked("added", "+", now.slice(start, now.length - end)),
    ...marked("", " ", old.slice(old.length - end)),
  ]);
}
