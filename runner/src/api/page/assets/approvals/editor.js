// A form for a JSON object, made from its schema. What is not touched keeps its exact text.

import { button, escapeHidden, fill, h } from "../text/dom.js";
import { compact, editable, parse, stringify } from "../text/json.js";

/** Larger values are edited as JSON. */
const MOST_MEMBERS = 60;
const DEEPEST = 3;
const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?$/;

/**
 * `read` gives a value's JSON, or nothing if it is left out. It throws what is wrong.
 * @typedef {{element: HTMLElement, read: () => string | undefined}} Control
 * @typedef {{root: Schema, path: string, depth: number}} Place
 */

/** It grows with its text. @param {string} text @param {number} least */
export function textArea(text, least = 1) {
  const input = h("textarea", { autocapitalize: "off", spellcheck: "false", dir: "auto" });
  const fit = () => {
    const lines = input.value.split("\n").reduce((sum, line) => sum + 1 + Math.floor(line.length / 80), 0);
    input.rows = Math.max(least, Math.min(20, lines));
  };
  input.value = text;
  input.addEventListener("input", fit);
  fit();
  return input;
}

/** @param {string} json May be a draft that is not JSON yet. @param {string} schemaJson @param {(draft: string) => void} onChange */
export function editor(json, schemaJson, onChange) {
  const root = JSON.parse(schemaJson || "{}");
  const [body, complaint] = [h("div"), h("span", { class: "hint", role: "alert" })];
  const toggle = button("Edit as JSON", "link", () => {
    try {
      show(read(), toggle.getAttribute("aria-pressed") === "false");
    } catch (error) {
      fill(complaint, error instanceof Error ? error.message : "");
    }
  });
  /** @type {Control} */
  let control;
  const read = () => control.read() ?? "{}";

  /** @param {string} text @param {boolean} asJson */
  function show(text, asJson) {
    const place = { root, path: "", depth: 0 };
    const node = attempt(() => parse(text));
    control = asJson || !node ? jsonControl(text, place) : controlFor(node, root, place);
    toggle.setAttribute("aria-pressed", String(control.element.matches("textarea")));
    fill(complaint);
    fill(body, control.element);
  }

  show(json, false);
  const save = () => {
    const text = control.element instanceof HTMLTextAreaElement ? control.element.value : attempt(read);
    if (text) onChange(text);
  };
  for (const type of ["input", "click"]) body.addEventListener(type, save);
  return { element: h("div", { class: "editor" }, body, h("div", { class: "label" }, complaint, toggle)), read };
}

/** @template T @param {() => T} work */
function attempt(work) {
  try {
    return work();
  } catch {
    return undefined;
  }
}

/** Follows a local `$ref`, and takes "this or null" as this. @param {Schema} schema @param {Schema} root @returns {Schema} */
function resolve(schema, root, hops = 0) {
  const path = schema?.$ref?.startsWith?.("#/") ? schema.$ref.slice(2).split("/") : undefined;
  const choices = [schema?.anyOf ?? schema?.oneOf ?? schema?.allOf ?? []].flat().filter((it) => it?.type !== "null");
  const target = path?.reduce((at, key) => Object(at)[key], root) ?? (choices.length === 1 ? choices[0] : undefined);
  return target && hops < 8 ? { ...resolve(target, root, hops + 1), ...schema } : Object(schema);
}

/** @param {JsonNode | undefined} node @param {Schema} given @param {Place} place @returns {Control} */
function controlFor(node, given, place) {
  const schema = resolve(given, place.root);
  const types = [schema.type ?? []].flat().filter((type) => type !== "null");
  const own =
    node?.kind === "literal" ? ({ true: "boolean", false: "boolean", null: "" }[node.raw] ?? "number") : node?.kind;
  const type = own || (types.length === 1 ? types[0] : "");
  const raw = node && stringify(node);
  const members = node && "members" in node ? node.members : undefined;
  const fits = members && members.length <= MOST_MEMBERS && place.depth < DEEPEST;
  if (Array.isArray(schema.enum) && schema.enum.every((it) => typeof it === "string")) {
    return choiceControl(raw, schema.enum, place);
  }
  if (type === "boolean") return choiceControl(raw, [true, false], place);
  if (type === "number" || type === "integer") return numberControl(raw, place);
  if (type === "string") return textControl(node, place);
  if (type === "object" && fits) return objectControl(members, schema, place);
  if (type === "array" && fits) return arrayControl(members, schema.items ?? {}, place);
  return jsonControl(raw ?? "", place);
}

/** @template {HTMLElement} E @param {E} input @param {Place} place */
function named(input, { path }) {
  input.setAttribute("aria-label", path || "The whole JSON");
  return input;
}

/** @param {string | undefined} raw @param {unknown[]} choices @param {Place} place @returns {Control} */
function choiceControl(raw, choices, place) {
  const current = raw === undefined ? "" : JSON.stringify(JSON.parse(raw));
  const values = new Set([current, ...choices.map((it) => JSON.stringify(it))]);
  const options = [...values].map((value) => h("option", { value }, value ? String(JSON.parse(value)) : "Not set"));
  const element = named(h("select", {}, ...options), place);
  return { element, read: () => (element.value === current ? raw : element.value) };
}

/** @param {string | undefined} raw @param {Place} place @returns {Control} */
function numberControl(raw, place) {
  const element = named(h("input", { spellcheck: "false" }), place);
  element.value = raw === "null" ? "" : (raw ?? "");
  const read = () => {
    const text = element.value.trim();
    if (!text && (raw ?? "null") === "null") return raw;
    if (!NUMBER.test(text)) throw new Error(`${place.path} must be a number, such as 12 or 12.50.`);
    return text;
  };
  return { element, read };
}

/** @param {JsonNode | undefined} node @param {Place} place @returns {Control} */
function textControl(node, place) {
  const text = node?.kind === "string" ? node.text : "";
  // A browser's text field turns every line break into one of a kind.
  const lineBreak = text.includes("\r\n") && !/(?<!\r)\n/.test(text) ? "\r\n" : "\n";
  const shown = text.replaceAll(lineBreak, "\n");
  const bare = shown.replace(/[\n\t]/g, "");
  if (node && escapeHidden(bare) !== bare) return jsonControl(stringify(node), place);
  const element = named(textArea(shown), place);
  const read = () =>
    element.value === shown ? node && stringify(node) : JSON.stringify(element.value.replaceAll("\n", lineBreak));
  return { element, read };
}

/** @param {string} text @param {Place} place @returns {Control} */
function jsonControl(text, place) {
  const shown = attempt(() => editable(compact(text))) ?? text;
  const element = named(textArea(shown), place);
  element.placeholder = "JSON";
  element.dir = "ltr";
  const read = () => {
    if (!element.value.trim() && !text) return undefined;
    try {
      return stringify(parse(element.value === shown ? text : element.value));
    } catch (error) {
      throw new Error(`${place.path || "That"} is not JSON: ${error instanceof Error ? error.message : ""}`);
    }
  };
  return { element, read };
}

/** @param {Place} place @param {string} key */
const below = ({ root, path, depth }, key) => ({ root, path: path ? `${path} ${key}` : key, depth: depth + 1 });

/** A control under its name. @param {string} name @param {Control} control @param {string} hint @param {boolean} isRemovable */
function row(name, control, hint, isRemovable) {
  let isOut = false;
  const remove = button("Leave out", "link", () => {
    isOut = control.element.hidden = !isOut;
    remove.textContent = isOut ? "Put back" : "Leave out";
    element.classList.toggle("left-out", isOut);
  });
  const about = hint && h("p", { class: "hint" }, hint.replace(/\s+/g, " ").slice(0, 300));
  const element = h(
    "div",
    { class: "member" },
    h("div", { class: "label" }, h("b", {}, name), isRemovable && remove),
    control.element,
    about,
  );
  return { element, read: () => (isOut ? undefined : control.read()) };
}

/** @param {[string, JsonNode][]} members @param {Schema} schema @param {Place} place @returns {Control} */
function objectControl(members, schema, place) {
  const [given, declared] = [new Map(members), new Map(Object.entries(schema.properties ?? {}))];
  const keys = [...new Set([...given.keys(), ...[...declared.keys()].slice(0, MOST_MEMBERS)])];
  const rows = keys.map((key) => {
    const own = declared.get(key) ?? {};
    const isOptional = !(Array.isArray(schema.required) && schema.required.includes(key));
    const hint =
      String(resolve(own, place.root).description ?? "") || (given.has(key) || !isOptional ? "" : "Optional");
    return { key, ...row(key, controlFor(given.get(key), own, below(place, key)), hint, isOptional && given.has(key)) };
  });
  const read = () => {
    const values = rows
      .map(({ key, read }) => [JSON.stringify(key), read()])
      .filter(([, value]) => value !== undefined);
    return `{${values.map((pair) => pair.join(":"))}}`;
  };
  return { element: h("div", { class: "members" }, ...rows.map((it) => it.element)), read };
}

/** @param {[string, JsonNode][]} items @param {Schema} schema @param {Place} place @returns {Control} */
function arrayControl(items, schema, place) {
  /** @type {Control[]} */
  const rows = [];
  const more = button("Add an item", "link", () =>
    add(resolve(schema, place.root).type === "object" ? parse("{}") : undefined),
  );
  const element = h("div", { class: "members" }, more);
  /** @param {JsonNode | undefined} item */
  function add(item) {
    const number = String(rows.length + 1);
    const added = row(number, controlFor(item, schema, below(place, number)), "", true);
    rows.push(added);
    more.before(added.element);
  }
  for (const [, item] of items) add(item);
  return { element, read: () => `[${rows.map((it) => it.read()).filter((value) => value !== undefined)}]` };
}
