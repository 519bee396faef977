// A session's timeline.

import assert from "node:assert/strict";
import { cue, inspect, inView, person, press, rpc, see, url, visit } from "../browser.js";

/** @typedef {import("../browser.js").Page} Page */

/** @param {Page} page @param {string} id */
async function show(page, id) {
  await page.goto(`${url}#/sessions/${id}`);
  await see(page, ".session h1", id);
}

export async function streaming() {
  const page = await visit(await person(), "#/sessions/live");
  await see(page, ".streaming", "First try");
  cue("restart");
  await see(page, ".streaming", "Second try é");
  assert.equal(await page.innerText(".caret"), "Second try é");
  cue("finish");
  await see(page, ".milestone", "completed");
  assert.deepEqual(await page.locator(".entry .text").allInnerTexts(), ["Talk", "Second try é, finished."]);
  await see(page, "#connection", "Live");
}

export async function long() {
  const page = await visit(await person(), "#/sessions/long");
  const main = page.locator("main");
  await inView(page, ".caret", "first end");
  cue("more");
  await inView(page, ".caret:has-text('second end')");
  await main.evaluate((it) => it.scrollBy(0, -400));
  const place = await main.evaluate((it) => it.scrollTop);
  cue("the rest");
  await see(page, ".milestone", "completed");
  await see(page, ".entry.model", "third end");
  assert.equal(await page.getByRole("button", { name: "Show all" }).count(), 0);
  assert.equal(await main.evaluate((it) => it.scrollTop), place);

  await main.evaluate((it) => it.scrollTo(0, 0));
  const step = await page.locator(".entry.model .hint").first().innerText();
  const top = async () => (await page.locator(".entry.model", { hasText: step }).boundingBox())?.y ?? NaN;
  const [before, shown] = [await top(), await page.locator(".entry").count()];
  await press(page, "Show earlier events");
  await page
    .locator(".entry")
    .nth(shown + 20)
    .waitFor();
  assert(Math.abs((await top()) - before) < 2, "the place is kept");

  await page.keyboard.press("t");
  await inView(page, ".entry.user", "Check every record");
  await page.keyboard.press("b");
  await inView(page, ".milestone", "completed");

  const { approvals } = await rpc("ListApprovals", { state: "APPROVAL_STATE_APPROVED" });
  await page.goto(`${url}#/approvals/${approvals[0].id}`);
  await see(page, ".highlighted", "refund done");
  await see(page, ".entry.model", "step 49 ");
  assert.equal(await page.locator(".entry.model", { hasText: "step 60 " }).count(), 0);
  await press(page, "Show later events");
  await see(page, ".entry.model", "step 60 ");
}

export async function endings() {
  const page = await visit(await person());
  for (const [session, state, words, action, outcome] of [
    ["cut", "cut off", "reached its output limit", "Ask it to go on", "completed"],
    ["failed", "failed", "Bad key", "Retry", "completed"],
    ["limited", "limit reached", "hit a limit", "Retry", "retried the run"],
    ["delayed", "delayed", /tries again in \d+ s/, "Cancel the run", "cancelled the run"],
  ].map(
    ([session, state, words, action, outcome]) =>
      /** @type {const} */ ([`${session}`, state, words, `${action}`, outcome]),
  )) {
    await show(page, session);
    await see(page, ".bar .badge", state);
    await inView(page, ".foot .note", words);
    if (session === "failed") await inspect(page, "failed");
    await press(page, action);
    await see(page, ".milestone", outcome);
  }

  await show(page, "refused");
  await see(page, ".bar .badge", "refused");
  await press(page, "Try again in a fork");
  await page.getByLabel("A message to go on with").fill("Politely");
  await inspect(page, "fork");
  await press(page, "Start the fork");
  await see(page, ".milestone", "Forked after step 0 of refused");
  await see(page, ".entry.model", "Done.");

  await queued(page);
  await attempts(page);
  await markdown(page);
}

/** @param {Page} page */
async function queued(page) {
  await show(page, "queue");
  for (const text of ["First", "Second"]) {
    await page.getByLabel("Message", { exact: true }).fill(text);
    await page.keyboard.press("Enter");
    await see(page, ".queue .entry", text);
  }
  await page.locator(".entry.user", { hasText: "First" }).getByRole("button", { name: "Withdraw" }).click();
  await see(page, ".entry.user:has-text('First')", "cancelled before it was read");
  await see(page, ".queue .entry:has-text('Second')", "queued");
  await inspect(page, "queued");
  await press(page, "Respond");
  await page.getByLabel("Result").fill("Paid by hand");
  await press(page, "Send as the result");
  await page.locator(".milestone", { hasText: "completed" }).nth(1).waitFor();
  assert.deepEqual(await page.locator(".entry.user .text").allInnerTexts(), ["refund", "First", "Second"]);
  assert.doesNotMatch(await page.locator(".entry.user").last().innerText(), /cancelled|queued/);
  assert.equal(await page.innerText(".call .status"), "answered by anonymous");
  await see(page, ".story", "The tool did not run");
}

/** @param {Page} page */
async function attempts(page) {
  await show(page, "lost");
  await see(page, ".call .status", "unknown");
  assert.deepEqual(await page.locator(".took").allInnerTexts(), ["5 attempts"]);
  await see(page, ".story", "Attempt 4 got no reply");
}

/** @param {Page} page */
async function markdown(page) {
  await show(page, "pretty");
  await see(page, ".markdown strong", "Two");
  await see(page, ".markdown td", "42");
  await see(page, ".markdown", "<script>alert(1)</script>");
  const links = await page.locator(".markdown a").evaluateAll((all) => all.map((it) => it.getAttribute("href")));
  assert.deepEqual(links, ["https://example.com/docs", "https://example.com/pixel.png"]);
  assert.equal(await page.locator("main img").count(), 1);
  await page.locator(".call img").evaluate((image) => /** @type {HTMLImageElement} */ (image).decode());
  await inspect(page, "markdown");
}
