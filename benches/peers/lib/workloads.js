// The measurements. A step is one model call and one tool call.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { now, percentiles, repeat, round, sleep } from "./util.js";

/** @param {Bench["jobs"]} jobs */
const warmUp = (jobs) => repeat({ width: 4, seconds: 1.5 }, () => jobs.finish({ steps: 5 }));

/** @param {Bench} bench */
export async function throughput({ jobs, peer, processes, outside }) {
  await warmUp(jobs);
  const [worldBefore, counted] = [outside.cpuSeconds(), peer.counters?.() ?? {}];
  const [callsBefore, cpuBefore, start] = [(await jobs.stats()).tool_calls, processes.cpuSeconds(), now()];
  const steps = 20 * (await repeat({ width: 64, seconds: 5 }, () => jobs.finish({ steps: 20 })));
  const [seconds, cpu] = [(now() - start) / 1000, processes.cpuSeconds() - cpuBefore];
  const calls = (await jobs.stats()).tool_calls - callsBefore;
  if (calls !== steps) throw new Error(`${steps} steps made ${calls} tool calls`);
  const load = Object.entries(peer.counters?.() ?? {}).map(([name, total]) => [
    `${name}_per_step`,
    round((total - counted[name]) / steps),
  ]);
  return {
    steps,
    steps_per_s: round(steps / seconds, 0),
    cpu_s_per_1000_steps: round((cpu / steps) * 1000),
    world_cpu_s_per_1000_steps: round(((outside.cpuSeconds() - worldBefore) / steps) * 1000),
    ...Object.fromEntries(load),
  };
}

/** @param {Bench} bench */
export async function latency({ jobs }) {
  await warmUp(jobs);
  /** @type {number[]} */
  const gaps = [];
  await repeat({ count: 200, seconds: 4 }, async () => {
    const times = (await jobs.ledger(await jobs.finish({ steps: 20 }))).map((entry) => entry.time);
    gaps.push(...times.slice(1).map((time, index) => time - times[index]));
  });
  return percentiles(gaps);
}

/** @param {Bench} bench */
export async function approval({ jobs, peer }) {
  await warmUp(jobs);
  /** @type {string[]} */
  const ids = [];
  await repeat({ width: 16, count: 100 }, async () => ids.push(await jobs.park()));
  await sleep(2000);
  /** @type {number[]} */
  const waits = [];
  await repeat({ count: ids.length, seconds: 12 }, async (index) => {
    const sent = now();
    await peer.decide(ids[index], "approve");
    await jobs.reach(ids[index], 3);
    waits.push((await jobs.ledger(ids[index]))[1].time - sent);
    await sleep(20 + Math.random() * 20); // Lets the job end, so that approvals do not overlap.
  });
  return percentiles(waits);
}

/** @param {Bench} bench */
export async function growth({ jobs, peer }) {
  await warmUp(jobs);
  /** @type {Record<string, number>} */
  const figures = {};
  for (const steps of [50, 500]) {
    const [stored, start] = [peer.storedBytes(), now()];
    await jobs.finish({ steps });
    figures[`seconds_${steps}`] = round((now() - start) / 1000);
    await sleep(500);
    figures[`megabytes_${steps}`] = round((peer.storedBytes() - stored) / 1e6);
  }
  return figures;
}

/** @param {Bench} bench */
export async function parked({ jobs, peer, processes }) {
  await warmUp(jobs);
  const start = now();
  const count = await repeat({ width: 32, count: 2000, seconds: 140 }, () => jobs.park());
  const seconds_to_park = round((now() - start) / 1000);
  await sleep(4000);
  const cpuBefore = processes.cpuSeconds();
  await sleep(4000);
  const cpu_percent = round((processes.cpuSeconds() - cpuBefore) * 25, 1);
  const [memory_mib, asked] = [processes.mebibytes(), now()];
  const listed = (await peer.pending()).length;
  return { count, seconds_to_park, memory_mib, cpu_percent, listed, list_ms: round(now() - asked, 0) };
}

/** Counts the peer's fsync and fdatasync calls during one job of 50 steps. @param {Bench} bench */
export async function syncs({ jobs, processes, folder }) {
  await jobs.finish({ steps: 2 });
  const report = join(folder, "strace.txt");
  const targets = processes.pids().flatMap((pid) => ["-p", `${pid}`]);
  const strace = spawn("strace", ["-c", "-f", "-e", "trace=fsync,fdatasync", "-o", report, ...targets], {
    stdio: ["ignore", "ignore", "pipe"],
  });
  await once(strace.stderr, "data");
  await sleep(500);
  await jobs.finish({ steps: 50 }).finally(() => strace.kill("SIGINT"));
  await once(strace, "exit");
  const rows = readFileSync(report, "utf8")
    .split("\n")
    .map((row) => row.trim().split(/\s+/));
  return {
    syncs_per_step: rows.filter((row) => row.at(-1)?.endsWith("sync")).reduce((sum, row) => sum + +row[3], 0) / 50,
  };
}
