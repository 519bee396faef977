// Keyboard shortcuts. No single key decides anything, and a held key does nothing.

import { byId } from "./text/dom.js";

/** @param {(step: 1 | -1) => void} move */
export function listenForKeys(move) {
  const help = byId("keys", HTMLDialogElement);
  const view = byId("view", HTMLElement);
  const filter = byId("filter", HTMLInputElement);
  byId("show-keys", HTMLButtonElement).onclick = () => help.showModal();
  byId("close-keys", HTMLButtonElement).onclick = () => help.close();
  /** The button to which a shortcut gave the focus. @type {HTMLElement | undefined} */
  let confirming;
  /** @type {Map<string, () => unknown>} */
  const actions = new Map([
    ["j", () => move(1)],
    ["k", () => move(-1)],
    ["/", () => (filter.offsetParent ? filter : view.querySelector("input"))?.select()],
    ...[...document.querySelectorAll("#tabs a")].map(
      (tab, at) => /** @type {const} */ ([`${at + 1}`, () => tab instanceof HTMLElement && !tab.hidden && tab.click()]),
    ),
    ["?", () => help.showModal()],
  ]);

  document.addEventListener("keydown", (event) => {
    const { key, target } = event;
    if (target === filter && (key === "Enter" || key === "Escape") && !event.isComposing) {
      filter.blur();
      if (key === "Enter") byId("rows", HTMLElement).querySelector("a")?.click();
      return;
    }
    if (!(target instanceof HTMLElement)) return;
    // Only Enter confirms: the space in a stray "a word" would press the button too.
    const backsOut = confirming === target && !["Enter", "Tab", "Shift"].includes(key);
    if (key !== "Enter") confirming = undefined;
    if (backsOut || (key === "Escape" && target.matches("[data-swallows-keys], .composer *, .filters *")))
      view.focus({ preventScroll: true });
    if (target.matches("textarea, select, input:not([type=checkbox]), [data-swallows-keys]")) return;
    if (event.repeat && (key === "Enter" || (key === " " && target.matches("button")))) event.preventDefault();
    if (event.repeat || event.ctrlKey || event.metaKey || event.altKey || target.closest("dialog, form")) return;

    const control = /^[a-z]$/.test(key) && document.querySelector(`main [aria-keyshortcuts="${key}"]`);
    if (actions.has(key)) {
      actions.get(key)?.();
    } else if (control instanceof HTMLElement) {
      confirming = "confirm" in control.dataset ? control : undefined;
      if (confirming) confirming.focus();
      else control.click();
    } else {
      return;
    }
    event.preventDefault();
  });
}
