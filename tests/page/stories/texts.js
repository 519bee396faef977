// Texts are shown and edited as texts, in any script.

import assert from "node:assert/strict";
import { inspect, inView, open, person, PHONE, press, see, visit } from "../browser.js";

/** @typedef {import("../browser.js").Page} Page */

export async function texts() {
  const page = await visit(await person());
  await filtering(page);
  await anyScript(page);
  await drafts(page);

  await open(page, "script");
  assert.deepEqual(await page.locator(".numbered > span").allInnerTexts(), ["# tidy  up", "rm -rf data"]);
  await press(page, "Edit");
  await page.getByLabel("script", { exact: true }).press("Control+End");
  await page.keyboard.type("\necho done");
  await page.getByLabel("shell", { exact: true }).selectOption("bash");
  await page.getByLabel("retries", { exact: true }).fill("two");
  await press(page, "Add an item");
  await page.getByLabel("hosts 2", { exact: true }).fill("db-2");
  await page.keyboard.press("Control+Enter");
  await inView(page, "[role=alert]", "retries must be a number");
  await inspect(page, "form");
  await page.getByLabel("retries", { exact: true }).fill("2");
  await page.keyboard.press("Control+Enter");
  await see(page, ".title", "approved");

  await refusalOnAPhone();
}

/** @param {Page} page */
async function filtering(page) {
  await see(page, "#count", "3");
  const shown = await page.locator(".row", { hasText: "· long" }).locator("code").innerText();
  assert.match(shown, /^body: "Dear customer, we are sorry that/);
  for (const [query, session] of [
    ["needle", "long"],
    [shown, "long"],
    ["Zoë", "prose"],
    ["zoe\u0308", "prose"],
    [String.raw`Zo\u00eb`, "prose"],
    ['script: "# tidy', "script"],
  ]) {
    await page.fill("#filter", query);
    assert.deepEqual(await page.locator(".row .hint .clip").allInnerTexts(), [`ops · ${session}`], query);
  }
  await page.fill("#filter", "");
}

/** @param {Page} page */
async function anyScript(page) {
  await open(page, "prose");
  await see(page, ".entry.model");
  assert.equal(await page.locator(".entry .text mark").count(), 0);
  assert.equal(await page.locator("[aria-label=Arguments] mark").innerText(), String.raw`\u200c`);
  const [first, last] = await page.locator(".entry.model .text").evaluate((element) => {
    const text = document.createTreeWalker(element, NodeFilter.SHOW_TEXT).nextNode() ?? element;
    const left = (/** @type {number} */ at) => {
      const range = new Range();
      range.setStart(text, at);
      range.setEnd(text, at + 1);
      return range.getBoundingClientRect().left;
    };
    return [left(0), left(text.textContent?.indexOf("!") ?? 0)];
  });
  assert(last < first, "a Hebrew sentence ends on its left");
  await inspect(page, "prose");
}

/** @param {Page} page */
async function drafts(page) {
  await press(page, "Respond");
  await press(page, "Send as the result");
  await inView(page, "[role=alert]", "Write something first");
  await page.getByLabel("Result").fill("Half a thou");
  await open(page, "long");
  await open(page, "prose");
  assert.equal(await page.getByLabel("Result").inputValue(), "Half a thou");
  // With the clock stopped, the form that a reload brings back stays in its first half second.
  await page.clock.install();
  await page.clock.pauseAt(Date.now() + 60_000);
  await page.reload();
  assert.equal(await page.getByLabel("Result").inputValue(), "Half a thou");
  await see(page, "button[aria-disabled]", "Send as the result");
  await page.clock.resume();
  await see(page, "#count", "3");
}

async function refusalOnAPhone() {
  const page = await visit(await person(PHONE));
  await see(page, "#count", "2");
  await open(page, "long");
  await press(page, "Edit");
  await page.getByLabel("order", { exact: true }).fill("1.5");
  await page.getByLabel("body", { exact: true }).press("Control+Enter");
  await inView(page, "[role=alert]", "Refused");
  await inspect(page, "phone-form");
}
