// Tables, and the frame of a view that filters one and pages through it.

import { explain } from "../api.js";
import { button, errorNote, fill, h, note } from "../text/dom.js";

/** A page may be empty and still have a successor. After this many such, the reader says whether to go on. */
const EMPTY_PAGES = 10;

/** @template T @typedef {[string, (item: T) => Child | Child[], string?]} Column Its heading, its cell, and a style. */

/** On a phone each row is a card, whose cells are named by `data-name`. @template T @param {Column<T>[]} columns */
export function table(columns) {
  const body = h("tbody");
  const headings = columns.map(([name, , style = ""]) => h("th", { class: style, scope: "col" }, name));
  const element = h("table", { class: "list", hidden: "" }, h("thead", {}, h("tr", {}, ...headings)), body);
  const add = (/** @type {T[]} */ items) => {
    for (const item of items) {
      const cells = columns.map(([name, cell, style = ""]) =>
        h("td", { class: style, "data-name": name }, ...[cell(item)].flat()),
      );
      body.append(h("tr", {}, ...cells));
    }
    element.hidden = !body.children.length;
  };
  return { element, add };
}

/** @typedef {{name: string, label: string, choices?: [string, string][], type?: string, example?: string}} Filter */

/** The filters live in the address, so that a list can be linked to and come back to. @param {Filter[]} filters @param {URLSearchParams} query @param {() => void} onChange */
export function filterForm(filters, query, onChange) {
  const form = h("form", { class: "filters", "aria-label": "Filters" });
  for (const { name, label, choices, type = "search", example = "Any" } of filters) {
    const input = choices
      ? h("select", {}, ...choices.map(([value, text]) => h("option", { value }, text)))
      : h("input", { type, placeholder: example, spellcheck: "false", autocapitalize: "off" });
    if (query.has(name)) input.value = query.get(name) ?? "";
    input.onchange = () => {
      if (input.value.trim()) query.set(name, input.value.trim());
      else query.delete(name);
      history.replaceState(null, "", `${location.hash.split("?")[0]}?${query}`.replace(/\?$/, ""));
      onChange();
    };
    form.append(h("label", { class: "field" }, h("span", { class: "hint" }, label), input));
  }
  form.append(h("button", {}, "Refresh"));
  form.onsubmit = (event) => {
    event.preventDefault();
    onChange();
  };
  return form;
}

/** @param {string} title @param {string} about @param {Child[]} content */
export const page = (title, about, ...content) =>
  h(
    "article",
    { class: "wide-view" },
    h("div", { class: "title" }, h("h1", {}, title)),
    h("p", { class: "muted" }, about),
    ...content,
  );

/**
 * @template T
 * @param {Visit} visit
 * @param {{title: string, about: string, filters: Filter[], columns: Column<T>[],
 *   load: (paging: object) => Promise<[T[], {next_page_token: string, incomplete?: boolean}]>}} list
 */
export function listView({ query, signal }, { title, about, filters, columns, load }) {
  const [results, status, error] = [h("div"), h("div", { role: "status" }), errorNote()];
  const more = button("Show more", "quiet wide", () => void loadMore());
  let current = { rows: table(columns), page_token: "" };

  function reload() {
    current = { rows: table(columns), page_token: "" };
    void loadMore();
  }

  async function loadMore() {
    const listing = current;
    more.disabled = true;
    try {
      for (let pages = 0, found = 0; pages < EMPTY_PAGES && !found && (!pages || listing.page_token); pages++) {
        const [items, { next_page_token, incomplete }] = await load({ page_size: 50, page_token: listing.page_token });
        if (listing !== current || signal.aborted) return;
        [listing.page_token, found] = [next_page_token, items.length];
        listing.rows.add(items);
        const none =
          !listing.page_token &&
          listing.rows.element.hidden &&
          (query.size ? "Nothing matches." : "There are none yet.");
        const indexing =
          incomplete && note("warn", "The store is still indexing older sessions, so some may be missing.");
        fill(status, none && h("p", { class: "no-rows" }, none), indexing);
      }
      fill(error);
    } catch (failure) {
      if (listing !== current) return;
      fill(status);
      fill(error, `Cannot list them: ${failure instanceof SyntaxError ? failure.message : explain(failure)}`);
    }
    if (!results.contains(listing.rows.element)) fill(results, listing.rows.element);
    [more.hidden, more.disabled] = [!listing.page_token, false];
  }

  more.hidden = true;
  reload();
  return page(title, about, filterForm(filters, query, reload), error, results, status, more);
}
