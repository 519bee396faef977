// Deciding approvals, alone and in a race.

import assert from "node:assert/strict";
import { cue, inspect, inView, open, person, press, rpc, screenshot, see, signIn, visit } from "../browser.js";

const LONG = "123456789012345678901234567890";
const ARGUMENTS = "section[aria-label=Arguments]";

export async function verdicts() {
  const page = await visit(await person());
  await see(page, "#count", "6");

  await open(page, "approve");
  assert.deepEqual(await page.locator(`${ARGUMENTS} dd`).allInnerTexts(), [`${LONG}1`, "1.10"]);
  await press(page, "Exact JSON");
  assert.equal(await page.innerText(`${ARGUMENTS} pre`), `{\n  "order": ${LONG}1,\n  "rate": 1.10\n}`);
  await page.getByLabel("Don't ask again").check();
  // The first reply is lost. Trying again must be the same request.
  /** @type {{request_id: string, revision: number}[]} */
  const sent = [];
  await page.route("**/Decide", (route) =>
    sent.push(route.request().postDataJSON()) === 1 ? route.abort() : route.continue(),
  );
  await press(page, "Approve");
  await see(page, "[role=alert]", "safe to try again");
  await press(page, "Approve");
  await see(page, ".entry.model", "Result: refund done");
  assert.deepEqual(sent[1], sent[0]);
  assert(sent[0].request_id && sent[0].revision === 1);

  await open(page, "edit");
  await press(page, "Edit");
  await press(page, "Edit as JSON");
  for (const [text, outcome] of [
    ['{"order": 1 2}', "not JSON"],
    ['{"order": "two"}', "Refused"],
    [`{\n  "order": ${LONG}\n}`, "completed"],
  ]) {
    await page.getByLabel("The whole JSON").fill(text);
    await screenshot(page, "edit");
    await press(page, "Approve with these arguments");
    await see(page, "main", outcome);
  }
  await see(page, ARGUMENTS, LONG);
  await page.keyboard.press("s");
  await see(page, ".session .story", /anonymous edited and approved.*order: 2/);
  await see(page, ".took", /\d m?s/);
  await see(page, ".facts", "200 tokens in, 20 out");
  await screenshot(page, "session");

  await open(page, "respond");
  await press(page, "Respond");
  await page.getByLabel("Result").fill("Paid by hand");
  await press(page, "Send as the result");
  await see(page, ".title", "responded");

  await keyboardOnly(page);
  await hostileText(page);
}

/** @param {import("../browser.js").Page} page */
async function keyboardOnly(page) {
  const { keyboard } = page;
  await see(page, "#count", "3");
  await keyboard.press("k");
  await see(page, ".facts", "deny");
  await see(page, ".armed");
  await keyboard.type("dNot this order");
  await keyboard.press("Control+Enter");
  await see(page, ".title", "denied");

  await keyboard.press("j");
  await see(page, ".facts", "keys");
  await see(page, ".armed");
  await keyboard.press("a");
  await keyboard.down("Enter");
  await see(page, ".entry.model", "Result: refund done");

  // Enter is still held when the next approval's button gets the focus.
  await keyboard.press("j");
  await see(page, ".facts", "hostile");
  await see(page, ".armed");
  await keyboard.press("a");
  await see(page, "button:focus", "Approve");
  await keyboard.down("Enter");
  await keyboard.up("Enter");
  await keyboard.type("a ");
  await keyboard.press("?");
  await see(page, "dialog[open]", "Next, previous approval");
  await inspect(page, "keys");
  await keyboard.press("Escape");
}

/** @param {import("../browser.js").Page} page */
async function hostileText(page) {
  const shown = String.raw`<img src=x onerror=alert(1)>\u202egpj\u200b\udb40\udc41`;
  for (const where of [ARGUMENTS, ".row", ".entry.user", ".entry.model"]) await see(page, where, shown);
  await press(page, "Edit");
  assert.equal(await page.getByLabel("note", { exact: true }).inputValue(), `"${shown}"`);
  await screenshot(page, "hostile");
  await page.getByRole("link", { name: "Open the session" }).click();
  await page.reload();
  await see(page, ".session h1", "<b>hostile/#?%");
  await see(page, ".entry.user", shown);
  assert.equal(await page.locator("#desk img").count(), 0);
  assert.doesNotMatch(await page.innerText("body"), /\u202e|\u200b|\u{e0041}/u);
}

export async function quorum() {
  const lead = await visit(await person());
  await signIn(lead, "nobody");
  await see(lead, "[role=alert]", "not known here");
  await inspect(lead, "sign-in");
  await signIn(lead, "ci");
  await see(lead, ".note", "lacks the role approver");
  await lead.click("#account");
  await signIn(lead, "lead");
  await press(lead, "Approve");
  await see(lead, ".quorum", "1 of 2");
  await lead.reload();
  await see(lead, ".armed");
  assert.deepEqual(await lead.context().storageState(), { cookies: [], origins: [] });

  await press(lead, "Deny");
  await lead.keyboard.type("On second thoug");

  const sre = await visit(await person());
  await signIn(sre, "sre", "café");
  await see(sre, "#account", "sre · café");
  await see(sre, "#no-rows", "Nothing is waiting");
  await inspect(sre, "empty");
  await sre.click("#account");
  await signIn(sre, "sre", "default");
  await see(sre, ".armed");
  await press(sre, "Edit");
  await sre.getByLabel("env", { exact: true }).fill("prod-us");
  await press(sre, "Approve with these arguments");
  await see(sre, ARGUMENTS, "prod-us");

  await see(lead, ".note", "sre changed the arguments");
  await lead.keyboard.type("hts, no");
  await see(lead, ARGUMENTS, "prod-eu");
  await see(lead, ".void", "lead approved");
  assert.equal(await lead.locator(".controls").count(), 0);
  assert.match(lead.url(), /#\/approvals\//);
  await inspect(lead, "changed");
  await press(lead, "Show the new arguments");
  await see(lead, ARGUMENTS, "prod-us");
  await press(lead, "Approve");
  await see(sre, ".entry.model", "Shipped.");

  cue("revoke");
  await see(lead, "#sign-in", "revoked");
  assert.doesNotMatch((await lead.textContent("body")) ?? "", /prod-us/);
  assert.equal(await lead.evaluate(() => sessionStorage.length), 0);
}

export async function doubted() {
  const page = await visit(await person());
  await signIn(page, "lead");
  await see(page, "#rows", "in doubt");
  await see(page, ".approval header .note", 'the deny rule "frozen" cannot be evaluated');
  await see(page, ".quorum", "1 of 2");
  await see(page, ".void", "replaced");
  await see(page, "[aria-label='Before the edit']", "900");
  await see(page, ARGUMENTS, "400");
  await screenshot(page, "doubted");
}

export async function crowd() {
  const context = await person();
  // Playwright shows every tab as visible, so the first five are told otherwise.
  for (let tab = 0; tab < 5; tab++) {
    const hidden = await visit(context, "#/sessions/batch-00");
    await hidden.evaluate(() => Object.defineProperty(document, "hidden", { value: true }));
  }
  const page = await visit(context);
  await see(page, "#count", "10,000");
  assert.equal(await page.locator(".row").count(), 100);
  await press(page, "Show more (9,900 left)");
  assert.equal(await page.locator(".row").count(), 200);

  await page.keyboard.type("/batch-75 order: 1124");
  await page.keyboard.press("Enter");
  await see(page, ".facts", "batch-75");
  await see(page, ".highlighted", "1124");
  assert.equal(await page.locator(".entry.user").count(), 0);
  await press(page, "Show earlier events");
  await see(page, ".entry.user", "Refund them all");
  assert.equal(await page.locator(".call").count(), 125);
  await press(page, "Approve");
  await see(page, "#count", "9,999");
  await see(page, ".highlighted", "refund done");
}

export async function restored() {
  const page = await visit(await person());
  await open(page, "nightly");
  await press(page, "Approve");
  await see(page, ".title", "approved");
  await see(page, ".entry.model", "Done.");
  cue("restore");
  await see(page, ".note.warn", "may already have run");
  await see(page, ".story", "Restored from a backup");
  await see(page, ".armed");
  assert.equal(await page.getByRole("button", { name: "Edit" }).count(), 0);
  assert.equal(await page.locator(".entry.model", { hasText: "Done." }).count(), 0);
  await press(page, "Approve");
  await see(page, ".entry.model", "Done.");
}

export async function questions() {
  const page = await visit(await person());
  await signIn(page, "app");
  for (const [session, outcome] of [
    ["option", "(<b>Rome</b>)"],
    ["text", "(Oslo)"],
    ["decline", "declined"],
  ]) {
    await open(page, session);
    await see(page, ".question", "Which <i>city</i>?");
    if (session === "option") await inspect(page, "question");
    if (session === "option") await press(page, "<b>Rome</b>");
    if (session === "decline") await press(page, "Decline");
    if (session === "text") {
      await page.keyboard.type("rOslo");
      await press(page, "Send the answer");
    }
    await see(page, ".entry.model", outcome);
  }

  await page.locator(".row", { hasText: "helper ·" }).click();
  await page.locator(".facts").getByRole("link", { name: "tree" }).click();
  await see(page, ".session .story", "helper: ask_user");
  await see(page, ".session .call", "sleeping");
  await screenshot(page, "tree");
  await page.getByRole("link", { name: "awaits an answer" }).click();
  await see(page, ".armed");
  await see(page, ".milestone", "A sub-agent of tree");
  await page.keyboard.type("rFine");
  await press(page, "Send the answer");
  await see(page, ".entry.model", "(Fine)");
}

export async function races() {
  const page = await visit(await person());
  await signIn(page, "lead");
  const approve = async (/** @type {string} */ session_id) => {
    const { approvals } = await rpc("ListApprovals", { session_id });
    await rpc("Decide", { approval_id: approvals[0].id, verdict: "VERDICT_APPROVE" }, "sre");
  };
  for (const session of ["sent", "typing"]) {
    await open(page, session);
    await press(page, "Edit");
    await page.getByLabel("order", { exact: true }).fill("150");
    if (session === "sent") {
      await page.route("**/Decide", (route) => approve(session).then(() => route.continue()), { times: 1 });
      await press(page, "Approve with these arguments");
    } else {
      await approve(session);
    }
    await inView(page, ".note.bad", "Your answer was not applied. sre approved it, with the arguments above.");
    await see(page, ".title .badge.warn", "approved by sre");
    await see(page, ARGUMENTS, "500");
    await see(page, "[aria-label='Your edit']", "150");
  }
  await inspect(page, "lost-race");

  // The reply is lost, and the stream tells of this very answer.
  await open(page, "unconfirmed");
  await page.route("**/Decide", (route) => route.fetch().then(() => route.abort()), { times: 1 });
  await press(page, "Approve");
  await see(page, ".entry.model", "Done.");
  await see(page, ".note", /^lead approved it/);

  await open(page, "pair");
  await page.getByLabel("if all 2 choose this").check();
  await press(page, "Approve");
  await see(page, ".quorum", "1 of 2");
  await approve("pair");
  await see(page, ".title", "approved");
  for (const where of [".votes", ".story"]) await see(page, where, "still asks: 1 chose to lift it");
}

export async function previews() {
  const page = await visit(await person());
  await open(page, "quoted");
  await see(page, ".row", "Refund order 7");
  await see(page, "[aria-label=Preview]", "<b>Pays</b> for order 7");
  await press(page, "Edit");
  await press(page, "Preview these arguments");
  await see(page, "[role=alert]", "Nothing is changed");
  await page.getByLabel("order", { exact: true }).fill("8");
  await press(page, "Preview these arguments");
  await see(page, "[aria-label=Preview]", "for order 8");
  await see(page, ".note", "not yet approved");
  await see(page, ".armed");
  await press(page, "Approve");

  await see(page, ".row", "changed");
  await page.getByRole("link", { name: "awaits approval" }).click();
  await see(page, "[aria-label=Changes] .added", "twice");
  await see(page, ".armed");
  await inspect(page, "changed-preview");
  await press(page, "Approve");
  await see(page, ".row", "no preview");
  await open(page, "quoted");
  await see(page, "[aria-label=Preview]", "Nothing is known of what this call would do");
  await see(page, "button.primary", "Approve without a preview");
}

export async function outages() {
  const page = await visit(await person());
  await open(page, "waiting");
  cue("kill the store");
  await inView(page, "#outage", "cannot reach its store");
  await see(page, "#connection", "No store");
  await screenshot(page, "outage");
  cue("start the store");
  await see(page, "#connection", "Live");

  cue("freeze");
  await inView(page, "#outage", "The runner does not answer");
  await press(page, "Approve");
  await inView(page, ".controls .note", "Waiting for the runner");
  cue("thaw");
  await see(page, ".entry.model", "Done.");
  await see(page, "#connection", "Live");
  assert(await page.isHidden("#outage"));
}
