// The other half of `Stage` in tests/support/outside.rs.

import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

export const runner = process.env.FERMATA_RUNNER;
const lines = createInterface(process.stdin)[Symbol.asyncIterator]();

export const cue = (name) => console.error(`cue: ${name}`);

/** Gives a cue, and waits for the scenario to act on it. */
export async function pause(name) {
  cue(name);
  await lines.next();
}

export async function until(holds) {
  while (!holds()) await sleep(10);
}
