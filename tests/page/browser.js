// Chromium, with pages that fail the story on any script error, dialog or request to another origin.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium } from "playwright-core";

/** @typedef {import("playwright-core").Page} Page */

const url = process.argv[3];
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
  context.on("request", (request) => request.url().startsWith(url) || faults.push(`requested ${request.url()}`));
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
  await page.getByLabel("Token").fill(`bearer-secret-of-${name}`);
  await page.getByLabel("Tenant").fill(tenant);
  await press(page, "Continue");
}

/** @param {Page} page @param {string} name */
export const press = (page, name) => page.getByRole("button", { name, exact: true }).click();

/** @param {Page} page @param {string} selector @param {string | RegExp} hasText */
export const see = (page, selector, hasText = "") => page.locator(selector, { hasText }).first().waitFor();

/** Opens a session's approval from the inbox. @param {Page} page @param {string} session */
export async function open(page, session) {
  await page.locator(".row", { hasText: `· ${session}` }).click();
  await see(page, ".facts", session);
  await see(page, ".armed");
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
