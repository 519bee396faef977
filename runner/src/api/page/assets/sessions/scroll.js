// Keeps the reader's place while a timeline grows at either end.

import { byId } from "../text/dom.js";

const NEAR_PX = 24;
const view = byId("view", HTMLElement);

/** Stays at the end of `content` until the reader scrolls up or opens something, and again once they are back. */
export class Follower {
  isOn = true;

  /** @param {HTMLElement} content @param {AbortSignal} signal */
  constructor(content, signal) {
    let top = 0;
    const onScroll = () => {
      const isAtEnd = view.scrollHeight - view.clientHeight - view.scrollTop < NEAR_PX;
      if (isAtEnd || view.scrollTop < top) this.isOn = isAtEnd;
      top = view.scrollTop;
    };
    const observer = new ResizeObserver(() => {
      // A scroll's event may still be on its way.
      if (view.scrollTop < top) onScroll();
      if (this.isOn) view.scrollTop = view.scrollHeight;
      top = view.scrollTop;
    });
    observer.observe(content);
    signal.addEventListener("abort", () => observer.disconnect());
    view.addEventListener("scroll", onScroll, { signal });
    content.addEventListener("click", ({ target }) => {
      if (target instanceof Element && target.closest(".feed :is(button, summary), .approval .link")) this.isOn = false;
    });
  }

  toEnd() {
    this.isOn = true;
    view.scrollTop = view.scrollHeight;
  }

  toStart() {
    this.isOn = false;
    view.scrollTop = 0;
  }
}

/** Makes a change, after which the first entry in sight is where it was. @param {HTMLElement} timeline @param {() => void} change */
export function keepingPlace(timeline, change) {
  const entries = () => [...timeline.querySelectorAll("li")].filter((entry) => entry.dataset.key);
  const inSight = entries().filter((entry) => entry.getBoundingClientRect().bottom > view.getBoundingClientRect().top);
  // A call at the very start may move up, to the turn that made it.
  const anchor = inSight.slice(0, 3).find((entry) => !entry.matches(".call")) ?? inSight[0];
  const before = anchor?.getBoundingClientRect().top;
  change();
  const again = entries().find((entry) => entry.dataset.key === anchor?.dataset.key);
  if (again) view.scrollTop += again.getBoundingClientRect().top - before;
}
