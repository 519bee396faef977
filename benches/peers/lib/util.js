import { setTimeout as sleep } from "node:timers/promises";

export { sleep };
export const now = () => Number(process.hrtime.bigint()) / 1e6;
/** @param {number} value */
export const round = (value, digits = 2) => +value.toFixed(digits);

/** @param {number[]} samples */
export function percentiles(samples) {
  const sorted = [...samples].sort((a, b) => a - b);
  const at = (/** @type {number} */ share) => round(sorted[Math.ceil(share * sorted.length) - 1], 3);
  return { samples: sorted.length, p50_ms: at(0.5), p99_ms: at(0.99) };
}

/** Polls until `probe` gives something truthy, and returns that; throws after `seconds`. @param {string} what @param {() => unknown} probe */
export async function until(what, probe, seconds = 60, everyMs = 25) {
  let failure = "";
  for (const deadline = now() + seconds * 1000; now() < deadline; await sleep(everyMs)) {
    try {
      const value = await probe();
      if (value) return value;
    } catch (error) {
      failure = `: ${error}`;
    }
  }
  throw new Error(`waited ${seconds} s for ${what}${failure}`);
}

/** Runs `task` on `width` lanes until `count` have been started or `seconds` have passed. @param {{width?: number, count?: number, seconds?: number}} limits @param {(index: number) => Promise<unknown>} task */
export async function repeat({ width = 1, count = 100_000, seconds = 150 }, task) {
  const deadline = now() + seconds * 1000;
  let started = 0;
  const lane = async () => {
    while (started < count && now() < deadline) await task(started++);
  };
  await Promise.all(Array.from({ length: width }, lane));
  return started;
}
