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

/** Whether a character is a line break or a tab. @param {string} text @param {number} at */
const isLayout = (text, at) => text[at] === "\n" || text[at] === "\t" || text.startsWith("\r\n", at);

/** Arguments and previews: only line breaks and tabs act. @param {string} text */
export const exact = (text) => visible(text, (_, at) => text[at] === "\n" || text[at] === "\t");

/** What writing needs, each only where it belongs and once, so that none can carry hidden text. */
const ORTHOGRAPHY = new RegExp(
  [
    String.raw`\p{Zs}`,
    String.raw`(?<=[\p{L}\p{M}\p{Emoji}]|\p{Emoji}\ufe0f)(?<!\ufe0f\ufe0f)[\u200c\u200d](?=[\p{L}\p{M}\p{Emoji}\p{P}\s]|$)`,
    String.raw`(?<=\p{Emoji})[\ufe0e\ufe0f]`,
    String.raw`(?<=\p{Script=Han})[\u{e0100}-\u{e01ef}]`,
    String.raw`(?<=\p{L})\u00ad`,
    String.raw`(?<=[\p{Script=Thai}\p{Script=Lao}\p{Script=Khmer}\p{Script=Myanmar}])\u200b`,
    // The flags of England, Scotland and Wales.
    String.raw`(?<=\u{1f3f4}[\u{e0061}-\u{e007a}]{0,5})[\u{e0061}-\u{e007a}\u{e007f}]`,
  ].join("|"),
  "uy",
);
/** Marks and isolates. An override is never kept. */
const DIRECTION = /[\u061c\u200e\u200f\u202a-\u202c\u2066-\u2069]/u;

/** What people and models write, in any script. @param {string} text */
export function prose(text) {
  const isRightToLeft = /[\p{Script=Hebrew}\p{Script=Arabic}\p{Script=Thaana}]/u.test(text);
  return visible(text, (char, at) => {
    ORTHOGRAPHY.lastIndex = at;
    return isLayout(text, at) || ORTHOGRAPHY.test(text) || (isRightToLeft && DIRECTION.test(char));
  });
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

/** Shows why something failed, where it cannot be missed. @param {HTMLElement} note @param {string} text */
export function complain(note, text) {
  fill(note, text);
  note.scrollIntoView({ block: "nearest" });
}

/** Empty, and so hidden, until something fails. */
export const errorNote = () => h("p", { class: "note bad", role: "alert" });

/** @param {string} tone @param {Child[]} content */
export const note = (tone, ...content) => h("p", { class: `note ${tone}` }, h("span", {}, ...content));

/** A row of named values, less the empty ones. @param {[string, Child][]} pairs */
export function facts(pairs) {
  const shown = pairs.map(([name, value]) => value && h("div", {}, h("dt", {}, name), h("dd", {}, value)));
  return h("dl", { class: "facts" }, ...shown);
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

/** @param {string} id */
export const sessionLink = (id) => h("a", { href: linkTo("sessions", id) }, id);
