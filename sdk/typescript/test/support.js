// Real servers and programs. FERMATA_BIN names the executable.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

import { Fermata } from "fermata-agents";

const folders = [];
process.on("exit", () => folders.forEach((it) => rmSync(it, { recursive: true, force: true })));

export function folder() {
  folders.push(mkdtempSync(join(tmpdir(), "fermata test ")));
  return folders.at(-1);
}

/** A local Fermata that ends with the test. */
export async function local(t, model, options = {}) {
  const fermata = await Fermata.local({
    data: folder(),
    models: { main: model },
    log() {},
    drainTimeout: 1000,
    ...options,
  });
  t.after(() => fermata.close());
  return fermata;
}

/** Starts a program, whose lines of output are read with `line()`. */
export function program(t, source, env) {
  const options = { env: { ...process.env, ...env }, stdio: ["ignore", "pipe", "inherit"] };
  const child = spawn(process.execPath, ["--input-type=module", "--eval", source], options);
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  t.after(() => child.kill("SIGKILL"));
  return Object.assign(child, { line: async () => (await lines.next()).value, ended: once(child, "exit") });
}

export async function eventually(probe) {
  for (;;) {
    const value = await probe();
    if (value) return value;
    await sleep(20);
  }
}

export async function all(items) {
  const list = [];
  for await (const item of items) list.push(item);
  return list;
}

export async function nextApproval(run) {
  for await (const event of run) if (event.approval) return event.approval;
}
