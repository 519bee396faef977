// Elements from text. Every string that is shown passes through here, and stays text.

/** Characters that act, reorder or draw nothing, and spaces that only look like one. */
const HIDDEN = /[\p{C}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}\u2800]|[^\P{Zs} ]/gu;
/** Past this many in one text, escapes are no longer highlighted. */
const MOST_MARKS = 1000;
const FOLD_CHARS = 1500;

/** The escapes are JSON's, so they mean the same inside a JSON string. @param {string} char */
const escapeChar = (char) =>
  char
    .split("")
    .map((unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`)
    .join("");

/** @param {string} text */
export const escapeHidden = (text) => text.replace(HIDDEN, escapeChar);

/**
 * @param {string} text
 * @param {(char: string, at: number) => boolean} keep
 */
function visible(text, keep = () => false) {
  const fragment = document.createDocumentFragment();
  let [plain, from, marks] = ["", 0, 0];
  for (const { 0: char, index } of text.matchAll(HIDDEN)) {
    if (keep(char, index)) continue;
    plain += text.slice(from, index);
    from = index + char.length;
    if (marks++ < MOST_MARKS) {
      fragment.append(plain, h("mark", { title: "A hidden character" }, escapeChar(char)));
      plain = "";
    } else {
      plain += escapeChar(char);
    }
  }
  fragment.append(plain + text.slice(from));
  return fragment;
}

/** Text with its line breaks, tabs and emoji. @param {string} text */
export function prose(text) {
  return visible(
    text,
    (char, at) =>
      char === "\n" ||
      char === "\t" ||
      (char === "\r" && text[at + 1] === "\n") ||
      (char === "\ufe0f" && /\p{So}$/u.test(text.slice(Math.max(0, at - 2), at))),
  );
}

/**
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag
 * @param {Record<string, string>} attributes
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  fill(element, ...children);
  return element;
}

/** @param {Element} element @param {Child[]} children */
export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children) {
    if (child) element.append(typeof child === "string" ? visible(child) : child);
  }
}

/**
 * @param {string} label
 * @param {string} style
 * @param {(event: MouseEvent) => void} onClick
 * @param {string} key Its shortcut.
 */
export function button(label, style, onClick, key = "") {
  const element = h("button", { type: "button", class: style }, label);
  element.addEventListener("click", onClick);
  return key ? withKey(element, key) : element;
}

/** @template {HTMLElement} E @param {E} element @param {string} key */
export function withKey(element, key) {
  element.setAttribute("aria-keyshortcuts", key);
  element.append(h("kbd", { "aria-hidden": "true" }, key));
  return element;
}

/** The start of a long text, and a button for the rest. @param {string} text @param {string} style */
export function folded(text, style) {
  const element = h("div", { class: `text ${style}` });
  const unfold = () => fill(element, prose(text));
  if (text.length <= FOLD_CHARS) {
    unfold();
  } else {
    const rest = button(`Show all ${text.length.toLocaleString("en")} characters`, "link", unfold);
    fill(element, prose(text.slice(0, FOLD_CHARS)), "… ", rest);
  }
  return element;
}

/** @param {string} label @param {string} tone */
export const badge = (label, tone = "") => h("span", { class: `badge ${tone}` }, label);

/** @template {HTMLElement} E @param {string} id @param {new () => E} type @returns {E} */
export function byId(id, type) {
  const element = document.getElementById(id);
  if (element instanceof type) return element;
  throw new Error(`the page has no #${id}`);
}

/** @param {"approvals" | "sessions"} kind @param {string} id */
export const linkTo = (kind, id) => `#/${kind}/${encodeURIComponent(id)}`;
