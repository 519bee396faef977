// Enters the console, and chooses what to show from the address's hash.

import { call, credentials, explain, isTransient, kept, pause } from "./api.js";
import { approvalView } from "./approvals/approval.js";
import { Inbox } from "./approvals/inbox.js";
import { setStream, watchHealth } from "./health.js";
import { listenForKeys } from "./keys.js";
import { agentsView } from "./lists/agents.js";
import { decisionsView, runsView, sessionsView } from "./lists/history.js";
import { usageView } from "./lists/usage.js";
import { chatView } from "./sessions/composer.js";
import { sessionView } from "./sessions/session.js";
import { finishSignOn, hideSignIn, listenForSignIn, showSignIn } from "./sign-in.js";
import { byId, fill, h, linkTo } from "./text/dom.js";
import { forgetMarkdown } from "./text/markdown.js";
import { setClock, tick } from "./text/words.js";

const [view, desk, tabs] = ["view", "desk", "tabs"].map((id) => byId(id, HTMLElement));
const account = byId("account", HTMLButtonElement);

/** @type {Map<string, (visit: Visit) => HTMLElement>} */
const VIEWS = new Map([
  ["sessions", sessionsView],
  ["runs", runsView],
  ["decisions", decisionsView],
  ["agents", agentsView],
  ["usage", usageView],
  ["chat", chatView],
]);

/** @type {{identity: Identity, inbox: Inbox} | undefined} */
let signedIn;
let stay = new AbortController();
let showing = new AbortController();

async function enter() {
  stay.abort();
  const { signal } = (stay = new AbortController());
  while (!signal.aborted) {
    try {
      const identity = await call("Identify", {}, 10_000);
      if (!signal.aborted) openDesk(identity, signal);
      return;
    } catch (error) {
      if (signal.aborted) return;
      if (!isTransient(error)) return leave(explain(error), byId("token-field", HTMLElement).hidden === true);
      setStream("Reconnecting");
      await pause(2000);
    }
  }
}

/** @param {Identity} identity @param {AbortSignal} signal */
function openDesk(identity, signal) {
  setClock(identity.now);
  const inbox = new Inbox(signal);
  signedIn = { identity, inbox };
  void watchHealth(signal);
  // Only on arrival: later, nothing but the reader changes what is shown.
  inbox.onDrawn = () => {
    const [first] = inbox.matching();
    const isIdle = !location.hash && !desk.querySelector("input:focus");
    if (first && isIdle && matchMedia("(min-width: 800px)").matches) {
      location.replace(linkTo("approvals", first.id));
    }
    if (first) inbox.onDrawn = () => {};
  };
  const who = identity.open ? identity.tenant : `${identity.name} · ${identity.tenant}`;
  fill(account, h("span", { class: "clip hint" }, who), identity.open ? "Change tenant" : "Sign out");
  byId("chat-tab", HTMLElement).hidden = !identity.roles.includes("caller");
  hideSignIn();
  desk.hidden = account.hidden = tabs.hidden = false;
  route();
}

/** Leaves nothing of the tenant's on the page. @param {string} why @param {boolean} isOpen */
function leave(why, isOpen = false) {
  stay.abort();
  showing.abort();
  signedIn = undefined;
  // Someone whose sign-on has merely run out comes back to what they were typing.
  if (why.includes("expired")) for (const key of ["token", "renewal"]) kept.set(key, "");
  else kept.clear();
  forgetMarkdown();
  for (const element of [view, byId("rows", HTMLElement)]) fill(element);
  setStream("");
  document.title = "Fermata";
  desk.hidden = account.hidden = tabs.hidden = true;
  showSignIn(why, isOpen);
}

function route() {
  if (!signedIn) return;
  const { identity, inbox } = signedIn;
  const { kind, id, query } = readHash();
  showing.abort();
  showing = new AbortController();
  const visit = { identity, query, signal: showing.signal };
  const list = VIEWS.get(kind);
  desk.className = list ? "desk alone" : id ? "desk reading" : "desk";
  for (const tab of tabs.querySelectorAll("a")) {
    if (tab.hash === `#/${list ? kind : ""}`) tab.setAttribute("aria-current", "page");
    else tab.removeAttribute("aria-current");
  }
  tabs.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest", inline: "nearest" });
  inbox.select(list ? "" : id);
  inbox.onApproval = () => {};
  view.scrollTop = 0;
  if (list) {
    fill(view, kind === "sessions" && id ? sessionView(id, visit) : list(visit));
  } else if (id) {
    const { element, learn } = approvalView(id, inbox.get(id), visit, () => move(1));
    inbox.onApproval = learn;
    fill(view, h("a", { class: "back", href: "#/" }, "← Inbox"), element);
  } else {
    fill(view, document.importNode(byId("welcome", HTMLTemplateElement).content, true));
    if (!identity.roles.includes("caller")) view.querySelector(".try")?.remove();
  }
  const target = view.querySelector("[data-first]") ?? view;
  if ((id || list) && target instanceof HTMLElement && document.activeElement?.id !== "filter") {
    target.focus({ preventScroll: true });
  }
}

function readHash() {
  const [, kind = "", encoded = "", search = ""] = /^#\/(\w+)(?:\/([^?]+))?(?:\?(.*))?$/.exec(location.hash) ?? [];
  const query = new URLSearchParams(search);
  try {
    return { kind, id: decodeURIComponent(encoded), query };
  } catch {
    return { kind, id: encoded, query };
  }
}

/** @param {1 | -1} step */
function move(step) {
  if (!signedIn) return;
  const next = signedIn.inbox.neighbour(step);
  if (next) location.hash = linkTo("approvals", next.id);
  else if (!signedIn.inbox.matching().length) location.hash = "#/";
}

listenForSignIn(() => void enter());
account.onclick = () => leave("", signedIn?.identity.open);
byId("skip", HTMLElement).onclick = () => view.focus();
credentials.onRefused = (why) => stay.signal.aborted || leave(why);
addEventListener("hashchange", route);
listenForKeys(move);
setInterval(tick, 1000);
finishSignOn().then(enter, (error) => leave(explain(error)));
