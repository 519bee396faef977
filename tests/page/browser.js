// Chromium, with pages that fail the story on any script error, dialog or request to another origin.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import axe from "axe-core";
import { chromium } from "playwright-core";

/** @typedef {import("playwright-core").Page} Page */

export const url = process.argv[3];
/** Where a page may send requests. */
export const origins = [url];
export const PHONE = { viewport: { width: 375, height: 780 }, isMobile: true, hasTouch: true, deviceScaleFactor: 2 };
/** @type {string[]} */
const faults = [];

function findChromium() {
  const folders = (process.env.PATH ?? "").split(delimiter);
  const names = ["chromium", "chromium-browser", "google-chrome"];
  const found = process.env.CHROMIUM ?? names.flatMap((name) => folders.map((it) => join(it, name))).find(existsSync);
  assert(found, "install Chromium, or name it in CHROMIUM");
  return found;
}

const browser = await chromium.launch({ executablePath: findChromium(), args: ["--disable-gpu", "--disable-quic"] });

/** A person with a browser profile of their own. @param {import("playwright-core").BrowserContextOptions} options */
export async function person(options = {}) {
  const context = await browser.newContext({ viewport: { width: 1280, height: 900 }, ...options });
  context.setDefaultTimeout(40_000);
  context.on("weberror", (error) => faults.push(String(error.error().stack)));
  context.on(
    "request",
    (request) =>
      origins.some((origin) => request.url().startsWith(origin)) || faults.push(`requested ${request.url()}`),
  );
  context.on("dialog", (dialog) => faults.push(`a dialog: ${dialog.message()}`));
  // Violations of the content security policy show here. So do refusals, which stories ask for.
  context.on("console", (message) => {
    if (message.type() === "error" && !message.text().startsWith("Failed to load")) faults.push(message.text());
  });
  return context;
}

/** @param {import("playwright-core").BrowserContext} context @param {string} hash */
export async function visit(context, hash = "") {
  const page = await context.newPage();
  await page.goto(url + hash);
  return page;
}

/** @param {Page} page @param {string} name A token's, as the scenarios make them. */
export async function signIn(page, name, tenant = "") {
  await page.getByLabel("Token", { exact: true }).fill(`bearer-secret-of-${name}`);
  await page.getByLabel("Tenant").fill(tenant);
  await press(page, "Continue");
}

/** @param {Page} page @param {string} name */
export const press = (page, name) => page.getByRole("button", { name, exact: true }).click();

/** @param {Page} page @param {string} selector @param {string | RegExp} hasText */
export const see = (page, selector, hasText = "") => page.locator(selector, { hasText }).first().waitFor();

/** Opens a session's approval from the inbox. @param {Page} page @param {string} session */
export async function open(page, session) {
  if (!(await page.isVisible(".inbox"))) await page.locator("#tabs a").first().click();
  await page.locator(".row", { hasText: `· ${session}` }).click();
  await see(page, ".facts", session);
  await see(page, ".armed");
}

/** What someone else does meanwhile. @param {string} method @param {object} request @param {string} name A token's. */
export async function rpc(method, request, name = "root") {
  const headers = { "content-type": "application/json", authorization: `Bearer bearer-secret-of-${name}` };
  const response = await fetch(`${url}fermata.v1.RunnerService/${method}`, {
    method: "POST",
    headers,
    body: JSON.stringify(request),
  });
  assert(response.ok, await response.clone().text());
  return response.json();
}

/** Waits until something that matches is wholly on screen, with nothing over it. @param {Page} page @param {string} selector @param {string | RegExp} hasText */
export async function inView(page, selector, hasText = "") {
  const element = page.locator(selector, { hasText }).first();
  for (const began = Date.now(); Date.now() - began < 20_000; await page.waitForTimeout(50)) {
    const isSeen = await element.evaluate((it) => {
      const { left, right, top, bottom } = it.getBoundingClientRect();
      return [top + 3, bottom - 3].every((y) => it.contains(document.elementFromPoint((left + right) / 2, y)));
    });
    if (isSeen) return;
  }
  assert.fail(`${selector} with ${hasText} is out of view`);
}

/** Holds what is on screen against axe's rules and the screen's width, and takes its picture. @param {Page} page @param {string} name */
export async function inspect(page, name) {
  await screenshot(page, name);
  if (!(await page.evaluate("window.axe !== undefined"))) await page.evaluate(axe.source);
  /** @type {import("axe-core").AxeResults} */
  const { violations } = await page.evaluate(
    'axe.run({ runOnly: ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa"], preload: false })',
  );
  const found = violations.flatMap(({ id, nodes }) =>
    nodes.map((node) => `${id}: ${node.html} ${node.failureSummary}`),
  );
  assert.deepEqual(found, [], name);
  const fits = await page
    .locator("html, main")
    .evaluateAll((all) => all.every((it) => it.scrollWidth <= it.clientWidth));
  assert(fits, `${name} is wider than the screen`);
}

/** Tells the scenario to do its part. @param {string} name */
export const cue = (name) => console.error(`cue: ${name}`);

/** @param {Page} page @param {string} name */
export async function screenshot(page, name) {
  const folder = process.env.PAGE_SCREENSHOTS;
  if (folder) await page.screenshot({ path: join(folder, `${name}.png`), animations: "disabled" });
}

/** @param {() => Promise<void>} story */
export async function play(story) {
  try {
    await story();
  } finally {
    await browser.close();
    for (const fault of faults) console.error(fault);
  }
  assert.deepEqual(faults, []);
  cue("the end");
}
