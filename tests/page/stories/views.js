// Every view, on a desktop in light and dark and on a phone.

import assert from "node:assert/strict";
import { inspect, open, person, PHONE, press, see, signIn, visit } from "../browser.js";

/** @typedef {import("../browser.js").Page} Page */

/** @param {Page} page @param {string} name */
const tab = (page, name) => page.locator("#tabs").getByRole("link", { name }).click();

export async function looks() {
  const desktop = { viewport: { width: 1280, height: 940 } };
  /** @type {[string, Parameters<typeof person>[0]][]} */
  const screens = [
    ["light", desktop],
    ["dark", { ...desktop, colorScheme: "dark" }],
    ["phone", PHONE],
  ];
  for (const [name, options] of screens) {
    const page = await visit(await person(options));
    await signIn(page, "lead");
    await see(page, "#count", "4");
    if (name === "phone") await inspect(page, "phone-inbox");
    await open(page, "release-4.12");
    await see(page, ".facts", /3 h \d+ min left/);
    await see(page, ".highlighted", "sre approved");
    await inspect(page, name);

    await open(page, "invoices-march");
    await see(page, ".note.warn", "may already have run");
    const buttons = await page
      .locator(".controls button")
      .evaluateAll((all) => all.map((it) => it.firstChild?.textContent));
    assert.deepEqual(buttons, ["Send again", "Respond", "Deny"]);
    await open(page, "docs-typo");
    await see(page, "[aria-label=Arguments] .added", "+Returns are free for 30 days.");
    await inspect(page, `${name}-edit`);

    for (const [view, selector, text] of [
      ["Sessions", "td", "ticket-8841"],
      ["Runs", "td", "Bad key"],
      ["Decisions", "td", "Not before the audit"],
      ["Agents", "section:last-child td", "alive"],
      ["Usage", "td", "fake"],
      ["Chat", ".chat", "Model: fake"],
    ]) {
      await tab(page, view);
      await see(page, selector, text);
      await inspect(page, `${name}-${view.toLowerCase()}`);
    }
    await open(page, "ticket-8841");
    await page.getByRole("link", { name: "Open the session" }).click();
    await see(page, ".session .armed");
    await inspect(page, `${name}-session`);
    if (name === "light") await filters(page);
    await page.context().close();
  }
  await onlyLooking();
}

/** @param {Page} page */
async function filters(page) {
  /** @param {string} label @param {string} value @param {string[]} wanted */
  async function narrow(label, value, wanted) {
    const field = page.locator(".filters label", { hasText: label }).locator("input, select");
    if (await field.evaluate((it) => it.matches("select"))) await field.selectOption(value);
    else await field.fill(value).then(() => field.press("Enter"));
    const first = () => page.locator("td.main > :first-child").allInnerTexts();
    for (const began = Date.now(); `${await first()}` !== `${wanted}` && Date.now() - began < 20_000;)
      await page.waitForTimeout(50);
    assert.deepEqual(await first(), wanted, `${label}: ${value}`);
  }
  await page.keyboard.press("2");
  await narrow("State", "Idle", ["refund-77", "nightly"]);
  await narrow("Label", "customer=ada", ["refund-77"]);
  await page.reload();
  await narrow("Agent", "ops", ["refund-77"]);
  await narrow("To", "2020-01-01", []);
  await see(page, ".no-rows", "Nothing matches");
  await tab(page, "Runs");
  await narrow("Status", "Failed", ["nightly"]);
  await tab(page, "Decisions");
  await narrow("Person", "sre", ["deploy"]);
  await tab(page, "Usage");
  await page.getByLabel("Period").selectOption("The last 24 hours");
  await see(page, ".chart", "Cost by hour");
  assert.match((await page.locator(".bars").first().getAttribute("aria-label")) ?? "", /:00: \$0\.\d+/);
}

async function onlyLooking() {
  const page = await visit(await person(), "#/sessions/nightly");
  await signIn(page, "auditor");
  await see(page, ".foot .note", "The run failed");
  await see(page, ".milestone", "failed");
  assert.deepEqual(
    await page.locator("main button:visible").evaluateAll((all) => all.map((it) => it.firstChild?.textContent)),
    ["Start", "End"],
  );
  assert(await page.isHidden("#chat-tab"));
}

/** With nothing but `fermata dev`, and no mouse. */
export async function firstHour() {
  const page = await visit(await person());
  await see(page, ".welcome", "Try an agent");
  await page.keyboard.press("7");
  await see(page, ".chat", "Model: fake");
  await page.keyboard.type("Refund order 7\n");
  await see(page, ".session .armed");
  await page.keyboard.press("Escape");
  await page.keyboard.type("a\n");
  await see(page, ".entry.model", "Refunded.");
  await page.keyboard.type("mAnd this?");
  await page.setInputFiles("input[type=file]", {
    name: "notes.csv",
    mimeType: "application/vnd.ms-excel",
    buffer: Buffer.from("a,b\r\n"),
  });
  await press(page, "Send");
  await see(page, ".entry.user", "And this?");
  await page.locator(".milestone", { hasText: "completed" }).nth(1).waitFor();
}
