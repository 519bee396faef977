// The sign-in form: a pasted token, or the code flow of the auth file's OpenID Connect provider.

import { call, credentials, explain, keepTokens, kept, Refusal } from "./api.js";
import { byId, fill } from "./text/dom.js";

const form = byId("sign-in", HTMLFormElement);
const error = byId("sign-in-error", HTMLElement);
const signOn = byId("sign-on", HTMLButtonElement);
const [token, tenant] = [byId("token", HTMLInputElement), byId("tenant", HTMLInputElement)];
const redirect_uri = location.origin + location.pathname;

/** @param {string} why @param {boolean} isOpen The runner takes no tokens, so only the tenant is asked for. */
export function showSignIn(why, isOpen) {
  fill(error, why);
  byId("sign-in-title", HTMLElement).textContent = isOpen ? "Change tenant" : "Sign in";
  byId("token-field", HTMLElement).hidden = byId("tenant-hint", HTMLElement).hidden = isOpen;
  tenant.value = credentials.tenant;
  form.hidden = false;
  (isOpen ? tenant : token).focus();
  call("OfferSignIn", {}).then(
    ({ sign_on }) => {
      byId("sign-on-choice", HTMLElement).hidden = !sign_on;
      byId("continue", HTMLElement).classList.toggle("primary", !sign_on);
      if (sign_on && !token.value && document.activeElement === token) signOn.focus();
    },
    () => {},
  );
}

export function hideSignIn() {
  token.value = "";
  form.hidden = true;
}

/** @param {() => void} onToken */
export function listenForSignIn(onToken) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    kept.set("token", token.value.trim());
    setAddress(tenant.value.trim(), location.hash);
    onToken();
  });
  signOn.onclick = async () => {
    try {
      const { url, state, verifier } = await call("BeginSignIn", { redirect_uri });
      kept.set("sign-on", JSON.stringify({ state, verifier, tenant: tenant.value.trim(), hash: location.hash }));
      location.assign(url);
    } catch (failure) {
      fill(error, explain(failure));
    }
  };
}

/** If the provider has just sent the browser back, takes its code. Throws a `Refusal` that says why not. */
export async function finishSignOn() {
  const answer = new URLSearchParams(location.search);
  if (!answer.has("state")) return;
  const { state, verifier, tenant = "", hash = "" } = JSON.parse(kept.get("sign-on") || "{}");
  kept.set("sign-on", "");
  setAddress(tenant, hash);
  const refuse = (/** @type {string} */ message) => new Refusal({ status: 400, message });
  if (state !== answer.get("state")) throw refuse("That sign-in did not begin in this tab. Try again.");
  const code = answer.get("code");
  if (!code) throw refuse(`The provider refused: ${answer.get("error_description") ?? answer.get("error")}`);
  keepTokens(await call("FinishSignIn", { code, verifier, redirect_uri }));
}

/** @param {string} tenant @param {string} hash */
function setAddress(tenant, hash) {
  credentials.tenant = tenant;
  history.replaceState(null, "", location.pathname + (tenant && `?tenant=${encodeURIComponent(tenant)}`) + hash);
}
