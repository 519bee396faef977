// Signing in through `oidc-provider`, a certified OpenID Connect provider, on loopback.

import assert from "node:assert/strict";
import { generateKeyPairSync } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import Provider from "oidc-provider";
import { inspect, origins, person, press, see, url, visit } from "../browser.js";

const issuer = process.argv[4];
/** @type {Record<string, string[]>} */
const GROUPS = { ada: ["finance"], bo: ["finance"], eve: ["sales"] };
const SECRET = "s3cret: +/&=";

/** @param {string} kid */
const newKey = (kid) => ({
  ...generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" }),
  kid,
});

let lifetime = 3600;

/** @param {string} kid Of its only key. */
function provider(kid) {
  const grant_types = ["authorization_code", "refresh_token"];
  return new Provider(issuer, {
    jwks: { keys: [newKey(kid)] },
    clients: [
      { client_id: "console", client_secret: SECRET, redirect_uris: [url], grant_types },
      { client_id: "jobs", client_secret: SECRET, grant_types: ["client_credentials"], response_types: [] },
    ],
    cookies: { keys: ["only for this test"] },
    claims: { email: ["email", "email_verified"], groups: ["groups"] },
    conformIdTokenClaims: false,
    pkce: { required: () => true },
    issueRefreshToken: () => true,
    ttl: { IdToken: () => lifetime, ClientCredentials: () => lifetime },
    findAccount: (_, sub) => ({
      accountId: sub,
      claims: () => ({ sub, email: `${sub}@example.com`, email_verified: true, groups: GROUPS[sub] }),
    }),
    extraTokenClaims: (_, token) => (token.kind === "ClientCredentials" ? { groups: ["finance"] } : undefined),
    features: {
      devInteractions: { enabled: false },
      clientCredentials: { enabled: true },
      resourceIndicators: {
        getResourceServerInfo: (_, audience) => ({ audience, scope: "", accessTokenFormat: "jwt" }),
      },
    },
  });
}

/** The provider leaves its login form to whoever runs it. @param {Provider} provider @param {import("node:http").IncomingMessage} request @param {import("node:http").ServerResponse} response */
async function serve(provider, request, response) {
  const { pathname, searchParams } = new URL(request.url ?? "", issuer);
  if (!pathname.startsWith("/interaction/")) return provider.callback()(request, response);
  const accountId = searchParams.get("login");
  if (!accountId) return response.setHeader("content-type", "text/html").end("<form><input name=login><button>Log in");
  const grant = new provider.Grant({ accountId, clientId: "console" });
  grant.addOIDCScope("openid profile email groups");
  return provider.interactionFinished(request, response, {
    login: { accountId },
    consent: { grantId: await grant.save() },
  });
}

/** @param {string} name */
async function signOn(name, hash = "") {
  const page = await visit(await person(), hash);
  await see(page, "#sign-on");
  if (name === "ada") await inspect(page, "sign-on");
  const finishing = page.waitForRequest("**/FinishSignIn");
  await press(page, "Sign in with your organisation");
  await page.fill("[name=login]", name);
  await press(page, "Log in");
  return { page, proof: (await finishing).postDataJSON() };
}

/** @param {string} route @param {object} body @param {string} token */
async function post(route, body, token = "") {
  const headers = { "content-type": "application/json", authorization: `Bearer ${token}` };
  const response = await fetch(url + route, { method: "POST", headers, body: JSON.stringify(body) });
  return `${response.status} ${await response.text()}`;
}

/** @param {string} resource */
async function askAsAProgram(resource) {
  const authorization = `Basic ${btoa(`jobs:${encodeURIComponent(SECRET)}`)}`;
  const body = new URLSearchParams({ grant_type: "client_credentials", resource });
  const { access_token } = await (
    await fetch(`${issuer}/token`, { method: "POST", headers: { authorization }, body })
  ).json();
  return post("fermata.v1.RunnerService/ListApprovals", {}, access_token);
}

export async function signingOn() {
  let current = provider("first");
  const server = createServer((request, response) => void serve(current, request, response));
  await once(server.listen(Number(new URL(issuer).port), "127.0.0.1").unref(), "listening");
  origins.push(issuer);

  const ada = await signOn("ada", "#/sessions/pair");
  await see(ada.page, "#account", "ada@example.com");
  assert.equal(ada.page.url(), `${url}#/sessions/pair`);
  await see(ada.page, ".armed");
  await press(ada.page, "Approve");
  await see(ada.page, ".quorum", "1 of 2");
  assert.match(await post("page/FinishSignIn", ada.proof), /^401 .*invalid_grant/);

  const eve = await signOn("eve");
  await see(eve.page, "#sign-in [role=alert]", "no grant gives");
  await eve.page.goto(`${url}?code=${ada.proof.code}&state=another`);
  await see(eve.page, "#sign-in [role=alert]", "did not begin in this tab");

  assert.match(await askAsAProgram("https://fermata.example"), /^200 /);
  assert.match(await askAsAProgram("https://another.example"), /^401 .*audience/);

  current = provider("second");
  lifetime = 4;
  const bo = await signOn("bo");
  await see(bo.page, ".armed");
  const first = await bo.page.evaluate(() => sessionStorage.getItem("fermata-token"));
  lifetime = 3600;
  await bo.page.waitForResponse("**/FinishSignIn");
  assert.match(await post("page/Identify", {}, first ?? ""), /^401 .*expired/);
  await press(bo.page, "Approve");
  await see(bo.page, ".entry.model", "Done.");
  // Her token's key has been withdrawn, and the replayed code has cost her the refresh token.
  await see(ada.page, "#sign-in", "not signed by a key of the issuer");
  server.closeAllConnections();
}
