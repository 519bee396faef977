// Signing in, and choosing what to show from the address's hash.

import { call, credentials, explain, isTransient, pause } from "./api.js";
import { ApprovalView } from "./approval.js";
import { byId, fill, h, linkTo } from "./dom.js";
import { Inbox, setConnection } from "./inbox.js";
import { listenForKeys } from "./keys.js";
import { sessionView } from "./session.js";
import { setClock, tick } from "./words.js";

const view = byId("view", HTMLElement);
const desk = byId("desk", HTMLElement);
const account = byId("account", HTMLButtonElement);
const signIn = byId("sign-in", HTMLFormElement);
const tokenField = byId("token-field", HTMLElement);
const [token, tenant] = [byId("token", HTMLInputElement), byId("tenant", HTMLInputElement)];

/** @type {{identity: Identity, inbox: Inbox} | undefined} */
let signedIn;
let visit = new AbortController();
let showing = new AbortController();

async function enter() {
  visit.abort();
  const { signal } = (visit = new AbortController());
  while (!signal.aborted) {
    try {
      const identity = await call("Identify", {});
      if (!signal.aborted) openDesk(identity, signal);
      return;
    } catch (error) {
      if (signal.aborted) return;
      if (!isTransient(error)) return askToSignIn(explain(error), tokenField.hidden === true);
      setConnection("Reconnecting", "warn");
      await pause(2000);
    }
  }
}

/** @param {Identity} identity @param {AbortSignal} signal */
function openDesk(identity, signal) {
  setClock(identity.now);
  const inbox = new Inbox(signal);
  signedIn = { identity, inbox };
  // Only on arrival: later, nothing but the reader changes what is shown.
  inbox.onDrawn = () => {
    const [first] = inbox.matching();
    const isIdle = !location.hash && !desk.querySelector("input:focus");
    if (first && isIdle && matchMedia("(min-width: 800px)").matches) {
      location.replace(linkTo("approvals", first.id));
    }
    if (first) inbox.onDrawn = () => {};
  };
  const who = h(
    "span",
    { class: "clip hint" },
    identity.open ? identity.tenant : `${identity.name} · ${identity.tenant}`,
  );
  fill(account, who, identity.open ? "Change tenant" : "Sign out");
  token.value = "";
  signIn.hidden = true;
  desk.hidden = account.hidden = false;
  route();
}

/** Leaves nothing of the tenant's on the page. @param {string} why @param {boolean} isOpen */
function askToSignIn(why, isOpen = false) {
  fill(byId("sign-in-error", HTMLElement), why);
  visit.abort();
  showing.abort();
  signedIn = undefined;
  credentials.setToken("");
  for (const element of [view, byId("rows", HTMLElement)]) fill(element);
  setConnection("", "");
  document.title = "Fermata";
  byId("sign-in-title", HTMLElement).textContent = isOpen ? "Change tenant" : "Sign in";
  tokenField.hidden = byId("tenant-hint", HTMLElement).hidden = isOpen;
  tenant.value = credentials.tenant;
  desk.hidden = account.hidden = true;
  signIn.hidden = false;
  (isOpen ? tenant : token).focus();
}

function route() {
  if (!signedIn) return;
  const { identity, inbox } = signedIn;
  const { kind, id } = readHash();
  showing.abort();
  showing = new AbortController();
  desk.classList.toggle("reading", id !== "");
  inbox.select(kind === "approvals" ? id : "");
  const back = h("a", { class: "back", href: "#/" }, "← Inbox");
  if (kind === "approvals") {
    const approval = new ApprovalView(id, inbox.get(id), identity, showing.signal, () => move(1));
    inbox.onApproval = (news) => showing.signal.aborted || approval.learn(news);
    fill(view, back, approval.element);
  } else {
    inbox.onApproval = () => {};
    fill(view, id && back, id ? sessionView(id, showing.signal) : welcome());
  }
  view.scrollTop = 0;
  if (id && document.activeElement?.id !== "filter") view.focus({ preventScroll: true });
}

function readHash() {
  const [, kind = "", encoded = ""] = /^#\/(approvals|sessions)\/(.+)$/.exec(location.hash) ?? [];
  try {
    return { kind, id: decodeURIComponent(encoded) };
  } catch {
    return { kind, id: encoded };
  }
}

function welcome() {
  const content = document.importNode(byId("welcome", HTMLTemplateElement).content, true);
  const input = content.querySelector("input");
  content.querySelector("form")?.addEventListener("submit", (event) => {
    event.preventDefault();
    location.hash = linkTo("sessions", input?.value.trim() ?? "");
  });
  return content;
}

/** @param {1 | -1} step */
function move(step) {
  if (!signedIn) return;
  const next = signedIn.inbox.neighbour(step);
  if (next) location.hash = linkTo("approvals", next.id);
  else if (!signedIn.inbox.matching().length) location.hash = "#/";
}

signIn.addEventListener("submit", (event) => {
  event.preventDefault();
  credentials.setToken(token.value.trim());
  credentials.tenant = tenant.value.trim();
  const address = new URL(location.href);
  address.search = credentials.tenant && `tenant=${encodeURIComponent(credentials.tenant)}`;
  history.replaceState(null, "", address);
  void enter();
});
account.onclick = () => askToSignIn("", signedIn?.identity.open);
credentials.onRefused = (why) => visit.signal.aborted || askToSignIn(why);
addEventListener("hashchange", route);
listenForKeys(move);
setInterval(tick, 1000);
void enter();
